"""Why tasks are slow, what they cost, and what to do."""
