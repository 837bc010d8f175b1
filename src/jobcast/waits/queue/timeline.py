"""A table of jobs, split into what was asked for and the events that followed."""

import zlib
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobcast.core.durations import DAY_S
from jobcast.core.forecasts import Floats, Indices
from jobcast.core.jobs import QUEUED_AT


class Kind(IntEnum):
    """Ways to group jobs. Each job is in one group of each kind, or in `NO_GROUP` if the log does not say which."""

    SYSTEM = 0
    QUEUE = 1
    USER = 2
    ACCOUNT = 3
    SIZE = 4
    SHAPE = 5
    USER_SHAPE = 6
    ACCOUNT_QUEUE = 7
    HARDWARE = 8
    NAME = 9


NO_GROUP, SYSTEM_GROUP = 0, 1
PERSONAL_KINDS = (Kind.USER, Kind.ACCOUNT, Kind.USER_SHAPE, Kind.ACCOUNT_QUEUE, Kind.NAME)
_CPUS, _GPUS = pl.col("cpus").fill_null(pl.col("nodes")).fill_null(1).clip(lower_bound=1), pl.col("gpus").fill_null(0)
_QUEUE, _LIMIT_S = pl.col("queue"), pl.col("limit_s")
_QUEUED_AT = pl.min_horizontal(QUEUED_AT, "start")
_GIVEN_UP_AT = pl.col("start") + (2 * pl.when(_LIMIT_S.is_finite()).then(_LIMIT_S) + DAY_S).fill_null(60 * DAY_S)
LEFT_UNSEEN = ~pl.col("state").is_in(["pending", "running", "unknown"]) & pl.all_horizontal(
    pl.col("start", "end").is_null()
)
"""Jobs that left the queue without starting, at a time that the log does not give. They are left out of it."""
_HARDWARE = [_QUEUE, pl.col("gpu_type"), _GPUS > 0]
_SHAPE = [*_HARDWARE, pl.col("qos"), _CPUS, _GPUS, _LIMIT_S]
_GROUPINGS: dict[Kind, tuple[str | None, list[pl.Expr]]] = {  # The column that must be known, and the keys.
    Kind.SYSTEM: (None, [_CPUS * 0]),
    Kind.QUEUE: (None, [_QUEUE]),
    Kind.USER: ("user", [pl.col("user")]),
    Kind.ACCOUNT: ("account", [pl.col("account")]),
    Kind.SIZE: (None, [*_HARDWARE, (_CPUS.log(2) / 1.5).round(), (_LIMIT_S.log(2) / 2).round()]),
    Kind.SHAPE: (None, _SHAPE),
    Kind.USER_SHAPE: ("user", [pl.col("user"), *_SHAPE]),
    Kind.ACCOUNT_QUEUE: ("account", [pl.col("account"), _QUEUE]),
    Kind.HARDWARE: (None, _HARDWARE),
    Kind.NAME: ("name", [pl.col("user"), pl.col("name").str.replace_all(r"\d+", "")]),
}

REQUEST = np.dtype(
    [
        ("queued_at", "f8"),
        ("cpus", "f8"),
        ("gpus", "f8"),
        ("memory_mb", "f8"),
        ("limit_s", "f8"),  # NaN if unknown or unlimited.
        ("queue_code", "f8"),  # A hash of the name, so that it depends on no other job.
        ("qos_code", "f8"),
        ("groups", "i4", len(Kind)),
    ],
    align=True,
)
EVENT = np.dtype([("time", "f8"), ("job", "i4"), ("change", "i4")], align=True)
SUBMIT, START, END = range(3)


@dataclass(frozen=True)
class Timeline:
    """Jobs are numbered by their row in the table. Only `requests` may be read ahead of time."""

    requests: NDArray[np.void]
    events: NDArray[np.void]
    group_keys: list[NDArray[np.uint64]]  # Of each kind, sorted.
    started_at: Floats  # Infinite if it has not.
    ended_at: Floats

    @property
    def group_count(self) -> int:
        return SYSTEM_GROUP + sum(len(keys) + 1 for keys in self.group_keys)

    def requests_like(self, jobs: pl.DataFrame) -> NDArray[np.void]:
        """Jobs from outside the timeline, placed in its groups."""
        return _requests(jobs, _group_keys(jobs), self.group_keys)

    @property
    def known_until(self) -> float:
        return float(self.events["time"][-1]) if len(self.events) else -np.inf


