"""Finished runs: where the time went, and what to change."""
