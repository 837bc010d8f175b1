"""The shapes that every other package speaks."""
