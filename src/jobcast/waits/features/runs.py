"""The features of the default run-time model: how long jobs like this one ran."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.past import Features
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.time_left import time_left_s
from jobcast.waits.queue.timeline import Kind

_KINDS = np.array([Kind.USER, Kind.USER_SHAPE, Kind.NAME, Kind.SHAPE])
_OWN = ("limit_left_s", "expected_s", "elapsed_s", "cpus", "gpus", "queue", "day_time_s")
_PER_GROUP = (
    *("last_s", "second_s", "shortest_s", "typical_s", "longest_s", "previous_s"),
    *("last_share", "outlasted", "previous_ended", "active", "since_end_s", "since_submit_s"),
)
NAMES = (*_OWN, *(f"{Kind(kind).name.lower()}.{measure}" for kind in _KINDS for measure in _PER_GROUP))
_OWN_COUNT, _PER_GROUP_COUNT = len(_OWN), len(_PER_GROUP)


def run_features(state: QueueState, wanted: Indices) -> Features:
    """Durations count from now for a running job, so that they can be compared with the time that it has left."""
    return _describe(state.jobs, state.groups, wanted, time_left_s(state, wanted), _KINDS, state.now)


@kernel
def _describe(
    jobs: NDArray[Any], groups: NDArray[Any], wanted: Indices, left_s: Floats, kinds: Indices, now: float
) -> Features:
    features = np.full((len(wanted), _OWN_COUNT + len(kinds) * _PER_GROUP_COUNT), np.nan, np.float32)
    for row, number in enumerate(wanted):
        job = jobs[number]
        elapsed_s = 0.0 if np.isnan(job["started_at"]) else now - job["started_at"]
        own = (job["limit_s"] - elapsed_s, left_s[1, row], elapsed_s, job["cpus"], job["gpus"], job["queue_code"])
        for column, value in enumerate((*own, now % 86400)):
            features[row, column] = value
        for turn, kind in enumerate(kinds):
            group = groups[job["groups"][kind]]
            if group["last_job"] < 0:
                continue
            shortest_s, longest_s, log_total, longer, outlasted = np.inf, 0.0, 0.0, 0, 0.0
            for run_s in group["runs_s"]:
                outlasted += run_s < elapsed_s
                if run_s >= elapsed_s:
                    shortest_s, longest_s = min(shortest_s, run_s - elapsed_s), max(longest_s, run_s - elapsed_s)
                    log_total += np.log(run_s - elapsed_s + 10)
                    longer += 1
            previous = jobs[group["last_job"]]
            previous_ended = not np.isnan(previous["ended_at"])
            values = (
                group["runs_s"][0] - elapsed_s,
                group["runs_s"][1] - elapsed_s,
                shortest_s if longer else np.nan,
                np.exp(log_total / longer) if longer else np.nan,
                longest_s if longer else np.nan,
                (previous["ended_at"] if previous_ended else now) - previous["started_at"] - elapsed_s,
                np.float64(group["run_shares"][0]),
                outlasted,
                1.0 * previous_ended,
                group["running"] + group["pending"],
                now - group["last_end_at"],
                now - group["last_submit_at"],
            )
            for column, value in enumerate(values):
                features[row, _OWN_COUNT + turn * _PER_GROUP_COUNT + column] = value
    return features
