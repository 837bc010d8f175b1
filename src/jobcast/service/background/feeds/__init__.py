"""One module for each way in which news of a system arrives."""
