"""Comparing a table of jobs with what is known already, and turning the news into events."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from jobcast.core.constraints import Constraints
from jobcast.core.durations import DAY_S, WEEK_S
from jobcast.core.errors import UsageError
from jobcast.core.forecasts import Floats, Indices, Mask
from jobcast.core.jobs import QUEUED_AT, job_table
from jobcast.waits.queue.records import (
    EMPTY_GROUPS,
    ENDED,
    EVENT,
    GROUP_MEMORY_S,
    HYPOTHETICAL_ROW,
    JOBS,
    NO_GROUP,
    OUTSIDE,
    PENDING,
    QUEUE,
    REQUEST,
    RUNNING,
    Records,
    joined,
    new_groups,
    new_jobs,
)
from jobcast.waits.queue.requests import JobRequest, requests_of
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.stated import StatedPools

LEFT_UNSEEN = ~pl.col("state").is_in(["pending", "running", "unknown"]) & pl.all_horizontal(
    pl.col("start", "end").is_null()
)
"""Jobs that left the queue without starting, at a time that their record does not give. They are left out of it."""
_KEY = ["job", "submit"]
_SNAPSHOT_COLUMNS = {"priority": "priority", "estimate": "estimated_start_at"}
_ENDED_KEPT_S = 8 * WEEK_S
_MAX_RUN_S = 60 * DAY_S
_MAX_ENDED_KEPT = 100_000


@dataclass
class Timeline:
    """A queue's state, with the ids of its jobs and the keys of its groups."""

    state: QueueState = field(default_factory=QueueState)
    keys: pl.DataFrame = field(
        default_factory=lambda: pl.DataFrame([(None, None)], {"job": pl.String, "submit": pl.Float64}, orient="row")
    )
    group_numbers: dict[str, int] = field(default_factory=dict)
    queues: list[str | None] = field(default_factory=list)
    job_count: int = 0
    forgotten_before: float = -np.inf  # Jobs that ended earlier have been seen, or are too old to matter.

    def copy(self) -> Self:
        return replace(self, state=self.state.copy(), group_numbers=dict(self.group_numbers))

    def latest_rows(self, ids: list[str]) -> Indices:
        """The latest attempt of each job."""
        known = self.keys.with_row_index().filter(pl.col("job").is_in(ids)).sort("submit", "index")
        rows = dict(known["job", "index"].iter_rows())
        if unknown := next((job for job in ids if job not in rows), None):
            raise UsageError(f"there is no job {unknown} among those that the forecaster was given")
        return np.array([rows[job] for job in ids], np.int64)

    def recent_queues(self) -> list[str | None]:
        """Those with a job in the last weeks before the latest one."""
        used_at = self.state.groups["counted_at"][[self.group_numbers[f"{QUEUE}{(one,)}"] for one in self.queues]]
        since = np.fmax.reduce(used_at, initial=-np.inf) - _ENDED_KEPT_S
        return [queue for queue, at in zip(self.queues, used_at, strict=True) if not at < since]

    def suppose(self, request: JobRequest) -> Indices:
        record = request.record(lambda grouping, key: self.group_numbers.get(key, EMPTY_GROUPS[grouping]))
        return self.state.suppose(np.array(record, REQUEST))

    def set_pools(self, constraints: Constraints | None) -> None:
        rows = np.sort(np.append(self.state.running, self.state.pending))
        ids = self.keys["job"][rows]
        self.state.stated = StatedPools.of(constraints, rows, ids, self.state.now) if constraints else None

    def news(self, jobs: pl.DataFrame, now: float, *, is_whole_queue: bool = False) -> Records:
        """Take in the jobs' requests, and return the events up to `now` that the state has yet to see.

        If the table `is_whole_queue`, it has the last word on which jobs are pending and running. Otherwise, a job
        is taken off the machine a day after twice its limit, since a log may lack its end.
        """
        state = self.state
        table = self._with_rows(_known_at(jobs, now), now, is_whole_queue)
        rows = table["row"].to_numpy().astype(np.int64)
        times = table.select(pl.col("queued", "start", "end").fill_null(np.inf)).to_numpy()
        self._take_requests(table, rows, times[:, 0])
        for column, name in _SNAPSHOT_COLUMNS.items():
            if is_whole_queue:
                state.jobs[name] = np.nan
            if column in table.columns:
                state.jobs[name][rows] = table[column].cast(pl.Float64).to_numpy()

        missing = np.setdiff1d(np.flatnonzero(state.jobs["stage"] != ENDED)[HYPOTHETICAL_ROW + 1 :], rows)
        rows, known = np.concatenate([rows, missing]), state.jobs
        stages = known["stage"][rows]
        is_missing = np.arange(len(rows)) >= len(times)
        queued, start, end = np.concatenate([times, np.full((len(missing), 3), np.inf)]).T
        queued = np.where(is_missing & (stages > OUTSIDE), known["queued_at"][rows], queued)
        start = np.where(stages == RUNNING, known["started_at"][rows], start)
        if is_whole_queue:
            lost_at = np.where(is_missing, np.fmin(start + known["limit_s"][rows], now).clip(min=state.now), np.inf)
        else:
            lost_at = _lost_at(start, known["limit_s"][rows])
        is_lost = (lost_at < end) & (lost_at <= now)
        known["is_lost"][rows] = is_lost
        end = np.where(is_lost, lost_at, np.maximum(end, np.where(np.isfinite(start), start, -np.inf)))
        is_held_again = (stages == PENDING) & np.isinf(queued) & np.isinf(end)
        return _events(
            rows,
            np.where(stages == OUTSIDE, queued, np.inf),
            np.where(stages <= PENDING, start, np.inf),
            np.where(is_held_again, now, end),
            is_held_again,
        )

    def rewind(self) -> Records:
        """Go back to an empty queue, and return all the events that led to the present one."""
        old, jobs = self.state, joined(self.state.jobs)
        rows = np.flatnonzero(jobs["stage"] != OUTSIDE)
        times = (old.jobs[name][rows] for name in ("queued_at", "started_at", "left_at"))
        jobs["stage"], jobs["started_at"], jobs["left_at"], jobs["passed_over"] = OUTSIDE, np.inf, np.inf, 0
        jobs["amounts"] = jobs["requested"]
        self.state = QueueState(jobs, new_groups(len(old.groups)))
        queued, start, end = times
        return _events(rows, queued, start, end, np.zeros(len(rows), bool))

    def forget(self) -> None:
        """Drop the jobs and groups that no forecast can depend on any more, once that frees a tenth of the jobs."""
        state, jobs, groups = self.state, self.state.jobs, self.state.groups
        ends = np.sort(jobs["left_at"][jobs["stage"] == ENDED])
        edge = ends[:-_MAX_ENDED_KEPT].max(initial=state.now - _ENDED_KEPT_S)
        if ends.searchsorted(edge) - ends.searchsorted(self.forgotten_before) <= len(jobs) / 10:
            return
        self.forgotten_before = float(edge)
        is_kept = (jobs["stage"] != ENDED) | (jobs["left_at"] >= edge)
        has_use = ~(groups["counted_at"] < state.now - GROUP_MEMORY_S)
        has_use[jobs["groups"][is_kept]] = True
        has_use[[number for key, number in self.group_numbers.items() if key.startswith(f"{QUEUE}")]] = True
        is_kept[jobs["previous"][jobs["stage"] != ENDED]] = is_kept[groups["last_job"][has_use]] = True
        row, number = _renumbered(is_kept), _renumbered(has_use)
        state.jobs, state.groups = jobs, groups = jobs[is_kept], groups[has_use]
        jobs["groups"], jobs["previous"] = number[jobs["groups"]], row[jobs["previous"]]
        groups["last_job"], state.pending, state.running = (
            row[groups["last_job"]],
            row[state.pending],
            row[state.running],
        )
        self.keys = self.keys.filter(is_kept)
        self.group_numbers = {key: int(number[old]) for key, old in self.group_numbers.items() if has_use[old]}

    def _with_rows(self, table: pl.DataFrame, now: float, is_whole_queue: bool) -> pl.DataFrame:
        """The jobs that may have news, each with its `row` in the state. Those that are new get one."""
        known = self.keys.with_row_index("row").with_columns(stage=self.state.jobs["stage"].copy())
        table = table.join(known, on=_KEY, how="left", nulls_equal=True, maintain_order="left")
        lost_at = pl.Series(_lost_at(table["start"].to_numpy(), table["limit_s"].to_numpy()), nan_to_null=True)
        left_at = pl.col("end") if is_whole_queue else pl.coalesce("end", lost_at)
        is_ignored = pl.col("left_unseen") | (left_at < self.forgotten_before).fill_null(False)
        table = table.filter(pl.col("row").is_not_null() | ~is_ignored)
        table = table.with_columns(end=pl.when("left_unseen").then(now).otherwise("end"))
        if is_whole_queue:
            # A job that is run again under the same id and time is a new one, and the old one goes missing.
            is_rerun = pl.col("end").is_null() & (pl.col("stage") > PENDING + pl.col("start").is_not_null())
            is_replaced = pl.int_range(pl.len()).is_in(table.filter(is_rerun)["row"].implode())
            self.keys = self.keys.select(pl.when(~is_replaced).then(pl.all()))
            table = table.with_columns(pl.when(~is_rerun).then(pl.col("row", "stage")))
        old, new = table.filter(pl.col("stage") != ENDED), table.filter(pl.col("row").is_null())
        if new.is_empty():
            return old
        # Some logs list jobs as they end, so the order of their rows is hindsight. That of their ids is not.
        digits = pl.col("job").str.extract_groups(r"(\d{1,18})\D*(\d{1,18})?").struct
        new = new.sort("submit", digits[0].cast(pl.Int64), digits[1].cast(pl.Int64), "job")
        added = new_jobs(new.height)
        added["number"] = self.job_count + 1 + np.arange(new.height)
        self.job_count += new.height
        self.queues = list(dict.fromkeys([*self.queues, *new["queue"].unique(maintain_order=True)]))
        new = new.with_columns(row=pl.int_range(pl.len(), dtype=pl.UInt32) + len(self.state.jobs))
        self.state.jobs, self.keys = joined(self.state.jobs, added), pl.concat([self.keys, new[_KEY]], rechunk=True)
        return pl.concat([old, new])

    def _take_requests(self, table: pl.DataFrame, rows: Indices, queued_at: Floats) -> None:
        state, numbers, first = self.state, self.group_numbers, EMPTY_GROUPS[-1] + 1
        requests = requests_of(table, lambda _, key: numbers.setdefault(key, int(first + len(numbers))))
        if count := first + len(numbers) - len(state.groups):
            state.groups = joined(state.groups, new_groups(count))
        jobs, has_started = state.jobs, table["start"].is_not_null().to_numpy()
        # A row from before a job's start says nothing new about it.
        is_news = has_started | (jobs["stage"][rows] < RUNNING)
        has_request = table.select(pl.any_horizontal(pl.col(JobRequest._fields).is_not_null())).to_series().to_numpy()
        is_amended = is_news & (has_request | (jobs["groups"][rows, QUEUE] == NO_GROUP))
        requests["requested"][~is_amended] = jobs["requested"][rows[~is_amended]]
        allocated = requests["requested"].copy()
        allocated[:, :JOBS] = np.fmax(table.select("allocated_cpus", "allocated_gpus").to_numpy(), allocated[:, :JOBS])
        jobs["allocated"][rows[is_news]] = allocated[is_news]
        state.amend(rows[is_amended], requests[is_amended])
        jobs["queued_at"][rows] = np.where(np.isfinite(queued_at), queued_at, jobs["queued_at"][rows])


