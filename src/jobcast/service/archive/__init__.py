"""Storing what feeds and agents report, and reading a system's latest state back."""
