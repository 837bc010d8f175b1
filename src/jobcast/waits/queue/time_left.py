"""How much longer jobs will run, roughly and quickly enough for simulations: from the last runs of similar jobs."""

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.priority import limit_of
from jobcast.waits.queue.records import CPUS, RUNS_KEPT, SHAPE, USER, USER_SHAPE, Records
from jobcast.waits.queue.state import QueueState

LIMIT, EXPECTED, FIRST_DRAW = range(3)

_SIMILAR = (SHAPE, USER, USER_SHAPE)  # The least alike first.


def time_left_s(state: QueueState, rows: Indices) -> Floats:
    """Rows of run time left: to the `LIMIT`, as `EXPECTED` from similar jobs, and a draw for each run kept of them."""
    left_s = np.empty((FIRST_DRAW + RUNS_KEPT, len(rows)))
    _fill(state.jobs, state.groups, rows, state.now, left_s)
    return left_s


@kernel
def _fill(jobs: Records, groups: Records, rows: Indices, now: float, left_s: Floats) -> None:
    for i in range(len(rows)):
        job = jobs[rows[i]]
        run_s, limit_s = max(now - job["started_at"], 0.0), limit_of(job)
        if run_s >= limit_s:  # Some sites let jobs overrun.
            for row in range(len(left_s)):
                left_s[row, i] = max(60.0, (run_s - limit_s) / 2)
            continue
        spent = run_s / limit_s
        share = (1 + spent) / 2
        for grouping in _SIMILAR:
            shares = groups[job["groups"][grouping]]["run_shares"]
            total, weight, recency = 0.0, 0.0, 1.0 if grouping == SHAPE else 3.0
            for run in range(RUNS_KEPT):
                if shares[run] >= spent:
                    total += recency * shares[run]
                    weight += recency
                recency *= 0.75
            # What less similar jobs suggest soon gives way, or minutes under a limit of weeks would come out as hours.
            prior = 1 / (1 + weight * weight / 16)
            share = (total + prior * share) / (weight + prior)
        left_s[LIMIT, i], left_s[EXPECTED, i] = limit_s - run_s, max(share * limit_s - run_s, 1.0)
        # Jobs submitted together draw alike, since they tend to be long or short together.
        run = int(min(job["queued_at"], now) / 600 + job["amounts"][CPUS]) % RUNS_KEPT
        for draw in range(FIRST_DRAW, len(left_s)):
            drawn_s, run = left_s[EXPECTED, i], run + 1 if run + 1 < RUNS_KEPT else 0
            for grouping in _SIMILAR:
                earlier = groups[job["groups"][grouping]]["run_shares"][run]
                if earlier > spent:
                    drawn_s = max(earlier * limit_s - run_s, 1.0)
            left_s[draw, i] = drawn_s
