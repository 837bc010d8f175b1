"""Thin commands. They import the heavy libraries only once they run, so that help appears at once."""
