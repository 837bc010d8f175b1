"""The features of the default run-time model: how long jobs like this one ran."""

import numpy as np

from jobcast.core.durations import DAY_S
from jobcast.core.forecasts import Indices
from jobcast.waits.queries import Features
from jobcast.waits.queue.records import HYPOTHETICAL_ROW, JOBS, OUTSIDE, Grouping
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.time_left import EXPECTED, time_left_s

_GROUPINGS = [Grouping.USER, Grouping.USER_SHAPE, Grouping.NAME, Grouping.SHAPE]
_OWN = ("limit_left_s", "expected_s", "elapsed_s", "cpus", "gpus", "queue", "day_time_s")
_PER_GROUP = (
    *("last_s", "second_s", "shortest_s", "typical_s", "longest_s", "previous_s"),
    *("last_share", "outlasted", "previous_ended", "active", "since_end_s", "since_submit_s"),
)
NAMES = (*_OWN, *(f"{grouping.name.lower()}.{measure}" for measure in _PER_GROUP for grouping in _GROUPINGS))


def run_features(state: QueueState, wanted: Indices) -> Features:
    """Durations count from now for a running job, so that they can be compared with the time that it has left."""
    jobs, now = state.jobs.take(wanted), state.now
    elapsed_s = np.maximum(now - jobs["started_at"], 0)
    own = (jobs["limit_s"] - elapsed_s, time_left_s(state, wanted)[EXPECTED], elapsed_s, *jobs["amounts"].T[:JOBS])
    own_columns = np.array((*own, jobs["queue_code"], np.full(len(jobs), now % DAY_S))).T

    groups = state.groups.take(jobs["groups"][:, _GROUPINGS])
    is_outside = jobs["stage"][:, None] == OUTSIDE
    previous_rows = np.where(is_outside, groups["last_job"], jobs["previous"][:, _GROUPINGS])
    previous = state.jobs.take(previous_rows)
    is_first = np.where(previous_rows == HYPOTHETICAL_ROW, np.nan, 0)
    previous_s = np.where(previous["started_at"] <= now, np.minimum(previous["left_at"], now), np.nan)
    runs_s = groups["runs_s"] - elapsed_s[:, None, None]
    is_longer = runs_s >= 0
    longer_s, longer_count = np.where(is_longer, runs_s, np.nan), is_longer.sum(axis=2)
    log_total = np.log(np.where(is_longer, runs_s + 10, 1)).sum(axis=2)
    per_group = (
        runs_s[:, :, 0],
        runs_s[:, :, 1],
        np.fmin.reduce(longer_s, axis=2),
        np.exp(log_total / np.where(longer_count, longer_count, np.nan)),
        np.fmax.reduce(longer_s, axis=2),
        previous_s - previous["started_at"] - elapsed_s[:, None],
        groups["run_shares"][:, :, 0],
        (runs_s < 0).sum(axis=2),
        (previous["left_at"] <= now) + is_first,
        groups["in_use"][..., JOBS] + groups["pending"] + is_outside + is_first,
        now - groups["last_end_at"],
        now - previous["queued_at"] + is_first,
    )
    return np.concatenate((own_columns, *per_group), axis=1, dtype=np.float32)
