"""A cluster's nodes in groups that are alike, so that the work does not grow with the number of nodes."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache, partial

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

    def _groups_in(self, partition: str, constraint: str | None = None) -> tuple[NodeGroup, ...]:
        return tuple(
            group
            for group in self.groups
            if partition in group.partitions
            and (not constraint or group.hardware.guessed or satisfies(group.hardware.features, constraint))
        )
