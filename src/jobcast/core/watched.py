"""What the service and the senders of task events agree on."""

EVENTS_PATH = "/api/v1/watched/events"
MAX_BYTES = 4 * 1024**2
MAX_LINES = 20_000
MAX_JOBS = 1_000
"""In one post, and kept for one token."""
