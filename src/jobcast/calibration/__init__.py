"""Turning forecast distributions into intervals that hold."""
