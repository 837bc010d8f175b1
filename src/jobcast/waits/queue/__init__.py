"""The queue as it was known at one moment: its events, its state, and the plan that a scheduler would make."""
