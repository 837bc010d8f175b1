"""Counting a job once although the input holds it again, as exports of overlapping periods do."""

import io
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import polars as pl

from jobcast.core.errors import UnavailableError
from jobcast.core.jobs import JobState
from jobcast.io.parsing.read_report import ReadReport

EXPORT = "#export"
"""Numbers the plain tables, in which the tasks of an array may share an id. A scheduler's own ids are distinct."""
_MAX_HELD_ROWS = 1_000_000


def without_overlaps(batches: Iterable[pl.DataFrame], report: ReadReport) -> Iterator[pl.DataFrame]:
    """Keep the row that knows most about each attempt. Any later row may, so all are read before the first is given."""
    with tempfile.SpooledTemporaryFile(1) as file:
        spool, hashes, first_cluster = _Spool(file), [np.zeros(0, np.uint64)], None
        for batch in batches:
            # An export that names no cluster is taken to be of the same one as the others.
            first_cluster = first_cluster or batch["cluster"].drop_nulls().first()
            other_cluster = pl.when(pl.col("cluster") != (first_cluster or "")).then("cluster")
            hashes.append(batch.select("job", "submit", other_cluster).hash_rows().to_numpy())
            spool.add(batch)
        ordered = np.concatenate(hashes)
        ordered.sort()
        shared = pl.Series(ordered[1:][ordered[1:] == ordered[:-1]]).implode()
        del ordered
        if not shared.list.len().item():
            yield from (batch.drop("index", EXPORT) for batch in spool)
            return
        is_shared = pl.col("submission").is_in(shared)
        suspects = (
            batch.select("index", "eligible", "start", "end", "state", EXPORT, submission=keys).filter(is_shared)
            for batch, keys in zip(spool, hashes[1:], strict=True)
        )
        repeats = _repeats(pl.concat(suspects))
        report.count("rows that repeat a job, which counts once", len(repeats))
        yield from (batch.filter(~pl.col("index").is_in(repeats.implode())).drop("index", EXPORT) for batch in spool)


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


class _Spool:
    """Batches that can be gone through again, each row with its `index`. Those of a long log wait on disk."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._held: list[pl.DataFrame] = []
        self._sizes: list[int] = []
        self._rows = 0

    def add(self, batch: pl.DataFrame) -> None:
        batch = batch.with_row_index(offset=self._rows)
        self._rows += batch.height
        if self._rows <= _MAX_HELD_ROWS:
            self._held.append(batch)
            return
        try:
            self._sizes.append(self._file.write(batch.write_ipc_stream(None, compression="lz4").getvalue()))
            self._file.flush()
        except OSError as error:
            raise UnavailableError(f"cannot spool the log ({error.strerror}); set TMPDIR to another folder") from error

    def __iter__(self) -> Iterator[pl.DataFrame]:
        yield from self._held
        self._file.seek(0)
        yield from (pl.read_ipc_stream(io.BytesIO(self._file.read(size))) for size in self._sizes)
