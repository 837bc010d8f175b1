"""A cluster's CPUs, memory and GPUs as pools.

There is a pool of each resource for every set of nodes that matters: a partition, partitions that overlap, and the part
of a partition that a constraint or a type of GPU allows. A job claims each pool that holds all the nodes it may get.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from jobcast.core.cluster import Hardware, Reservation
from jobcast.core.reasons import resource_name
from jobcast.waits.cluster.index import ClusterIndex, NodeGroup

Groups = frozenset[NodeGroup]


class Need(NamedTuple):
    """What decides which nodes a pending job may get."""

    partition: str
    constraint: str | None
    wants_gpus: bool
    gpu_type: str | None
    wants_shards: bool = False


@dataclass(frozen=True, eq=False)
class HardwarePool:
    name: str
    resource: str
    groups: Groups
    size: float

    def closed_by(self, reservation: Reservation, reserved_share: float) -> float:
        """`reserved_share` is the part of its nodes' CPUs that the reservation takes."""
        if reserved_share < 1 and self.resource != "cpus":
            return 0
        up = (node for group in self.groups for node in group.up if node.name in reservation.hosts)
        return reserved_share * sum(capacity(node.hardware, self.resource) for node in up)


class HardwarePools:
    def __init__(self, index: ClusterIndex, needs: Iterable[Need]) -> None:
        self._index = index
        self._pools: dict[tuple[str, Groups], HardwarePool] = {}
        partitions = {name: frozenset(index.groups_in(name)) for name in index.cluster.partitions}
        for name, groups in partitions.items():
            self._add(f"in partition {name}", groups)
        for names, groups in _overlaps(partitions):
            self._add(f"in partitions {', '.join(names)} together", groups)
        for need in needs:
            marks = [need.constraint, f"{need.gpu_type or ''} GPUs".lstrip() if need.wants_gpus else None]
            place = f"on the nodes with {' and '.join(filter(None, marks))} in partition {need.partition}"
            self._add(place, self.groups_for(need))

    def __iter__(self) -> Iterator[HardwarePool]:
        return iter(self._pools.values())

    def groups_for(self, need: Need) -> Groups:
        groups = self._index.groups_in(need.partition, need.constraint)
        if need.wants_shards:
            return frozenset(group for group in groups if group.hardware.shards)
        return frozenset(group for group in groups if not need.wants_gpus or group.hardware.gpus_of(need.gpu_type))

    def claimed_by(self, groups: Groups, wants_gpus: bool, gpu_type: str | None) -> list[HardwarePool]:
        """The pools that a job draws on if it runs somewhere among these nodes."""
        resources = {"cpus", "memory_mb"}
        if wants_gpus:
            types = _gpu_types(groups)
            resources |= {"gpus", f"gpus:{types.pop() if len(types) == 1 else gpu_type}"}
        return [pool for pool in self if groups and pool.resource in resources and groups <= pool.groups]

    def _add(self, place: str, groups: Groups) -> None:
        cluster = self._index.cluster
        types = sorted(_gpu_types(groups))
        resources = ["cpus", *(f"gpus:{name}" for name in types)]
        resources += ["gpus"] * (len(types) > 1) + ["memory_mb"] * cluster.settings.counts_memory
        for resource in resources:
            holders = frozenset(group for group in groups if capacity(group.hardware, resource))
            if holders and (resource, holders) not in self._pools:
                size = sum(self._size(group, resource) for group in holders)
                kind = "GPUs of any type" if resource == "gpus" else resource_name(resource)
                self._pools[resource, holders] = HardwarePool(f"{kind} {place}", resource, holders, size)

    def _size(self, group: NodeGroup, resource: str) -> float:
        size = len(group.up) * capacity(group.hardware, resource)
        if resource != "cpus":
            return size
        partitions = self._index.cluster.partitions
        return size * max(partitions[name].jobs_per_cpu for name in group.partitions & partitions.keys())


def capacity(hardware: Hardware, resource: str) -> float:
    kind, typed, gpu_type = resource.partition(":")
    if kind == "gpus":
        return hardware.gpus_of(gpu_type if typed else None)
    return hardware.cpus if kind == "cpus" else hardware.memory_mb


def _gpu_types(groups: Groups) -> set[str]:
    return {name for group in groups for name, _ in group.hardware.gpus}


def _overlaps(partitions: dict[str, Groups]) -> list[tuple[list[str], Groups]]:
    """The partitions that are linked by shared nodes, with all of their nodes."""
    families: list[tuple[list[str], Groups]] = []
    for name, groups in partitions.items():
        linked = [family for family in families if family[1] & groups]
        families = [family for family in families if family not in linked]
        names = [*(other for family in linked for other in family[0]), name]
        families.append((names, groups.union(*(family[1] for family in linked))))
    return families
