"""Replaying recorded tasks, and scoring the flags."""
