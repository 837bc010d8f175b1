"""Talking to a jobcast service from another host. Nothing here imports a heavy library."""
