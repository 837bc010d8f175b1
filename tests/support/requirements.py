"""Tests against real servers are skipped where the server is missing, except in CI."""

import os

import pytest


def require(available, what):
    if available:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")
