"""Parallel jobs whose task events are posted to the service."""
