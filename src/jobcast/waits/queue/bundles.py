"""Shrinking a long queue before it is simulated, by treating small, similar neighbours as one job."""

from typing import NamedTuple

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.backfill import Demand
from jobcast.waits.queue.state import Present
from jobcast.waits.queue.time_left import EXPECTED

_MAX_EXACT_JOBS = 200
_BUNDLES_PER_POOL = 24
_PARTS_PER_QUEUE = 12  # A bundle's jobs come from one part of the queue, so that none jumps far ahead.


class Problem(NamedTuple):
    """What a simulation needs."""

    demand: Demand
    left_s: Floats
    running_count: int
    order: Indices
    wanted: Indices


class Bundler:
    def __init__(self, present: Present, demand: Demand, left_s: Floats, classes: Indices) -> None:
        """Jobs are bundled only with others of their class, which must claim the same pools."""
        self._present, self._demand, self._left_s = present, demand, left_s
        if len(present.rows) > _MAX_EXACT_JOBS:
            self._by_end = left_s[EXPECTED, : present.running_count].argsort(kind="stable")
            self._classes = classes - classes.min()

    def problem(self, order: Indices, *, closes_gaps: bool = False) -> Problem:
        """`order` is the places of the pending jobs, first to start first.

        Bundles leave gaps that their own jobs would fill. With `closes_gaps`, no plan gives those to a job as large.
        """
        (rows, running_count, wanted), demand = self._present, self._demand
        if len(rows) <= _MAX_EXACT_JOBS:
            return Problem(demand, self._left_s, running_count, order, wanted)
        bundle_of, last_bundles = np.empty(len(rows), np.int64), np.full(self._classes.max() + 1, -1)
        pools, amounts, left_s = np.empty_like(demand.pools), np.zeros_like(demand.amounts), np.zeros_like(self._left_s)
        jobs = demand.pools, demand.amounts, demand.sizes, self._left_s, self._classes
        running_count = _bundle(*jobs, self._by_end, 0, last_bundles, bundle_of, pools, amounts, left_s)
        count = _bundle(*jobs, order, running_count, last_bundles, bundle_of, pools, amounts, left_s)
        demand = demand._replace(pools=pools[:count], amounts=amounts[:count])
        if closes_gaps:
            each = demand.amounts / np.bincount(bundle_of)[:, None]
            size_classes, needs = (2 * np.log2(each.clip(1, 2**31))).round().astype(np.int64), demand.amounts.copy()
            widest = np.zeros((len(demand.sizes), size_classes.max() + 1))
            _widen(demand.pools, each, size_classes, running_count, widest, needs)
            demand = demand._replace(needs=needs)
        left_s = np.ascontiguousarray(left_s[:, :count])
        return Problem(demand, left_s, running_count, np.arange(running_count, count), bundle_of[wanted])


@kernel
def _widen(pools: Indices, each: Floats, size_classes: Indices, first: int, widest: Floats, needs: Floats) -> None:
    """Each bundle needs as much room as the widest one before it of several jobs that are no larger than its own."""
    for bundle in range(first, len(needs)):
        for claim in range(pools.shape[1]):
            pool, own, amount = pools[bundle, claim], size_classes[bundle, claim], needs[bundle, claim]
            needs[bundle, claim] = max(amount, widest[pool, own])
            for larger in range(own, widest.shape[1] * (amount > each[bundle, claim])):
                widest[pool, larger] = max(widest[pool, larger], amount)


@kernel
def _bundle(
    pools: Indices,
    amounts: Floats,
    sizes: Floats,
    left_s: Floats,
    classes: Indices,
    order: Indices,
    first: int,
    last_bundles: Indices,
    bundle_of: Indices,
    new_pools: Indices,
    new_amounts: Floats,
    new_left_s: Floats,
) -> int:
    """Add the jobs of `order` as bundles, numbered from `first`, and return the number of the next."""
    opened_at, count = np.empty(len(classes)), first
    for turn in range(len(order)):
        job = order[turn]
        bundle = last_bundles[classes[job]]
        joins = bundle >= first and turn - opened_at[bundle] <= len(order) / _PARTS_PER_QUEUE
        for claim in range(pools.shape[1] if joins else 0):
            joins &= new_amounts[bundle, claim] + amounts[job, claim] <= sizes[pools[job, claim]] / _BUNDLES_PER_POOL
        if not joins:
            bundle = last_bundles[classes[job]] = count
            opened_at[bundle] = turn
            count += 1
        bundle_of[job] = bundle
        for claim in range(pools.shape[1]):
            new_pools[bundle, claim] = pools[job, claim]
            new_amounts[bundle, claim] += amounts[job, claim]
        share = amounts[job, 0] / new_amounts[bundle, 0] if new_amounts[bundle, 0] > 0 else 1.0
        for row in range(len(left_s)):
            new_left_s[row, bundle] += share * (left_s[row, job] - new_left_s[row, bundle])
    return count
