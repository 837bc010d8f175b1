"""Which tasks will straggle, why, and what to do about it."""
