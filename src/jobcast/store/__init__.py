"""The database, its migrations and saved models."""
