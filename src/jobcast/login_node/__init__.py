"""The scheduler of this host, as its user sees it."""
