"""A backfill plan, kept so that one more job can be placed in it without planning the others again.

A plan serves jobs in turn, so a newcomer gets exactly the first gap that the jobs ahead of it leave.
"""

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.backfill import Demand, plan_waits_s

FIRST_IN_LINE = 0
ON_EMPTY_MACHINE = -1
_RUNNING, _CLOSED = -1, -2


class Bookings:
    def __init__(self, demand: Demand, durations_s: Floats, running_count: int, order: Indices) -> None:
        jobs = np.concatenate([np.arange(running_count), order])
        starts_s = np.concatenate([np.zeros(running_count), plan_waits_s(demand, durations_s, running_count, order)])
        row, claim = np.nonzero(demand.amounts[jobs])
        pools, amounts = demand.pools[jobs[row], claim], demand.amounts[jobs[row], claim]
        amounts = np.where(row < running_count, amounts, np.minimum(amounts, demand.sizes[pools]))
        turns = np.maximum(row - running_count, _RUNNING)
        closed_pools, closed_from_s, closed_until_s, closed_amounts = demand.closures.clip(min=0).T
        pools = np.tile(np.concatenate([pools, closed_pools.astype(np.int64)]), 2)
        turns = np.tile(np.concatenate([turns, np.full(len(closed_pools), _CLOSED)]), 2)
        ends_s = (starts_s + durations_s[jobs])[row]
        times_s = np.concatenate([starts_s[row], closed_from_s, ends_s, closed_until_s])
        changes = np.concatenate([-amounts, -closed_amounts, amounts, closed_amounts])
        by_time = np.lexsort((changes < 0, times_s, pools))
        firsts = np.searchsorted(pools[by_time], np.arange(len(demand.sizes) + 1))
        self._book = demand.sizes, firsts, times_s[by_time], changes[by_time], turns[by_time].astype(np.int32)

    def wait_s(self, pools: Indices, amounts: Floats, duration_s: float, turn: int) -> float:
        """Seconds to the start of a job that has `turn` pending jobs ahead of it."""
        return _first_gap(*self._book, pools, amounts, duration_s, turn)


@kernel
def _first_gap(
    sizes: Floats,
    firsts: Indices,
    times_s: Floats,
    changes: Floats,
    turns: NDArray[np.int32],
    pools: Indices,
    amounts: Floats,
    duration_s: float,
    turn: int,
) -> float:
    # The start only ever moves later, so each pool's changes are read once.
    cursors, frees = firsts[pools], sizes[pools]
    start_s, claim, agreeing = 0.0, 0, 0
    while agreeing < len(pools):
        agreeing += 1
        amount, last = min(amounts[claim], sizes[pools[claim]]), firsts[pools[claim] + 1]
        cursor, free = cursors[claim], frees[claim]
        if amount > 0:
            while cursor < last and times_s[cursor] <= start_s:
                free += changes[cursor] * (turns[cursor] < turn)
                cursor += 1
            earliest_s, least = start_s, amount - 1e-6
            # Within an instant, ends come before starts, so no shortage shows that does not last.
            while cursor < last and (free < least or times_s[cursor] < start_s + duration_s):
                start_s = times_s[cursor] if free < least else start_s
                free += changes[cursor] * (turns[cursor] < turn)
                cursor += 1
            agreeing = 1 if start_s > earliest_s else agreeing
        cursors[claim], frees[claim] = cursor, free
        claim = (claim + 1) % len(pools)
    return start_s
