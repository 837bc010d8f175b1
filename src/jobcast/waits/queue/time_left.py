"""How much longer jobs will run, roughly and quickly enough for simulations: from the last runs of similar jobs."""

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.state import UNKNOWN_LIMIT_S, QueueState, Records
from jobcast.waits.queue.timeline import Kind

LIMIT, EXPECTED = 0, 1

_SIMILAR = (int(Kind.SHAPE), int(Kind.USER), int(Kind.USER_SHAPE))  # The least alike first.


def time_left_s(state: QueueState, jobs: Indices) -> Floats:
    """Rows of run time left: to the `LIMIT`, as `EXPECTED` from similar jobs, and a draw for each run kept of them."""
    return _time_left_s(state.jobs, state.groups, jobs, state.now, _SIMILAR, UNKNOWN_LIMIT_S)


@kernel
def _time_left_s(
    jobs: Records, groups: Records, wanted: Indices, now: float, similar: tuple[int, ...], unknown_limit_s: float
) -> Floats:
    runs_kept = len(groups[0]["run_shares"])
    left_s = np.empty((2 + runs_kept, len(wanted)))
    for i, number in enumerate(wanted):
        job = jobs[number]
        run_s = 0.0 if np.isnan(job["started_at"]) else now - job["started_at"]
        limit_s = unknown_limit_s if np.isnan(job["limit_s"]) else job["limit_s"]
        if run_s >= limit_s:  # Some sites let jobs overrun.
            for row in range(len(left_s)):
                left_s[row, i] = max(60.0, (run_s - limit_s) / 2)
            continue
        spent = run_s / limit_s
        share = (1 + spent) / 2
        for kind in similar:
            total, weight, recency = share, 1.0, 1.0 if kind == similar[0] else 3.0
            for earlier in groups[job["groups"][kind]]["run_shares"]:
                if earlier >= spent:
                    total += recency * earlier
                    weight += recency
                recency *= 0.75
            share = total / weight
        left_s[0, i], left_s[1, i] = limit_s - run_s, max(share * limit_s - run_s, 1.0)
        # Jobs submitted together draw alike, since they tend to be long or short together.
        turn = int(job["queued_at"] // 600 + job["cpus"])
        for draw in range(runs_kept):
            left_s[2 + draw, i] = left_s[1, i]
            for kind in similar:
                earlier = groups[job["groups"][kind]]["run_shares"][(turn + draw) % runs_kept]
                if earlier > spent:
                    left_s[2 + draw, i] = max(earlier * limit_s - run_s, 1.0)
    return left_s
