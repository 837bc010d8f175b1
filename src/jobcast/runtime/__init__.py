"""Fitting into the host: thread limits, compiled code, libraries that may not load, and progress."""