def timeline_of(jobs: pl.DataFrame, *, is_live: bool = False) -> Timeline:
    """Held jobs get no events. A live scheduler knows what runs, but a log may lack the ends of some jobs."""
    competes = (~pl.col("held") | pl.col("start").is_not_null()) & ~LEFT_UNSEEN
    times = jobs.select(
        queued=pl.when(competes).then(_QUEUED_AT),
        start=pl.col("start"),
        end=pl.when(pl.col("end").is_not_null()).then(pl.max_horizontal("end", "start", _QUEUED_AT)),
        given_up=_GIVEN_UP_AT,
    )
    queued, start, end, given_up = (column.fill_null(np.inf).to_numpy() for column in times)
    events = _events(_in_id_order(jobs["job"]), queued, start, end if is_live else np.minimum(end, given_up))
    known_until = max(column[np.isfinite(column)].max(initial=-np.inf) for column in (queued, start, end))
    keys = _group_keys(jobs)
    known_keys = [column.drop_nulls().unique().sort().to_numpy() for column in keys]
    return Timeline(_requests(jobs, keys, known_keys), events[events["time"] <= known_until], known_keys, start, end)


def _group_keys(jobs: pl.DataFrame) -> pl.DataFrame:
    columns = []
    for kind, (needed, keys) in _GROUPINGS.items():
        key = pl.struct(key.alias(f"key{i}") for i, key in enumerate(keys)).hash()
        columns.append((pl.when(pl.col(needed).is_not_null()).then(key) if needed else key).alias(kind.name))
    return jobs.select(columns)


def _requests(jobs: pl.DataFrame, keys: pl.DataFrame, known_keys: list[NDArray[np.uint64]]) -> NDArray[np.void]:
    """Each kind's groups are numbered in turn, with one more that stays empty, for keys that are not known."""
    requests = np.zeros(len(jobs), REQUEST)
    numbers = jobs.select(
        queued_at=_QUEUED_AT,
        cpus=_CPUS,
        gpus=_GPUS,
        memory_mb=pl.col("memory_mb"),
        limit_s=pl.when(_LIMIT_S.is_finite() & (_LIMIT_S > 0)).then(_LIMIT_S),
        queue_code=_code(jobs["queue"]),
        qos_code=_code(jobs["qos"]),
    )
    for column in numbers:
        requests[column.name] = column.to_numpy()
    first = SYSTEM_GROUP
    for kind, column, known in zip(Kind, keys, known_keys, strict=True):
        wanted = column.fill_null(0).to_numpy()
        place = np.searchsorted(known, wanted)
        place[np.searchsorted(known, wanted, side="right") == place] = len(known)
        requests["groups"][:, kind] = np.where(column.is_null().to_numpy(), NO_GROUP, first + place)
        first += len(known) + 1
    return requests


def code_of(name: str | None) -> float:
    return 0.0 if name is None else float(zlib.crc32(name.encode(errors="replace")) % 2**20)


def _code(names: pl.Series) -> pl.Series:
    codes = {name: code_of(name) for name in names.drop_nulls().unique()}
    return names.replace_strict(codes, default=0.0, return_dtype=pl.Float64).fill_null(0.0)


def _in_id_order(ids: pl.Series) -> Indices:
    """Rows by job number and then task number. Some logs list jobs as they end, so their row order is hindsight."""
    numbers = pl.col("job").str.extract_groups(r"(?<number>\d{1,18})\D*(?<task>\d{1,18})?").struct
    keys = (numbers.field("number").cast(pl.Int64), numbers.field("task").cast(pl.Int64), pl.col("job"))
    return ids.to_frame().select(pl.arg_sort_by(keys, maintain_order=True)).to_series().to_numpy().astype(np.int64)


def _events(jobs: Indices, queued: Floats, start: Floats, end: Floats) -> NDArray[np.void]:
    """Within one instant, submissions come first: a forecast must not see what the scheduler then did with them."""
    jobs = jobs[np.isfinite(queued[jobs])]
    count = len(jobs)
    time = np.concatenate([queued[jobs], start[jobs], end[jobs]])
    # An end frees nodes for the starts of the same instant, but a job of no length must start before it ends.
    turn = np.concatenate([np.full(count, 0), np.full(count, 2), np.where(end[jobs] == start[jobs], 3, 1)])
    known = np.flatnonzero(np.isfinite(time))
    known = known[np.lexsort((turn[known], time[known]))]
    events = np.empty(len(known), EVENT)
    events["time"], events["change"], events["job"] = time[known], known // max(count, 1), np.tile(jobs, 3)[known]
    return events
