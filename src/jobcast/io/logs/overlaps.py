"""Counting a job once although several files hold it, as exports of overlapping periods do."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobcast.core.jobs import JobState
from jobcast.io.parsing.read_report import ReadReport

_FILE = "#file"


def without_overlaps(batches: Iterator[pl.DataFrame], report: ReadReport) -> Iterator[pl.DataFrame]:
    """Drop what an earlier file has told. Jobs without an end come last, if no other file knows more about them.

    Rows of one file are never compared with each other: a table may well hold equal jobs.
    """
    attempts, submissions, unfinished = _Keys(), _Keys(), []
    for batch in batches:
        attempts.begin(report.file_number)
        submissions.begin(report.file_number)
        is_over = batch["end"].is_not_null()
        unfinished.append(batch.filter(~is_over).with_columns(pl.lit(report.file_number).alias(_FILE)))
        over = batch.filter(is_over)
        keys = _keys(over, "start")
        is_new = ~attempts.hold(keys)
        attempts.add(keys[is_new])
        # After a requeue the job may wait again under the same submit time, so that ends only its own wait.
        is_requeued = (over["state"] == JobState.REQUEUED.value).to_numpy()
        submissions.add(np.where(is_requeued, _keys(over, "eligible"), _keys(over))[is_new])
        _count(report, len(keys) - int(is_new.sum()))
        yield over.filter(is_new)
    if not unfinished:
        return
    attempts.begin(-1)
    submissions.begin(-1)
    rest, file = pl.concat(unfinished), pl.col(_FILE)
    is_waiting = rest["start"].is_null().to_numpy()
    has_left = submissions.hold(_keys(rest)) | submissions.hold(_keys(rest, "eligible"))
    has_ended = np.where(is_waiting, has_left, attempts.hold(_keys(rest, "start")))
    best_file = file.sort_by(pl.col("start").is_not_null(), file).last().over("job", "submit")
    kept = rest.filter(~has_ended).filter(file == best_file)
    _count(report, rest.height - kept.height)
    yield kept.drop(_FILE)


def _count(report: ReadReport, rows: int) -> None:
    report.count("rows that repeat a job from another file, and count once", rows)


def _keys(jobs: pl.DataFrame, *more: str) -> NDArray[np.uint64]:
    return jobs.select("job", "submit", *more).hash_rows().to_numpy()


class _Keys:
    """The hashes from the files before this one, at eight bytes each, in sorted runs that halve in length."""

    def __init__(self) -> None:
        self._runs: list[NDArray[np.uint64]] = []
        self._this_file: list[NDArray[np.uint64]] = []
        self._file_number = 0

    def begin(self, file_number: int) -> None:
        if file_number != self._file_number and self._this_file:
            parts, self._this_file = self._this_file, []
            while self._runs and len(self._runs[-1]) <= 2 * sum(map(len, parts)):
                parts.append(self._runs.pop())
            self._runs.append(np.sort(np.concatenate(parts)))
        self._file_number = file_number

    def add(self, keys: NDArray[np.uint64]) -> None:
        if len(keys):
            self._this_file.append(keys)

    def hold(self, keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
        found = np.zeros(len(keys), np.bool_)
        for run in self._runs:
            found |= run.take(run.searchsorted(keys), mode="clip") == keys
        return found
