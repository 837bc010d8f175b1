"""Which queries are made: those that the models are trained on, and those that a backtest scores."""

import numpy as np
from numpy.typing import NDArray

from jobcast.core.backtests import Moment
from jobcast.core.durations import MINUTE_S
from jobcast.core.forecasts import Floats, Indices
from jobcast.waits.queries import (
    HYPOTHETICAL,
    MOMENTS,
    QUERY,
    SUBMISSION,
    WAITING,
    WHILE_RUNNING,
    queries_at,
    queries_now,
    rows_of,
)
from jobcast.waits.queue.records import NO_GROUP, PENDING, SYSTEM_GROUP, USER, Records, joined
from jobcast.waits.queue.state import QueueState

_EXAMPLE_SHARES = {WAITING: 0.15, HYPOTHETICAL: 0.1, WHILE_RUNNING: 0.2}
_AGE_STEP, _AGE_COUNT = 8, 6
_MAX_SNAPSHOT_EXAMPLES = 100
_CATCH_UP_PASSES = (300, 20_000)
_MAX_JOBS_SIMULATED = 15_000_000


def training_queries(before: QueueState, jobs: Records, events: Records, seed: int, catch_up_until: float) -> Records:
    """Examples are taken whenever jobs are submitted: of those, and of some that wait or run. `jobs` have been through
    the `events`, but whether one is taken depends on nothing that happens later.
    """
    submissions = np.flatnonzero((events["stage"] == PENDING) & (events["time"] >= before.now))
    instants = np.unique(events["time"][submissions])
    if not len(instants):
        return np.empty(0, QUERY)
    last_job = before.groups["last_job"][SYSTEM_GROUP]
    since = min(jobs["queued_at"][last_job], before.now)
    rows, times = events["row"][submissions], events["time"][submissions]
    parts = [queries_at(jobs, events, rows, times, SUBMISSION)]
    is_taken = (jobs["groups"][rows, USER] != NO_GROUP) & _is_drawn(jobs, rows, seed, HYPOTHETICAL)
    parts.append(_hypothetical(jobs, events, submissions[is_taken]))
    present = np.flatnonzero((jobs["left_at"] >= instants[0]) & (jobs["stage"] >= PENDING))
    for moment in (WAITING, WHILE_RUNNING):
        rows, times = _ages(jobs, present[_is_drawn(jobs, present, seed, moment)], seed, moment)
        is_due = (times > since) & (times <= instants[-1])
        pairs = np.unique(np.column_stack([rows[is_due], instants.searchsorted(times[is_due])]), axis=0)
        rows, times = pairs[:, 0], instants[pairs[:, 1]]
        lasts = times <= _stage_ends(jobs, rows, moment)
        parts.append(queries_at(jobs, events, rows[lasts], times[lasts], moment))
    queries = joined(*parts)
    # A history begins with the jobs that were still there when it was cut, which are the long ones among their like.
    queries = queries[queries["time"] > jobs["left_at"].min()]
    # A thousand identical jobs are one experiment, and must not push all the others out of the training set.
    share = np.minimum(3 * (1 + jobs["identical_backlog"][rows_of(queries, jobs)]) ** -0.7, 1)
    queries["weight"] = 1 / share
    queries = queries[_lots(queries["job"], seed, len(MOMENTS)) < share]
    return _affordable(queries, instants[instants <= catch_up_until], jobs)


def snapshot_queries(state: QueueState, jobs: Records, seed: int) -> Records:
    """A pending job becomes an example when a snapshot first shows it, and again whenever its age has doubled."""
    rows = state.pending
    age_s = state.now - jobs["queued_at"][rows]
    rows = rows[~(age_s < 2 * jobs["snapshot_age_s"][rows] + MINUTE_S)]
    jobs["snapshot_age_s"][rows] = state.now - jobs["queued_at"][rows]
    lots = _lots(jobs["number"][rows], seed, len(MOMENTS)) * (1 + jobs["identical_backlog"][rows])
    queries = queries_now(state, np.sort(rows[lots.argsort()[:_MAX_SNAPSHOT_EXAMPLES]]))
    queries["weight"] = 1
    return queries


