"""Karnak's features, under the names in its slides. Work is in CPU-seconds, counted by time limits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.past import Features
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.time_left import LIMIT, time_left_s
from jobcast.waits.queue.timeline import Kind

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
_AHEAD_AT, _RUNNING_AT, _QUEUE_AT, _OTHERS_AT, _PROCS_AT, _WORK_AT, _USER_AT, _PROJECT_AT = map(
    QUEUED_FEATURES.index,
    (
        *("countAhead", "countRunning", "countAheadQueue", "countAheadOtherQueues"),
        *("countAheadLessEqualProcs", "countAheadLessEqualWork", "countAheadUser", "countAheadProject"),
    ),
)
_WIDTH = len(QUEUED_FEATURES)
_KINDS = (int(Kind.QUEUE), int(Kind.USER), int(Kind.ACCOUNT))


def karnak_features(state: QueueState, wanted: Indices) -> Features:
    lineup = state.lineup(wanted)
    return _describe(state.jobs, *lineup, time_left_s(state, lineup.jobs)[LIMIT], _KINDS)


@kernel
def _describe(
    jobs: NDArray[Any], present: Indices, running_count: int, places: Indices, left_s: Floats, kinds: tuple[int, ...]
) -> Features:
    features = np.zeros((len(places), _WIDTH))
    queue, user, project = kinds
    for row, place in zip(features, places):  # noqa: B905 (Numba's zip takes no `strict`)
        job = jobs[present[place]]
        row[0], row[1], row[2] = job["queue_code"], job["cpus"], left_s[place]
        for other_place in range(place):
            other = jobs[present[other_place]]
            work = other["cpus"] * left_s[other_place]
            same_user = job["groups"][user] != 0 and job["groups"][user] == other["groups"][user]
            same_project = job["groups"][project] != 0 and job["groups"][project] == other["groups"][project]
            if other_place < running_count:
                for at, counts in ((_RUNNING_AT, True), (_USER_AT + 2, same_user), (_PROJECT_AT + 2, same_project)):
                    row[at] += counts
                    row[at + 1] += counts * other["cpus"]
                    row[at + 2] += counts * work
                continue
            same_queue = job["groups"][queue] == other["groups"][queue]
            for at, counts in (
                (_AHEAD_AT, True),
                (_QUEUE_AT, same_queue),
                (_OTHERS_AT, not same_queue),
                (_PROCS_AT, other["cpus"] <= job["cpus"]),
                (_WORK_AT, work <= job["cpus"] * left_s[place]),
                (_USER_AT, same_user),
                (_PROJECT_AT, same_project),
            ):
                row[at] += counts
                row[at + 1] += counts * work
    return features.astype(np.float32)
