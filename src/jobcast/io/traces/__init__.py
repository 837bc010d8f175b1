"""Formats of task traces."""
