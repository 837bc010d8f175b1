"""Shrinking a long queue before it is simulated, by treating small, similar neighbours as one job."""

from typing import NamedTuple

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.backfill import Demand
from jobcast.waits.queue.state import Lineup, QueueState
from jobcast.waits.queue.time_left import EXPECTED
from jobcast.waits.queue.timeline import Kind

MOST_EXACT_JOBS = 200
_ALONE = -1
_BUNDLES_PER_POOL = 24
_STRETCHES_PER_LINE = 12  # A bundle's jobs come from one stretch of the line, so that none jumps far ahead.


class Problem(NamedTuple):
    """What a simulation needs."""

    demand: Demand
    left_s: Floats
    running_count: int
    order: Indices
    wanted: Indices


class Shrinker:
    def __init__(self, state: QueueState, lineup: Lineup, demand: Demand, left_s: Floats) -> None:
        self._whole = Problem(demand, left_s, lineup.running_count, lineup.pending_places(), lineup.wanted_places)
        self._is_long = len(lineup.jobs) > MOST_EXACT_JOBS
        if self._is_long:
            self._by_end = left_s[EXPECTED, : lineup.running_count].argsort(kind="stable")
            self._likeness = state.jobs["groups"][lineup.jobs, Kind.SIZE].astype(np.int64)
            self._likeness -= self._likeness.min()
            if not state.jobs["submitted"][lineup.jobs[-1]]:
                self._likeness[-1] = _ALONE

    def problem(self, order: Indices) -> Problem:
        demand, left_s, running_count, _, wanted = self._whole
        if not self._is_long:
            return Problem(demand, left_s, running_count, order, wanted)
        line = np.concatenate([self._by_end, order])
        bundle_of, pools, amounts, left_s, running_count = _bundle(
            demand.pools, demand.amounts, demand.sizes, left_s, self._likeness, line, running_count
        )
        demand = demand._replace(pools=pools, amounts=amounts)
        return Problem(demand, left_s, running_count, np.arange(running_count, len(pools)), bundle_of[wanted])


@kernel
def _bundle(
    pools: Indices, amounts: Floats, sizes: Floats, left_s: Floats, likeness: Indices, line: Indices, running_count: int
) -> tuple[Indices, Indices, Floats, Floats, int]:
    bundle_of, opened_at = np.empty(len(line), np.int64), np.empty(len(line), np.int64)
    new_pools, new_amounts = np.empty_like(pools), np.zeros_like(amounts)
    open_bundles = np.full(likeness.max() + 2, -1)
    count, running_bundles = 0, 0
    for turn, job in enumerate(line):
        is_running = turn < running_count
        reach = (running_count if is_running else len(line) - running_count) / _STRETCHES_PER_LINE
        bundle = open_bundles[likeness[job]] if likeness[job] != _ALONE else -1
        joins = bundle >= (0 if is_running else running_bundles) and turn - opened_at[bundle] <= reach
        for claim in range(pools.shape[1] if joins else 0):
            joins &= new_amounts[bundle, claim] + amounts[job, claim] <= sizes[pools[job, claim]] / _BUNDLES_PER_POOL
        if not joins:
            bundle = open_bundles[likeness[job]] = count
            opened_at[bundle] = turn
            count += 1
            running_bundles += is_running
        bundle_of[job] = bundle
        for claim in range(pools.shape[1]):
            new_pools[bundle, claim] = pools[job, claim]
            new_amounts[bundle, claim] += amounts[job, claim]
    new_left_s = np.zeros((len(left_s), count))
    for job, bundle in enumerate(bundle_of):
        for row in range(len(left_s)):
            new_left_s[row, bundle] += left_s[row, job] * amounts[job, 0] / new_amounts[bundle, 0]
    return bundle_of, new_pools[:count], new_amounts[:count], new_left_s, running_bundles
