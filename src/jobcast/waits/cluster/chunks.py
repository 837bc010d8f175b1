"""Requests that come in chunks, each of which must lie on one node."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from jobcast.core.cluster import Partition
from jobcast.core.requests import Chunk, Request
from jobcast.waits.cluster.index import ClusterIndex


def with_totals(request: Request, partition: Partition) -> Request:
    """The partition's defaults go into each chunk, and the sums over the chunks into the request."""
    if not request.chunks:
        return request
    chunks = tuple(
        replace(
            one,
            cpus=partition.default_cpus_per_chunk if one.cpus is None else one.cpus,
            memory_mb=one.memory_mb or partition.default_memory_per_node_mb,
        )
        for one in request.chunks
    )
    cpus, memory_mb, gpus = (sum(one.count * _sizes(one)[part] for one in chunks) for part in range(3))
    return replace(
        request,
        chunks=chunks,
        cpus=max(cpus, 1),
        nodes=sum(one.count for one in chunks) if request.arrangement == "scatter" else 1,
        most_nodes=1 if request.arrangement == "pack" else None,
        gpus=gpus,
        memory_per_cpu_mb=memory_mb / max(cpus, 1),
    )


def one_of(chunk: Chunk) -> Request:
    return Request(
        cpus_per_task=chunk.cpus or 1,
        memory_per_node_mb=chunk.memory_mb,
        gpus_per_node=chunk.gpus,
        constraint=chunk.constraint,
    )


def nodes_filled(index: ClusterIndex, request: Request, partition: str, *, only_up: bool = False) -> float | None:
    """How many idle nodes the chunks take by first fit, largest first or else as written. None if they do not fit."""
    chunks = request.chunks
    if request.arrangement == "pack":
        cpus, memory_mb, gpus = (sum(one.count * _sizes(one)[part] for one in chunks) for part in range(3))
        constraint = "&".join(f"({one.constraint})" for one in chunks if one.constraint)
        chunks = (Chunk(1, cpus, memory_mb, gpus, constraint or None),)
    largest_first = sorted(chunks, key=lambda one: (one.gpus, bool(one.constraint), _sizes(one)), reverse=True)
    fills = (
        _first_fit(index, order, partition, scatter=request.arrangement == "scatter", only_up=only_up)
        for order in (largest_first, chunks)
    )
    return next(filter(None, fills), None)


def _first_fit(index: ClusterIndex, chunks: Sequence[Chunk], partition: str, *, scatter: bool, only_up: bool) -> float:
    """Nodes with the same room left are counted together, so the work does not grow with their number."""
    idle = {
        (group, (group.hardware.cpus, group.hardware.memory_mb, group.hardware.gpus_of(None))): len(
            group.up if only_up else group.nodes
        )
        for group in index.groups_in(partition)
    }
    rooms, filled = Counter(idle), 0
    for chunk in chunks:
        left, sizes, groups = int(chunk.count), _sizes(chunk), index.groups_in(partition, chunk.constraint)
        for group, room in sorted(rooms, key=lambda key: key[1][::-1]):
            each = int(min([1 if scatter else left, *(has // n for has, n in zip(room, sizes, strict=True) if n)]))
            while left and each and group in groups and rooms[group, room]:
                each = min(each, left)
                nodes = min(rooms[group, room], left // each)
                rooms[group, room] -= nodes
                left, filled = left - nodes * each, filled + nodes * ((group, room) in idle)
                if not scatter:
                    cpus, memory_mb, gpus = (has - each * n for has, n in zip(room, sizes, strict=True))
                    rooms[group, (cpus, memory_mb, gpus)] += nodes
        if left:
            return 0
    return filled


def _sizes(chunk: Chunk) -> tuple[float, float, float]:
    return chunk.cpus or 0, chunk.memory_mb or 0, chunk.gpus
