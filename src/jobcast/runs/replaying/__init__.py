"""Replaying a whole trace, on any number of workers."""
