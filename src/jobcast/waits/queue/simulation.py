"""Simulating the scheduler, event by event.

Unlike a plan, a simulation decides by time limits but sees jobs end early, and fills the gaps as they open. It follows
EASY backfilling (Lifka, 1995): in each pool, only the first job that does not fit holds a reservation.
"""

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import Floats, Indices, Mask
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.backfill import Demand

_Numbers = NDArray[np.uint64]

_BACKFILL_DEPTH = 500  # As Slurm's bf_max_job_test.
_LONG_QUEUE, _EARLY_SHARE = 250, 0.1  # Each end costs a pass over the queue, so jobs that are nearly done end with it.


def simulated_waits_s(
    demand: Demand, limits_s: Floats, runs_s: Floats, running_count: int, order: Indices, wanted: Indices
) -> Floats:
    """Seconds to the start of each `wanted` job: one column per job, and one row per row of `runs_s`."""
    is_wanted, starts_s = np.zeros(len(limits_s), bool), np.empty(runs_s.shape)
    is_wanted[wanted] = True
    # Numba checks at every use whether a signed index counts from the end.
    pools, places = demand.pools.view(np.uint64), order.view(np.uint64)
    _simulate(pools, demand.amounts, demand.sizes, places, limits_s, runs_s, running_count, is_wanted, starts_s)
    return starts_s.take(wanted, axis=1)


@kernel
def _simulate(
    pools: _Numbers,
    amounts: Floats,
    sizes: Floats,
    order: _Numbers,
    limits_s: Floats,
    runs_s: Floats,
    running_count: int,
    is_wanted: Mask,
    starts_s: Floats,
) -> None:
    count, claims = pools.shape
    running, due_s, end_s = np.empty(count, np.uint64), np.empty(count), np.empty(count)  # In the order of `due_s`.
    free, reserved_s, spare = np.empty(len(sizes)), np.empty(len(sizes)), np.empty(len(sizes))
    queue = np.empty(len(order), np.uint64)
    early_share = _EARLY_SHARE * (len(order) > _LONG_QUEUE)
    for draw in range(len(runs_s)):
        now_s, active, head, left = 0.0, 0, 0, 0
        for pool in range(len(sizes)):
            free[pool] = sizes[pool]
        for turn in range(len(order)):
            queue[turn] = order[turn]
            left += is_wanted[order[turn]]
        for number in range(running_count):
            active = _admit(running, due_s, end_s, active, np.uint64(number), limits_s[number], runs_s[draw, number])
            for claim in range(claims):
                free[pools[number, claim]] -= amounts[number, claim]
        while left:
            for pool in range(len(sizes)):
                reserved_s[pool] = np.inf
            turn, passed = head, 0
            while turn < len(queue) and passed < _BACKFILL_DEPTH and free[0] > 0:
                # Nearly all the time goes on jobs that do not fit, so these pass without a branch.
                job, is_blocked, reserves = queue[turn], False, False
                for claim in range(claims):
                    own, amount = pools[job, claim], amounts[job, claim]
                    is_short = amount > free[own]
                    reserves |= is_short & (reserved_s[own] == np.inf)
                    is_blocked |= is_short | ((now_s + limits_s[job] > reserved_s[own]) & (amount > spare[own]))
                for claim in range(claims if reserves else 0):
                    own, amount = pools[job, claim], amounts[job, claim]
                    if amount > free[own] and reserved_s[own] == np.inf:
                        reserved_s[own], spare[own] = now_s, free[own] - amount
                        for place in range(active):
                            if spare[own] >= 0:
                                break
                            reserved_s[own] = due_s[place]
                            if pools[running[place], claim] == own:
                                spare[own] += amounts[running[place], claim]
                if not is_blocked:
                    for claim in range(claims):
                        own = pools[job, claim]
                        free[own] -= amounts[job, claim]
                        if now_s + limits_s[job] > reserved_s[own]:
                            spare[own] -= amounts[job, claim]
                    active = _admit(
                        running, due_s, end_s, active, job, now_s + limits_s[job], now_s + runs_s[draw, job]
                    )
                    starts_s[draw, job] = now_s
                    left -= is_wanted[job]
                    for earlier in range(turn, head, -1):
                        queue[earlier] = queue[earlier - 1]
                    head += 1
                else:
                    passed += 1
                turn += 1
            if active == 0:  # Only rounding can leave a job that does not fit on an empty machine.
                for turn in range(head, len(queue)):
                    starts_s[draw, queue[turn]] = now_s
                break
            now_s = np.inf
            for place in range(active):
                now_s = min(now_s, end_s[place])
            kept = 0
            for place in range(active):
                if end_s[place] <= now_s + early_share * runs_s[draw, running[place]]:
                    for claim in range(claims):
                        free[pools[running[place], claim]] += amounts[running[place], claim]
                else:
                    running[kept], due_s[kept], end_s[kept] = running[place], due_s[place], end_s[place]
                    kept += 1
            active = kept


@kernel
def _admit(
    running: _Numbers, due_s: Floats, end_s: Floats, active: int, job: np.uint64, due_at_s: float, end_at_s: float
) -> int:
    place = active
    while place and due_s[place - 1] > due_at_s:
        running[place], due_s[place], end_s[place] = running[place - 1], due_s[place - 1], end_s[place - 1]
        place -= 1
    running[place], due_s[place], end_s[place] = job, due_at_s, end_at_s
    return active + 1