def _known_at(jobs: pl.DataFrame, now: float) -> pl.DataFrame:
    """One row for each job, without what lies after `now`. `queued` is null while it does not compete for nodes."""
    if lacking := [name for name in _KEY if name not in jobs.columns or jobs[name].has_nulls()]:
        raise UsageError(f"every job needs a value in the column {lacking[0]}")
    table = job_table(jobs).hstack(jobs.select(name for name in _SNAPSHOT_COLUMNS if name in jobs.columns))
    queued = pl.when(~pl.col("held") | pl.col("start").is_not_null()).then(pl.min_horizontal(QUEUED_AT, "start"))
    table = table.filter(pl.min_horizontal("submit", "start") <= now).with_columns(
        queued=queued, left_unseen=LEFT_UNSEEN
    )
    table = table.with_columns(end=pl.when(pl.col("end").is_not_null()).then(pl.max_horizontal("end", "queued")))
    times = pl.col("queued", "start", "end")
    table = table.with_columns(pl.when(times <= now).then(times))
    by_progress = table.sort(pl.col("end", "start").is_not_null(), "left_unseen", maintain_order=True)
    return by_progress.unique(_KEY, keep="last", maintain_order=True)


def _lost_at(start: Floats, limit_s: Floats) -> Floats:
    return start + np.nan_to_num(2 * limit_s + DAY_S, nan=_MAX_RUN_S)


def _events(rows: Indices, queued: Floats, start: Floats, end: Floats, is_held: Mask) -> Records:
    """Within one instant, submissions come first: a forecast must not see what the scheduler then did with them."""
    count = len(rows)
    time, row = np.concatenate([queued, start, end]), np.tile(rows, 3)
    stage = np.concatenate([np.repeat([PENDING, RUNNING], count), np.where(is_held, OUTSIDE, ENDED)])
    # An end frees nodes for the starts of the same instant, but a job of no length must start before it ends.
    turn = np.concatenate([np.repeat([0, 2], count), np.where(end == start, 3, 1)])
    known = np.flatnonzero(np.isfinite(time))
    known = known[np.lexsort((row[known], turn[known], time[known]))]
    events = np.empty(len(known), EVENT)
    events["time"], events["row"], events["stage"] = time[known], row[known], stage[known]
    return events


def _renumbered(is_kept: Mask) -> Indices:
    """What is dropped becomes 0, which means none."""
    numbers: Indices = (np.cumsum(is_kept) - 1) * is_kept
    return numbers
