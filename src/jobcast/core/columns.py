"""Bringing a frame to a schema."""

import polars as pl


def conform(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Select and cast the schema's columns, in its order. Those that the frame lacks are null."""
    missing = [pl.lit(None, dtype).alias(name) for name, dtype in schema.items() if name not in frame.columns]
    if not frame.width:
        return pl.DataFrame(schema=schema)
    return frame.with_columns(missing).select(pl.col(name).cast(dtype) for name, dtype in schema.items())
