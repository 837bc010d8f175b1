"""The published evaluations, rerun. Nothing that serves users depends on them."""
