"""Dask's tasks, as its workers measure them and its scheduler keeps them."""
