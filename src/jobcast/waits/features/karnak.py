"""Karnak's features, under the names in its slides. Work is in CPU-seconds, counted by time limits."""

import numpy as np

from jobcast.core.forecasts import Floats, Indices, Mask
from jobcast.waits.queries import Features
from jobcast.waits.queue.records import ACCOUNT, CPUS, NO_GROUP, QUEUE, UNKNOWN_LIMIT_S, USER, Records

_AHEAD = ("countAhead", "workAhead")
_RUNNING = ("countRunning", "processorsRunning", "workRunning")
UNSUBMITTED_FEATURES = (
    *("queue", "processors", "requestedWallTime"),
    *_AHEAD,
    *_RUNNING,
    *(name + scope for scope in ("Queue", "OtherQueues", "LessEqualProcs", "LessEqualWork") for name in _AHEAD),
)
QUEUED_FEATURES = (
    *UNSUBMITTED_FEATURES,
    *(name + scope for scope in ("User", "Project") for name in (*_AHEAD, *_RUNNING)),
)
_JOBS_PER_CHUNK = 64


def karnak_features(jobs: Records, others: Indices, wanted: Indices, times: Floats) -> Features:
    """Each wanted job among the `others`, as they stood just before its time. The times must be sorted."""
    features = np.empty((len(wanted), len(QUEUED_FEATURES)), np.float32)
    queued_at, left_at = jobs["queued_at"][others], jobs["left_at"][others]
    for first in range(0, len(wanted), _JOBS_PER_CHUNK):
        chunk = slice(first, first + _JOBS_PER_CHUNK)
        present = others[(queued_at <= times[chunk][-1]) & (left_at >= times[first])]
        features[chunk] = _described(jobs.take(wanted[chunk])[:, None], jobs.take(present), times[chunk, None])
    return features


def _described(job: Records, others: Records, now: Floats) -> Floats:
    """Every array has a row for each job, and a column for each of the others."""
    own_limit_s, limit_s = (np.nan_to_num(one["limit_s"], nan=UNKNOWN_LIMIT_S) for one in (job, others))
    is_present, has_started = others["left_at"] >= now, others["started_at"] < now
    # A hypothetical job has the number 0, and comes after all those of its instant.
    wins_tie = (others["number"] < job["number"]) | (job["number"] == 0)
    is_earlier = np.where(others["queued_at"] == job["queued_at"], wins_tie, others["queued_at"] < job["queued_at"])
    ahead, running = is_present & ~has_started & is_earlier, is_present & has_started
    cpus, work = job["requested"][..., CPUS], others["requested"][..., CPUS] * limit_s
    left_s = limit_s - np.maximum(now - others["started_at"], 0)
    running_work = others["allocated"][..., CPUS] * np.where(left_s > 0, left_s, np.maximum(60, -left_s / 2))

    def same(grouping: int) -> Floats:
        own = job["groups"][..., grouping]
        is_same: Floats = (own == others["groups"][:, grouping]) & (own != NO_GROUP)
        return is_same

    def waiting(chosen: Floats | Mask) -> list[Floats]:
        return [chosen.sum(axis=1), chosen @ work]

    def started(chosen: Floats | Mask) -> list[Floats]:
        return [chosen.sum(axis=1), chosen @ others["allocated"][..., CPUS], (chosen * running_work).sum(axis=1)]

    columns = [job["queue_code"][:, 0], cpus[:, 0], own_limit_s[:, 0], *waiting(ahead), *started(running)]
    for scope in (same(QUEUE), same(QUEUE) == 0, others["requested"][..., CPUS] <= cpus, work <= cpus * own_limit_s):
        columns += waiting(ahead * scope)
    for scope in (same(USER), same(ACCOUNT)):
        columns += [*waiting(ahead * scope), *started(running * scope)]
    return np.column_stack(columns)
