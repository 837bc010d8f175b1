"""The part of a cluster trace that section 4.2 of the Agatha paper uses."""

import polars as pl

MIN_TASKS = 100


def large_jobs(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("task").n_unique().over("job") >= MIN_TASKS)
