"""Answers about queued and hypothetical jobs, which a login node and the service share."""
