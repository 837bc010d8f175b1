"""A query is a job at a moment. It has features, gets a forecast, and later has an outcome."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from jobcast.core.backtests import Moment, Target
from jobcast.core.forecasts import Floats, Indices
from jobcast.core.progress import Progress, silent
from jobcast.runtime.workers import Workers
from jobcast.waits.queue.records import (
    EVENT,
    HYPOTHETICAL_ROW,
    NO_GROUP,
    PENDING,
    PERSONAL,
    USER,
    Records,
)
from jobcast.waits.queue.state import QueueState

SUBMISSION, WAITING, HYPOTHETICAL, WHILE_RUNNING = range(4)
MOMENTS = (Moment.SUBMISSION, Moment.WAITING, Moment.HYPOTHETICAL, Moment.RUNNING)
QUERY = np.dtype(
    [
        ("time", "f8"),
        ("events_seen", "i8"),  # Of those in its update.
        ("job", "i8"),  # Its number.
        ("moment", "i4"),  # Its place in MOMENTS.
        ("is_scored", "?"),
        ("has_snapshot", "?"),
        ("weight", "f8"),  # As a training example, it stands for so many identical jobs. Zero if it is none.
        ("started_at", "f8"),  # These three are infinite until they are known.
        ("ended_at", "f8"),
        ("withdrawn_at", "f8"),  # It left the queue without a start, or without a known end.
    ]
)
Features = NDArray[np.float32]
Describe = Callable[[QueueState, Indices], Features]

_MIN_PASSES_PER_PART, _PARTS_PER_WORKER, _MAX_PARTS = 500, 4, 32


def queries_at(jobs: Records, events: Records, rows: Indices, times: Floats, moment: int | Indices) -> Records:
    """They see what happened before their time, and the submissions of that very instant."""
    queries = np.zeros(len(rows), QUERY)
    queries["time"], queries["job"], queries["moment"] = times, jobs["number"][rows], moment
    queries["started_at"] = queries["ended_at"] = queries["withdrawn_at"] = np.inf
    submitted_at = events["time"][events["stage"] == PENDING]
    same_instant = submitted_at.searchsorted(times, "right") - submitted_at.searchsorted(times)
    queries["events_seen"] = events["time"].searchsorted(times) + same_instant
    return queries


def queries_now(state: QueueState, rows: Indices) -> Records:
    jobs = state.jobs
    moments = np.where(jobs["stage"][rows] == PENDING, jobs["queued_at"][rows] < state.now, WHILE_RUNNING)
    moments[rows == HYPOTHETICAL_ROW] = SUBMISSION
    queries = queries_at(jobs, np.empty(0, EVENT), rows, np.full(len(rows), state.now), moments)
    queries["has_snapshot"] = state.has_snapshot()
    return queries


def rows_of(queries: Records, jobs: Records) -> Indices:
    return jobs["number"].searchsorted(queries["job"])


def note_outcomes(queries: Records, jobs: Records) -> None:
    """Write into the queries what has become of their jobs."""
    unsettled = np.flatnonzero(np.isinf(queries["ended_at"]) & np.isinf(queries["withdrawn_at"]))
    rows = rows_of(queries[unsettled], jobs)
    started_at, left_at = jobs["started_at"][rows], jobs["left_at"][rows]
    has_end = np.isfinite(started_at) & (jobs["is_lost"][rows] == 0)
    queries["started_at"][unsettled] = started_at
    queries["ended_at"][unsettled] = np.where(has_end, left_at, np.inf)
    queries["withdrawn_at"][unsettled] = np.where(has_end, np.inf, left_at)


def spans_of(queries: Records, target: Target) -> tuple[Floats, Floats, Floats]:
    """When each query's duration begins, when it ends, and when it turns out to have no end."""
    time, started_at = queries["time"], queries["started_at"]
    if target is Target.WAIT:
        return time, np.maximum(started_at, time), np.where(np.isinf(started_at), queries["withdrawn_at"], np.inf)
    return np.maximum(time, started_at) if target is Target.RUN else time, queries["ended_at"], queries["withdrawn_at"]


def features_of(
    queries: Records, describe: Describe, state: QueueState, events: Records, workers: Workers, progress: Progress
) -> Features:
    """`state` has yet to see the `events`. Workers take a part each: reaching its start is quick."""
    count = min(len(np.unique(queries["time"])) // _MIN_PASSES_PER_PART, _PARTS_PER_WORKER * workers.count, _MAX_PARTS)
    if count < 2 or workers.count == 1:
        return _replayed(queries, describe, state, events, progress)
    edges = np.unique(queries["time"].searchsorted(queries["time"][:: len(queries) // count + 1]))
    calls = [partial(_replayed, some, describe, state, events) for some in np.split(queries, edges[1:])]
    parts = []
    for part in workers.results(calls):
        parts.append(part)
        progress("Replaying the queue", len(parts), len(calls))
    return np.concatenate(parts)


def _replayed(
    queries: Records, describe: Describe, state: QueueState, events: Records, progress: Progress = silent
) -> Features:
    """The jobs of one instant are described in one pass over the queue."""
    state, rows, is_hypothetical = state.copy(), rows_of(queries, state.jobs), queries["moment"] == HYPOTHETICAL
    is_first = (np.diff(queries["events_seen"]) != 0) | (np.diff(queries["time"]) != 0)
    firsts = np.flatnonzero(np.append(True, is_first | is_hypothetical[1:] | is_hypothetical[:-1])).tolist()
    passes = queries[["events_seen", "time"]][firsts].tolist()
    parts, applied = [], 0
    for turn, ((first, last), (events_seen, time)) in enumerate(
        zip(pairwise([*firsts, len(rows)]), passes, strict=True)
    ):
        if turn % 500 == 0:
            progress("Replaying the queue", first, len(rows))
        state.advance(events[applied:events_seen], time)
        applied, wanted = events_seen, rows[first:last]
        if is_hypothetical[first]:
            request = state.jobs[wanted]
            request["groups"][:, PERSONAL] *= request["groups"][0, USER] == NO_GROUP
            wanted = state.suppose(request[0])
        parts.append(describe(state, wanted))
    progress("Replaying the queue", len(rows), len(rows))
    return np.concatenate(parts)
