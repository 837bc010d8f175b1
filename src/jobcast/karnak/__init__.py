"""Karnak's protocol: its routes, its commands and its GLUE2 feed."""
