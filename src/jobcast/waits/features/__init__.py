"""What each model reads from the state of the queue."""
