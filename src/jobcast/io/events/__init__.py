"""Task events as JSON Lines."""
