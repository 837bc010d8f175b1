"""The pools that the history shows. A log does not say how large the machine was at the time, but its use does."""

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.backfill import Demand
from jobcast.waits.queue.records import GPUS, HARDWARE, QUEUE, SYSTEM, SYSTEM_GROUP, Records
from jobcast.waits.queue.state import QueueState

_MAX_SEPARATE_OVERLAP = 1.6
_NO_RESERVATIONS = np.empty((0, 4))


def learned_demand(state: QueueState, rows: Indices) -> Demand:
    """Pool 0 is the whole machine."""
    own_nodes = [] if queues_share_nodes(state) else [(QUEUE, state.unit)]
    rules = np.array([(SYSTEM, state.unit), *own_nodes, (HARDWARE, GPUS)])
    pools, amounts = np.empty((len(rows), len(rules)), np.int64), np.empty((len(rows), len(rules)))
    sizes = np.empty(pools.size)
    count = _fill(state.jobs, state.groups, rows, rules, pools, amounts, sizes, np.empty(pools.size, np.int64))
    return Demand(pools, amounts, sizes[:count], _NO_RESERVATIONS)


def queues_share_nodes(state: QueueState) -> bool:
    """The peaks of separate partitions add up to about the machine, and those of shared queues to much more."""
    system = state.groups[SYSTEM_GROUP]
    return bool(system["queue_sizes"][state.unit] > _MAX_SEPARATE_OVERLAP * system["sizes"][state.unit])


@kernel
def _fill(
    jobs: Records,
    groups: Records,
    rows: Indices,
    rules: Indices,
    pools: Indices,
    amounts: Floats,
    sizes: Floats,
    owners: Indices,
) -> int:
    count = 0
    for claim in range(len(rules)):
        grouping, resource, first = rules[claim, 0], rules[claim, 1], count
        for place in range(len(rows)):
            job = jobs[rows[place]]
            pool = first
            while pool < count and owners[pool] != job["groups"][grouping]:
                pool += 1
            if pool == count:
                group = groups[job["groups"][grouping]]
                owners[pool] = job["groups"][grouping]
                sizes[pool] = max(group["sizes"][resource], group["in_use"][resource])
                count += 1
            pools[place, claim], amounts[place, claim] = pool, job["amounts"][resource]
            sizes[pool] = max(sizes[pool], amounts[place, claim])  # The scheduler accepted the job, so it fits.
    return count
