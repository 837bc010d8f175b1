"""A playout, kept so that one more job can be placed in it without playing the others again.

The newcomer starts in the first round in which the scheduler would have reached it and found room. That is exact until
it is the first that a pool blocks. From then on, the jobs behind it that its reservation would have stopped are taken
out of the record, but nothing is played in their place.
"""

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.backfill import Demand
from jobcast.waits.queue.playout import record_playout


class RecordedPlayout:
    """The pending jobs of `demand` are in the order of the line."""

    def __init__(self, demand: Demand, limits_s: Floats, runs_s: Floats, running_count: int) -> None:
        started_s, times_s, reaches, pool_states = record_playout(demand, limits_s, runs_s, running_count)
        due_s, by_start = started_s + limits_s, started_s.argsort(kind="stable")
        first_starts = np.append(np.searchsorted(started_s[by_start], times_s), len(by_start))
        self._running_count = running_count
        self._record = (
            *(demand.pools, demand.amounts, demand.sizes, started_s, due_s, started_s + runs_s, due_s.argsort()),
            *(times_s, reaches + running_count, pool_states, by_start, first_starts),
        )

    def wait_s(self, pools: Indices, amounts: Floats, limit_s: float, turn: int) -> float:
        """Seconds to the start of a job that has `turn` pending jobs ahead of it. Its claims are as in `demand`."""
        return _first_round(*self._record, pools, amounts, limit_s, self._running_count + turn)


@kernel
def _first_round(
    pools: Indices,
    amounts: Floats,
    sizes: Floats,
    started_s: Floats,
    due_s: Floats,
    ended_s: Floats,
    by_due: Indices,
    times_s: Floats,
    reaches: Indices,
    pool_states: NDArray[np.float32],
    by_start: Indices,
    first_starts: Indices,
    own_pools: Indices,
    own_amounts: Floats,
    limit_s: float,
    first_behind: int,
) -> float:
    stopped, stopped_count = np.empty(len(pools), np.int64), 0
    own_reserved_s = np.full(len(own_pools), np.inf)
    for step, now_s in enumerate(times_s):
        if reaches[step] <= first_behind:
            continue
        kept = 0
        for job in stopped[:stopped_count]:
            stopped[kept] = job
            kept += ended_s[job] > now_s
        stopped_count, fits = kept, True
        starting = by_start[first_starts[step] : first_starts[step + 1]]
        for claim, pool in enumerate(own_pools):
            amount = min(own_amounts[claim], sizes[pool])
            if amount == 0:
                continue
            state = pool_states[step, pool]
            free, reserved_s, spare, is_first = np.float64(state[0]), state[1], np.float64(state[2]), True
            if reserved_s < np.inf:
                is_first = state[3] >= first_behind
            for job in stopped[:stopped_count]:
                free += amounts[job, claim] * (pools[job, claim] == pool)
            for job in starting:
                if job >= first_behind and pools[job, claim] == pool:
                    free += amounts[job, claim]
                    spare += amounts[job, claim] * (due_s[job] > reserved_s)
            if amount > free:
                fits = False
                if is_first and first_behind < len(pools) and own_reserved_s[claim] == np.inf:
                    for job in by_due:
                        has_started = started_s[job] < now_s or (started_s[job] == now_s and job < first_behind)
                        if free < amount and pools[job, claim] == pool and has_started and ended_s[job] > now_s:
                            free += amounts[job, claim]
                            own_reserved_s[claim] = due_s[job]
            elif not is_first and now_s + limit_s > reserved_s and amount > spare:
                fits = False
        if fits:
            return float(now_s)
        for job in starting:
            is_stopped = False
            for claim, pool in enumerate(own_pools):
                is_stopped |= pools[job, claim] == pool and due_s[job] > own_reserved_s[claim]
            if is_stopped and job >= first_behind:
                stopped[stopped_count] = job
                stopped_count += 1
    return float(times_s[-1])
