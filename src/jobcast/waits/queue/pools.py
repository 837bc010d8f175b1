"""The pools that the history shows. A log does not say how large the machine was at the time, but its use does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.backfill import Demand
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.timeline import SYSTEM_GROUP, Kind

_CPUS, _GPUS = range(2)
_POOLS = np.array([(Kind.SYSTEM, _CPUS), (Kind.QUEUE, _CPUS), (Kind.HARDWARE, _GPUS)])
_SHARED_POOLS = _POOLS[_POOLS[:, 0] != Kind.QUEUE]
_MOST_SEPARATE_OVERLAP = 1.6
_NO_CLOSURES = np.empty((0, 4))


def learned_demand(state: QueueState, jobs: Indices) -> Demand:
    """Pool 0 is the CPUs of the whole machine."""
    pools = _SHARED_POOLS if queues_share_nodes(state) else _POOLS
    return Demand(*_learned(state.jobs, state.groups, jobs, pools), _NO_CLOSURES)


class LearnedPools:
    """The demand of the jobs that are present, and a newcomer's claims on the same pools."""

    def __init__(self, state: QueueState, jobs: Indices) -> None:
        self._rules = (_SHARED_POOLS if queues_share_nodes(state) else _POOLS).tolist()
        self.demand = learned_demand(state, jobs)
        self._numbers: dict[int, int] = {}
        for claim, (kind, _) in enumerate(self._rules):
            pools, members = np.unique(self.demand.pools[:, claim], return_index=True)
            self._numbers.update(zip(state.jobs["groups"][jobs[members], kind].tolist(), pools.tolist(), strict=True))

    def claims_of(self, job: np.void) -> tuple[Indices, Floats]:
        """It need claim nothing of a pool that it has to itself."""
        groups, wanted = job["groups"].tolist(), (job["cpus"], job["gpus"])
        pools = [self._numbers.get(groups[kind], 0) for kind, _ in self._rules]
        amounts = [wanted[resource] * (groups[kind] in self._numbers) for kind, resource in self._rules]
        return np.array(pools), np.array(amounts)


def queues_share_nodes(state: QueueState) -> bool:
    """The peaks of separate partitions add up to about the machine, and those of shared queues to much more."""
    system = state.groups[SYSTEM_GROUP]
    return bool(system["queue_sizes"] > _MOST_SEPARATE_OVERLAP * system["sizes"][_CPUS])


@kernel
def _learned(
    jobs: NDArray[Any], groups: NDArray[Any], present: Indices, rules: Indices
) -> tuple[Indices, Floats, Floats]:
    pools, amounts = np.empty((len(present), len(rules)), np.int64), np.empty((len(present), len(rules)))
    sizes, owners, count = np.empty(pools.size), np.empty(pools.size, np.int64), 0
    for claim in range(len(rules)):
        kind, resource, first = rules[claim, 0], rules[claim, 1], count
        for row, number in enumerate(present):
            job = jobs[number]
            pool = first
            while pool < count and owners[pool] != job["groups"][kind]:
                pool += 1
            if pool == count:
                group = groups[job["groups"][kind]]
                owners[pool] = job["groups"][kind]
                sizes[pool] = max(group["sizes"][resource], (group["cpus"], group["gpus"])[resource])
                count += 1
            pools[row, claim], amounts[row, claim] = pool, (job["cpus"], job["gpus"])[resource]
            sizes[pool] = max(sizes[pool], amounts[row, claim])  # The scheduler accepted the job, so it fits.
    return pools, amounts, sizes[:count]
