"""GLUE2, in which Karnak's sites report their jobs."""
