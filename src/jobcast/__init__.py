"""Forecasts for batch jobs: when they will start, which tasks will straggle, and when they will finish.

The names in `__all__` are the whole public Python API. Every submodule is private, and may change in any release.
"""

from jobcast.errors import InputError, JobcastError, UnavailableError, UsageError

__all__ = ["InputError", "JobcastError", "UnavailableError", "UsageError"]