def scored_queries(jobs: Records, events: Records, moment: Moment, since: float, seed: int) -> Records:
    """Of every job that joined the queue from `since` on. One that waits or runs is asked about at a random age
    between 1 and 8 minutes, then at 8 times that age, and so on.
    """
    submissions, number = (
        np.flatnonzero((events["stage"] == PENDING) & (events["time"] >= since)),
        MOMENTS.index(moment),
    )
    rows, times = events["row"][submissions], events["time"][submissions]
    if number in (WAITING, WHILE_RUNNING):
        rows, times = _ages(jobs, rows, seed, number)
        lasts = (times < _stage_ends(jobs, rows, number)) & (times <= events["time"][-1])
        rows, times = rows[lasts], times[lasts]
    is_hypothetical = number == HYPOTHETICAL
    queries = (
        _hypothetical(jobs, events, submissions) if is_hypothetical else queries_at(jobs, events, rows, times, number)
    )
    queries["is_scored"] = True
    return queries


def in_order(*parts: Records) -> Records:
    """A query that is both scored and a training example is made once."""
    queries, keys = joined(*parts), ["job", "moment", "time", "events_seen"]
    queries = queries[np.lexsort([queries[key] for key in ("is_scored", *keys)])]
    repeated = np.flatnonzero(np.logical_and.reduce([queries[key][1:] == queries[key][:-1] for key in keys]))
    queries["is_scored"][repeated] = True
    return np.delete(queries, repeated + 1)


def _hypothetical(jobs: Records, events: Records, submissions: Indices) -> Records:
    """Just before their submission, and without their user."""
    queries = queries_at(jobs, events, events["row"][submissions], events["time"][submissions], HYPOTHETICAL)
    queries["events_seen"] = submissions
    return queries


def _ages(jobs: Records, rows: Indices, seed: int, moment: int) -> tuple[Indices, Floats]:
    """Each row many times, with the times at which it is asked about."""
    phase = _lots(jobs["number"][rows], seed + 1, moment)
    ages_s = MINUTE_S * _AGE_STEP ** (phase[:, None] + np.arange(_AGE_COUNT))
    since = jobs["queued_at" if moment == WAITING else "started_at"][rows]
    return np.repeat(rows, _AGE_COUNT), (since[:, None] + ages_s).ravel()


def _stage_ends(jobs: Records, rows: Indices, moment: int) -> Floats:
    left_at: Floats = jobs["left_at"][rows]
    return np.minimum(jobs["started_at"][rows], left_at) if moment == WAITING else left_at


def _is_drawn(jobs: Records, rows: Indices, seed: int, moment: int) -> NDArray[np.bool_]:
    return _lots(jobs["number"][rows], seed, moment) < _EXAMPLE_SHARES[moment]


def _lots(numbers: Indices, seed: int, draw: int) -> Floats:
    """A random number below 1 for each job, the same whenever it is drawn (SplitMix64)."""
    bits = (numbers.astype(np.uint64) + np.uint64((seed * 8 + draw) % 2**24 << 40)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits / 2.0**64


def _affordable(queries: Records, instants: Floats, jobs: Records) -> Records:
    """To catch up on a long history, take only some of its `instants`. Each costs as much as the queue is long."""
    if len(instants) <= _CATCH_UP_PASSES[0]:
        return queries
    joined_at = np.sort(np.minimum(jobs["queued_at"], jobs["left_at"]))
    present = joined_at.searchsorted(instants) - np.sort(jobs["left_at"]).searchsorted(instants)
    count = int(np.clip(_MAX_JOBS_SIMULATED / (present.mean() + 1), *_CATCH_UP_PASSES))
    taken = instants[np.linspace(0, len(instants) - 1, count).round().astype(int)]
    return queries.compress(np.isin(queries["time"], taken) | (queries["time"] > instants[-1]))
