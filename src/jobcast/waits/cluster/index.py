"""A cluster's nodes in groups that are alike, so that the work does not grow with the number of nodes."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial

import polars as pl

from jobcast.core.cluster import Cluster, Hardware, Node
from jobcast.core.node_features import satisfies
from jobcast.waits.cluster.limits import rules_for


@dataclass(frozen=True, eq=False)
class NodeGroup:
    """Nodes with the same hardware, in the same partitions."""

    hardware: Hardware
    partitions: frozenset[str]
    nodes: tuple[Node, ...]
    up: tuple[Node, ...]


class ClusterIndex:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        alike: dict[tuple[Hardware, frozenset[str]], list[Node]] = defaultdict(list)
        for node in cluster.nodes:
            alike[node.hardware, node.partitions].append(node)
        self.groups = [
            NodeGroup(*key, tuple(nodes), tuple(node for node in nodes if node.up)) for key, nodes in alike.items()
        ]
        self.groups_in = lru_cache(maxsize=4096)(self._groups_in)  # Strangers may ask about any constraint.
        self.rules = cache(partial(rules_for, cluster))

    @cached_property
    def submitted(self) -> Counter[tuple[str, ...]]:
        """The pending and running jobs of each holder of a limit on them."""
        counts, partitions = Counter[tuple[str, ...]](), self.cluster.partitions
        jobs = self.cluster.queue.filter(pl.col("end").is_null(), pl.col("queue").is_in(list(partitions)))
        for queue, *owner, count in jobs.group_by("queue", "user", "account", "qos").len().iter_rows():
            quotas = self.rules(partitions[queue], *owner).quotas
            counts.update({quota.holder: count for quota in quotas if quota.resource == "submitted"})
        return counts

    def may_preempt(self, name: str) -> bool:
        """Whether its jobs may be preempted. Where tiers decide, a higher one must share its nodes."""
        partitions = self.cluster.partitions
        own, sharing = partitions[name], {other for group in self.groups_in(name) for other in group.partitions}
        top = max((partitions[other].tier or 0 for other in sharing & partitions.keys()), default=0)
        return own.preempts and (own.tier is None or own.tier < top)

    def _groups_in(self, partition: str, constraint: str | None = None) -> tuple[NodeGroup, ...]:
        return tuple(
            group
            for group in self.groups
            if partition in group.partitions
            and (not constraint or group.hardware.guessed or satisfies(group.hardware.features, constraint))
        )
