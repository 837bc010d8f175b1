"""Counting a job once although the input holds it again, as exports of overlapping periods do."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import polars as pl

from jobcast.core.jobs import JobState
from jobcast.io.parsing.buckets import append_frame, frames_in, scratch_errors
from jobcast.io.parsing.read_report import ReadReport

EXPORT = "#export"
"""Numbers the plain tables, in which the tasks of an array may share an id. A scheduler's own ids are distinct."""
_MAX_HELD_ROWS = 1_000_000


def without_overlaps(batches: Iterable[pl.DataFrame], report: ReadReport) -> Iterator[pl.DataFrame]:
    """Keep the row that knows most about each attempt. Any later row may, so all are read before the first is given."""
    with tempfile.SpooledTemporaryFile(1) as file:
        held, hashes, rows, first_cluster = [], [], 0, None
        for batch in batches:
            # An export that names no cluster is taken to be of the same one as the others.
            first_cluster = first_cluster or batch["cluster"].drop_nulls().first()
            other_cluster = pl.when(pl.col("cluster") != (first_cluster or "")).then("cluster")
            hashes.append(batch.select("job", "submit", other_cluster).hash_rows().to_numpy())
            batch, rows = batch.with_row_index(offset=rows), rows + batch.height
            if rows <= _MAX_HELD_ROWS:
                held.append(batch)
            else:
                with scratch_errors():
                    append_frame(file, batch)
        kept: Iterable[pl.DataFrame] = chain(held, frames_in(file))
        if len(shared := _occurring_twice(hashes)):
            is_shared = pl.col("submission").is_in(shared.implode())
            suspects = (
                batch.select("index", "eligible", "start", "end", "state", EXPORT, submission=keys).filter(is_shared)
                for batch, keys in zip(kept, hashes, strict=True)
            )
            repeats = _repeats(pl.concat(suspects))
            report.count("rows that repeat a job, which counts once", len(repeats))
            kept = (batch.filter(~pl.col("index").is_in(repeats.implode())) for batch in chain(held, frames_in(file)))
        yield from (batch.drop("index", EXPORT) for batch in kept)


def _occurring_twice(hashes: list[np.ndarray]) -> pl.Series:
    ordered = np.concatenate([np.zeros(0, np.uint64), *hashes])
    ordered.sort()
    return pl.Series(ordered[1:][ordered[1:] == ordered[:-1]])


def _repeats(rows: pl.DataFrame) -> pl.Series:
    """The indices of the rows that tell nothing new."""
    index, has_started, has_ended = pl.col("index"), pl.col("start").is_not_null(), pl.col("end").is_not_null()
    # After a requeue the job may wait again under the same submit time, so that ends only its own wait.
    has_left = has_started | has_ended
    is_final = has_left & (pl.col("state") != JobState.REQUEUED.value)
    is_over = is_final.any().over("submission") | has_left.any().over("submission", "eligible")
    is_stale = pl.when(has_started).then(has_ended.any().over("submission", "start")).otherwise(is_over)
    # Rows of one table are an array if they follow each other or end differently. They never repeat each other.
    is_array = pl.col(EXPORT).is_not_null() & ((index.diff() == 1).any() | (pl.col("end").drop_nulls().n_unique() > 1))
    rows = rows.with_columns(group=pl.when(is_array).then(index.min()).otherwise(index).over("submission", EXPORT))
    rows = rows.with_columns(
        copy=pl.int_range(pl.len()).over("group", "start", "end"),
        latest=pl.max_horizontal("start", "end").max().over("group"),
        has_array=(pl.col("group") != index).any().over("submission"),
    )
    attempt = pl.struct("submission", "start", "end", "copy")
    freshest = pl.col("group").sort_by("latest", "index").last().over("submission")
    is_repeat = (
        pl.when(has_ended).then(~attempt.is_first_distinct()).when("has_array").then(pl.col("group") != freshest)
    )
    return rows.filter(is_repeat.otherwise(is_stale | ~attempt.is_last_distinct()))["index"]
