"""The scheduling simulation: priority order with conservative backfill, as behind `squeue --start`.

Each job in turn takes the earliest time at which all of its pools have room for as long as it will run. So a small job
may start before a large one, but never delays it.
"""

from typing import NamedTuple

import numpy as np

from jobcast.core.forecasts import Floats, Indices, Mask
from jobcast.runtime.compiled import kernel

_MAX_PLANNING_STEPS = 300_000  # A plan takes about the square of its jobs.
_ROUNDING_S = 1e-3


class Demand(NamedTuple):
    """Row i is job i's claims, padded with amounts of zero. The running jobs come first."""

    pools: Indices
    amounts: Floats
    sizes: Floats
    reservations: Floats  # Rows of pool, start, end and amount, in seconds from now.
    needs: Floats | None = None  # What must be free for a plan to start it, where that is more than it takes.

    def within(self, is_kept: Mask) -> "Demand":
        """With the claims on these pools only."""
        return self._replace(pools=self.pools * is_kept[self.pools], amounts=self.amounts * is_kept[self.pools])


def plan_waits_s(
    demand: Demand, durations_s: Floats, running_count: int, order: Indices, *, alone: bool = False
) -> Floats:
    """Seconds from now to the start of each job in `order`. If `alone`, each is planned as if no other were pending."""
    return _plan(demand, durations_s, durations_s[:running_count].argsort(), order, alone)


def replanned_waits_s(
    demand: Demand, limits_s: Floats, runs_s: Floats, running_count: int, order: Indices, wanted: Indices
) -> Floats:
    """The waits of the `wanted` jobs if all run for `runs_s`, and the plan on time limits is made again at each end.

    The longer the queue, the sooner that is given up for one last plan on the run times.
    """
    now_s, starts_s = 0.0, np.where(np.arange(len(runs_s)) < running_count, 0, np.inf)
    for plans_left in range(_MAX_PLANNING_STEPS // len(runs_s) ** 2, -1, -1):
        running = np.flatnonzero((starts_s <= now_s) & (starts_s + runs_s > now_s))
        left_s = (limits_s if plans_left else runs_s) + np.minimum(starts_s - now_s, 0)
        later = demand._replace(reservations=demand.reservations - (0, now_s, now_s, 0))
        waits_s = _plan(later, left_s, running[left_s[running].argsort()], order, False)
        begins = (waits_s < _ROUNDING_S) | (plans_left == 0)
        starts_s[order[begins]], order = now_s + waits_s[begins], order[~begins]
        if np.isfinite(starts_s[wanted]).all():
            break
        ends_s = starts_s + runs_s
        now_s = ends_s[ends_s > now_s].min(initial=now_s + waits_s[~begins].min())
    return starts_s[wanted]


def _plan(demand: Demand, durations_s: Floats, running: Indices, order: Indices, alone: bool) -> Floats:
    """Each pool's free amount is a step function, held in its own part of `times` and `free`."""
    pools, amounts, sizes, reservations, needs = demand
    claimed = np.append(pools, reservations[:, 0].astype(np.int64))
    scarce = np.bincount(claimed, np.append(amounts, reservations[:, 3]), len(sizes)) > sizes
    last = (2 * np.bincount(claimed, minlength=len(sizes)) + 1).cumsum()
    (times, free), first, waits_s = np.zeros((2, last[-1])), np.append(0, last[:-1]), np.empty(len(order))
    free[first] = sizes
    jobs = pools, amounts, amounts if needs is None else needs, np.ascontiguousarray(durations_s), running, order
    _fill_plan(*jobs, sizes, scarce, reservations, first, first.copy(), times, free, alone, waits_s)
    return waits_s


@kernel
def _fill_plan(
    pools: Indices,
    amounts: Floats,
    needs: Floats,
    durations_s: Floats,
    running: Indices,
    order: Indices,
    sizes: Floats,
    scarce: Mask,
    reservations: Floats,
    first: Indices,
    last: Indices,
    times: Floats,
    free: Floats,
    alone: bool,
    waits_s: Floats,
) -> None:
    for job in running:
        for claim in range(pools.shape[1]):
            free[first[pools[job, claim]]] -= amounts[job, claim]
    for job in running:
        for claim in range(pools.shape[1]):
            pool = pools[job, claim]
            if scarce[pool] and amounts[job, claim] > 0:
                if times[last[pool]] < durations_s[job]:
                    last[pool] += 1
                    times[last[pool]], free[last[pool]] = durations_s[job], free[last[pool] - 1]
                free[last[pool]] += amounts[job, claim]
    for reservation in reservations:
        pool = int(reservation[0])
        if scarce[pool] and reservation[2] > 0:
            last[pool] = _take(
                times, free, first[pool], last[pool], max(reservation[1], 0.0), reservation[2], reservation[3]
            )

    for turn in range(len(order)):
        job, start_s = order[turn], 0.0
        if turn and _same_request(pools, amounts, durations_s, job, order[turn - 1]):
            start_s = waits_s[turn - 1]  # It cannot fit sooner than an identical job did, which makes arrays cheap.
        claim, agreeing = 0, 0
        while agreeing < pools.shape[1]:
            pool = pools[job, claim]
            agreeing += 1
            if scarce[pool] and amounts[job, claim] > 0:
                amount = min(needs[job, claim], sizes[pool])
                fit_s = _earliest(times, free, first[pool], last[pool], start_s, durations_s[job], amount)
                if fit_s > start_s:
                    start_s, agreeing = fit_s, 1
            claim = (claim + 1) % pools.shape[1]
        waits_s[turn] = start_s
        for claim in range(0 if alone else pools.shape[1]):
            pool = pools[job, claim]
            if scarce[pool] and amounts[job, claim] > 0:
                amount, end_s = min(amounts[job, claim], sizes[pool]), start_s + durations_s[job]
                last[pool] = _take(times, free, first[pool], last[pool], start_s, end_s, amount)


@kernel
def _same_request(pools: Indices, amounts: Floats, durations_s: Floats, job: int, other: int) -> bool:
    for claim in range(pools.shape[1]):
        if pools[job, claim] != pools[other, claim] or amounts[job, claim] != amounts[other, claim]:
            return False
    return bool(durations_s[job] == durations_s[other])


@kernel
def _step_at(times: Floats, first: int, last: int, time_s: float) -> int:
    while first < last:
        middle = (first + last + 1) // 2
        if times[middle] <= time_s:
            first = middle
        else:
            last = middle - 1
    return first


@kernel
def _earliest(
    times: Floats, free: Floats, first: int, last: int, start_s: float, duration_s: float, amount: float
) -> float:
    for step in range(_step_at(times, first, last, start_s), last):
        if free[step] < amount - 1e-6:
            start_s = times[step + 1]
        elif times[step + 1] >= start_s + duration_s:
            break
    return start_s


@kernel
def _take(times: Floats, free: Floats, first: int, last: int, start_s: float, end_s: float, amount: float) -> int:
    """Lower a pool's free amount between two times, and return the place of its last step."""
    for edge_s in (start_s, end_s):
        step = _step_at(times, first, last, edge_s)
        if times[step] < edge_s:
            last += 1
            for later in range(last, step, -1):
                times[later], free[later] = times[later - 1], free[later - 1]
            times[step + 1] = edge_s
    begin = step = _step_at(times, first, last, start_s)
    while times[step] < end_s:
        free[step] -= amount
        step += 1
    # Merging equal steps keeps the packed past of a long queue short.
    if begin > first and free[begin] == free[begin - 1]:
        last -= 1
        for later in range(begin, last + 1):
            times[later], free[later] = times[later + 1], free[later + 1]
    return last
