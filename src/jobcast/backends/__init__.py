"""One folder for each scheduler or engine, with all that knows it."""
