"""Flagging the stragglers of running jobs."""
