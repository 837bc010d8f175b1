"""Formats of job logs."""
