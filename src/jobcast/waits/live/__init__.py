"""Training the models on a history, and putting them to a queue as it is now."""
