"""The service: feeds, the background step, and what it serves."""
