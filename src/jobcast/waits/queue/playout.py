"""Playing the queue forward, as a scheduler would live through it.

Unlike a plan, a playout decides by time limits but sees jobs end early, and fills the gaps as they open. It follows
EASY backfilling (Lifka, 1995): in each pool, only the first job that does not fit holds a reservation.
"""

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.backfill import Demand

_Numbers = NDArray[np.uint64]

_BACKFILL_DEPTH = 500  # As Slurm's bf_max_job_test.
_NO_RECORD = np.empty(0), np.empty(0, np.int64), np.empty((0, 0, 4), np.float32)


def playout_waits_s(
    demand: Demand, limits_s: Floats, runs_s: Floats, running_count: int, order: Indices, wanted: Indices
) -> Floats:
    """Seconds to the start of each `wanted` job: one column per job, and one row per row of `runs_s`."""
    return _play_each(*_unsigned(demand, order), limits_s, runs_s, running_count, wanted, *_NO_RECORD)


def record_playout(
    demand: Demand, limits_s: Floats, runs_s: Floats, running_count: int
) -> tuple[Floats, Floats, Indices, NDArray[np.float32]]:
    """Play the jobs in the order of their rows, until the last has ended. Gives each job's start, and of each round:

    - its time;
    - how many places in the line the scheduler would have looked at;
    - for each pool, what was left free, and the time, the spare amount and the holder of its reservation.
    """
    pools, _, sizes, _ = demand
    most_rounds, order = len(pools) + 1, np.arange(running_count, len(pools))
    times_s, reaches = np.full(most_rounds, np.inf), np.empty(most_rounds, np.int64)
    states = np.empty((most_rounds, len(sizes), 4), np.float32)
    played_s = _play_each(
        *_unsigned(demand, order), limits_s, runs_s[None], running_count, order, times_s, reaches, states
    )
    count = times_s.searchsorted(np.inf)
    return np.concatenate([np.zeros(running_count), played_s[0]]), times_s[:count], reaches[:count], states[:count]


def _unsigned(demand: Demand, order: Indices) -> tuple[_Numbers, Floats, Floats, _Numbers]:
    """Numba checks at every use whether a signed index counts from the end."""
    return demand.pools.view(np.uint64), demand.amounts, demand.sizes, order.view(np.uint64)


@kernel
def _play_each(
    pools: _Numbers,
    amounts: Floats,
    sizes: Floats,
    order: _Numbers,
    limits_s: Floats,
    runs_s: Floats,
    running_count: int,
    wanted: Indices,
    times_s: Floats,
    reaches: Indices,
    states: NDArray[np.float32],
) -> Floats:
    count, claims = pools.shape
    waits_s, started_s = np.empty((len(runs_s), len(wanted))), np.empty(count)
    is_wanted, wanted_count = np.zeros(count, np.bool_), 0
    for number in wanted:
        wanted_count += not is_wanted[number]
        is_wanted[number] = True
    running, due_s, end_s = np.empty(count, np.uint64), np.empty(count), np.empty(count)  # In the order of `due_s`.
    reserved_s, spare, holders = np.empty(len(sizes)), np.zeros(len(sizes)), np.zeros(len(sizes))
    recorded = 0
    for play in range(len(runs_s)):
        free, line = sizes.copy(), order.copy()
        now_s, active, head, left = 0.0, 0, 0, wanted_count
        for number in range(running_count):
            active = _admit(running, due_s, end_s, active, number, limits_s[number], runs_s[play, number])
            for claim in range(claims):
                free[pools[number, claim]] -= amounts[number, claim]
        while left or recorded < len(times_s):
            reserved_s.fill(np.inf)
            turn, passed = head, 0
            while turn < len(line) and passed < _BACKFILL_DEPTH and free[0] > 0:
                # Nearly all the time goes on jobs that do not fit, so these pass without a branch.
                job, is_blocked, reserves = line[turn], False, False
                for claim in range(claims):
                    pool, amount = pools[job, claim], amounts[job, claim]
                    is_short = amount > free[pool]
                    reserves |= is_short & (reserved_s[pool] == np.inf)
                    is_blocked |= is_short | ((now_s + limits_s[job] > reserved_s[pool]) & (amount > spare[pool]))
                for claim in range(claims if reserves else 0):
                    pool, amount = pools[job, claim], amounts[job, claim]
                    if amount > free[pool] and reserved_s[pool] == np.inf:
                        reserved_s[pool], spare[pool], holders[pool] = now_s, free[pool] - amount, job
                        for place in range(active):
                            if spare[pool] >= 0:
                                break
                            reserved_s[pool] = due_s[place]
                            if pools[running[place], claim] == pool:
                                spare[pool] += amounts[running[place], claim]
                if not is_blocked:
                    for claim in range(claims):
                        pool = pools[job, claim]
                        free[pool] -= amounts[job, claim]
                        if now_s + limits_s[job] > reserved_s[pool]:
                            spare[pool] -= amounts[job, claim]
                    active = _admit(
                        running, due_s, end_s, active, job, now_s + limits_s[job], now_s + runs_s[play, job]
                    )
                    started_s[job] = now_s
                    left -= is_wanted[job]
                    for earlier in range(turn, head, -1):
                        line[earlier] = line[earlier - 1]
                    head += 1
                else:
                    passed += 1
                turn += 1
            if recorded < len(times_s):
                times_s[recorded], reaches[recorded] = now_s, turn + (passed < _BACKFILL_DEPTH and free[0] > 0)
                for row in range(len(sizes)):
                    for column, value in enumerate((free[row], reserved_s[row], spare[row], holders[row])):
                        states[recorded, row, column] = value
                recorded += 1
            if active == 0:  # Only rounding can leave a job that does not fit on an empty machine.
                for job in line[head:]:
                    started_s[job] = now_s
                break
            now_s = np.inf
            for place in range(active):
                now_s = min(now_s, end_s[place])
            kept = 0
            for place in range(active):
                if end_s[place] <= now_s:
                    for claim in range(claims):
                        free[pools[running[place], claim]] += amounts[running[place], claim]
                else:
                    running[kept], due_s[kept], end_s[kept] = running[place], due_s[place], end_s[place]
                    kept += 1
            active = kept
        for column, number in enumerate(wanted):
            waits_s[play, column] = started_s[number]
    return waits_s


@kernel
def _admit(
    running: _Numbers, due_s: Floats, end_s: Floats, active: int, job: int, due_at_s: float, end_at_s: float
) -> int:
    place = active
    while place and due_s[place - 1] > due_at_s:
        running[place], due_s[place], end_s[place] = running[place - 1], due_s[place - 1], end_s[place - 1]
        place -= 1
    running[place], due_s[place], end_s[place] = job, due_at_s, end_at_s
    return active + 1
