"""Spark's tasks, through its REST API."""
