"""What a user does, as functions that join sources, store and models."""
