"""Whether a request fits a partition, what it would get there, and if it does not fit, why not."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from jobcast.core.cluster import Cluster, Hardware, Partition, Qos
from jobcast.core.durations import MINUTE_S
from jobcast.core.errors import UsageError
from jobcast.core.reasons import Amount, Reason, ReasonKind, resource_name
from jobcast.core.requests import Request
from jobcast.waits.cluster.chunks import nodes_filled, one_of, with_totals
from jobcast.waits.cluster.index import ClusterIndex, NodeGroup
from jobcast.waits.cluster.limits import Bound, Rules, association_key, lineage


@dataclass(frozen=True)
class Placement:
    """A request with the defaults of a partition, an account and a QOS filled in."""

    partition: str
    account: str | None
    qos: str | None
    limit_s: float
    cpus: float
    nodes: float
    gpus: float
    memory_mb: float | None
    via: str | None = None  # The routing queue that sends it there.
    other_parts: "tuple[Placement, ...]" = ()


@dataclass(frozen=True)
class Misfit:
    partition: str
    reason: Reason
    lasting: bool = True  # False if the job would be queued, and could start once nodes or the partition are back.


MAX_ROUTE_DEPTH = 8
ORDINARY_MEMORY_PER_CPU_MB = 2048
"""What nodes that are not listed are taken to have at least."""


class _NodeCapacity(NamedTuple):
    """What each of some nodes can give the job."""

    cpus: float
    gpus: float
    group: NodeGroup


class _NoFitError(Exception):
    """Its argument is the `Reason`."""


def check_request(cluster: Cluster, request: Request, *, public: bool = False) -> None:
    """Refuse names that the cluster does not know. The public is not told those that it does."""
    nodes = cluster.nodes if request.gpu_type else ()
    gpu_types = {name for hardware in {node.hardware for node in nodes} for name, _ in hardware.gpus if name}
    reservations = {reservation.name for reservation in cluster.reservations}
    qos = (request.qos or "").split(",") if cluster.settings.takes_qos_lists else [request.qos]
    for part in request.other_parts:
        check_request(cluster, part, public=public)
    for kind, names, known in (
        (cluster.settings.worded("partition"), request.partitions, set(cluster.partitions)),
        ("QOS", qos if request.qos and cluster.policies.qos else [], set(cluster.policies.qos)),
        ("GPU type", [request.gpu_type] if gpu_types else [], gpu_types),
        ("reservation", [request.reservation], reservations),
    ):
        for name in names:
            if name is not None and name not in known:
                hint = "" if public else f"; this cluster has {', '.join(sorted(known)) or 'none'}"
                raise UsageError(f"there is no {kind} {name!r}{hint}")


def place_everywhere(index: ClusterIndex, request: Request) -> list[Placement | Misfit]:
    partitions = index.cluster.partitions
    if request.partitions:
        return [place(index, request, partitions[name]) for name in dict.fromkeys(request.partitions)]
    # A routing queue is worth naming only where it leads to one that cannot be named.
    closed = {name for name, partition in partitions.items() if partition.by_route_only}
    doors = (one for one in partitions.values() if not one.routes or not closed.isdisjoint(one.routes))
    outcomes = [place(index, request, one) for one in doors if not (one.hidden or one.by_route_only or one.reservation)]
    unnamed = [place(index, request, one) for one in partitions.values() if one.is_default and one.routes]
    routed = {one.partition: one for one in unnamed if isinstance(one, Placement)}
    return [routed.get(one.partition, one) for one in outcomes]


def place(index: ClusterIndex, request: Request, partition: Partition, *, queued: bool = False) -> Placement | Misfit:
    """A job that is already `queued` has passed the checks that are made only at submission."""
    if request.other_parts:
        return _place_parts(index, request, partition)
    if request.qos and "," in request.qos:
        return _place_with_any_qos(index, request, partition, queued=queued)
    cluster = index.cluster
    try:
        if partition.routes:
            destination = _route(index, request, partition, queued=queued)
            limit_s = _time_limit_s(request, destination, Qos(), Rules())
            outcome = place(index, replace(request, limit_s=limit_s), destination, queued=True)
            if isinstance(outcome, Misfit):
                reason = ReasonKind.IN_PARTITION(outcome.reason, outcome.partition)
                return outcome if queued else Misfit(partition.name, reason, outcome.lasting)
            return replace(outcome, via=partition.name)
        if not queued:
            if partition.by_route_only:
                raise _NoFitError(ReasonKind.BY_ROUTE_ONLY())
            request = _admit(cluster, request, partition)
        _check_access(cluster, request, partition)
        rules = index.rules(partition, request.user, request.account, request.qos)
        qos = cluster.policies.qos.get(request.qos or "", Qos())
        if not queued:
            _check_submit_limits(index, request, rules)
        if queued and request.chunks:  # Such a scheduler holds a job to the bounds of a queue only as it enters.
            rules, qos = Rules(quotas=rules.quotas), Qos(lifts_partition_time=True)
        limit_s, request = _time_limit_s(request, partition, qos, rules), with_totals(request, partition)
        if request.chunks:
            _check_rules(_by_totals(request, partition, limit_s), request, rules)
        if not cluster.nodes:
            if not queued:
                _check_seen_hardware(request, partition)
            return _place_without_nodes(request, partition, limit_s)
        if request.chunks:
            placement = _place_chunks(index, request, partition, limit_s)
        else:
            if not queued:
                request = _as_granted(request, partition, counts_memory=cluster.settings.counts_memory)
            rooms = _rooms(index, request, partition, by_cores=not queued)
            nodes = _nodes_needed(request, rooms)
            if not qos.lifts_partition_nodes:
                _check_nodes(nodes, partition)
            cpus, gpus = _totals(request, nodes)
            memory_mb = _memory_mb(request, rooms, nodes)
            cpus = max(cpus, nodes * math.ceil((request.memory_per_node_mb or 0) / partition.most_memory_per_cpu_mb))
            placement = Placement(partition.name, request.account, request.qos, limit_s, cpus, nodes, gpus, memory_mb)
            _check_rules(placement, request, rules)
    except _NoFitError as refusal:
        return Misfit(partition.name, refusal.args[0])
    if not partition.starts_jobs:
        return Misfit(partition.name, ReasonKind.PARTITION_DOWN(), lasting=False)
    with suppress(_NoFitError):
        if request.chunks:
            fits_now = nodes_filled(index, request, partition.name, only_up=True)
        else:
            fits_now = _nodes_needed(request, rooms, only_up=True)
        if fits_now:
            return placement
    return Misfit(partition.name, ReasonKind.NODES_DOWN(), lasting=False)


def _place_with_any_qos(
    index: ClusterIndex, request: Request, partition: Partition, *, queued: bool
) -> Placement | Misfit:
    """Of those that it fits, the job is taken to run under the one with the fewest limits."""
    fitting = []
    for qos in (request.qos or "").split(","):
        if isinstance(outcome := place(index, replace(request, qos=qos), partition, queued=queued), Placement):
            fitting.append(outcome)
        elif not queued and (
            outcome.reason.kind is ReasonKind.QOS_DENIED or index.cluster.policies.qos.get(qos, Qos()).refuses_misfits
        ):
            return outcome
    return min(
        fitting, key=lambda one: len(index.rules(partition, request.user, one.account, one.qos).quotas), default=outcome
    )


def _place_parts(index: ClusterIndex, request: Request, partition: Partition) -> Placement | Misfit:
    """The first part of a heterogeneous job goes there, and each other to its own partition or the default one."""
    partitions = index.cluster.partitions
    if isinstance(first := place(index, replace(request, other_parts=()), partition), Misfit):
        return first
    parts, default = [first], next((name for name in partitions if partitions[name].is_default), partition.name)
    for part in request.other_parts:
        own = replace(part, user=request.user, groups=request.groups, partitions=part.partitions or (default,))
        outcome = min(place_everywhere(index, own), key=lambda outcome: isinstance(outcome, Misfit))
        if isinstance(outcome, Misfit):
            reason = ReasonKind.IN_PART(len(parts), outcome.reason, outcome.partition)
            return Misfit(partition.name, reason, outcome.lasting)
        parts.append(outcome)
    nodes = sum(len(group.nodes) for group in {group for part in parts for group in index.groups_in(part.partition)})
    if 0 < nodes < sum(part.nodes for part in parts):  # The parts share no node.
        return Misfit(partition.name, ReasonKind.TOO_FEW(Amount(nodes, "nodes")))
    return replace(first, other_parts=tuple(parts[1:]))


def _route(index: ClusterIndex, request: Request, partition: Partition, *, queued: bool, depth: int = 0) -> Partition:
    """Where the job ends up. Routing goes by limits and access lists alone, and not by whether nodes fit."""
    if not queued:
        _admit(index.cluster, request, partition)
        rules = replace(index.rules(partition, request.user, request.account, request.qos), quotas=[])
        limit_s = _time_limit_s(request, partition, Qos(), rules)
        _check_rules(_by_totals(with_totals(request, partition), partition, limit_s), request, rules)
    if not partition.routes:
        return partition
    refusals = []
    for name in partition.routes:
        try:
            if name not in index.cluster.partitions or depth >= MAX_ROUTE_DEPTH:
                raise _NoFitError(ReasonKind.NO_NODES())
            return _route(index, request, index.cluster.partitions[name], queued=False, depth=depth + 1)
        except _NoFitError as refusal:
            refusals.append(ReasonKind.IN_PARTITION(refusal.args[0], name))
    raise _NoFitError(ReasonKind.NO_ROUTE(reduce(ReasonKind.AND, refusals)))


def _place_chunks(index: ClusterIndex, request: Request, partition: Partition, limit_s: float) -> Placement:
    for chunk in request.chunks:
        _rooms(index, one_of(chunk), partition)
    if not (filled := nodes_filled(index, request, partition.name)):
        totals = replace(request, memory_per_cpu_mb=None)
        _nodes_needed(totals, _rooms(index, totals, partition))  # It has the plainer reasons.
        raise _NoFitError(ReasonKind.CHUNKS_DO_NOT_FIT())
    job = _by_totals(request, partition, limit_s)
    return replace(job, nodes=filled) if request.exclusive or partition.whole_nodes else job


def _by_totals(request: Request, partition: Partition, limit_s: float) -> Placement:
    """Limits count each chunk as a node."""
    cpus, gpus = _totals(request, request.nodes)
    nodes = sum(chunk.count for chunk in request.chunks) or request.nodes
    memory_mb = cpus * (request.memory_per_cpu_mb or 0) or nodes * (request.memory_per_node_mb or 0) or None
    return Placement(partition.name, request.account, request.qos, limit_s, cpus, nodes, gpus, memory_mb)


def _check_seen_hardware(request: Request, partition: Partition) -> None:
    """Where no nodes are listed, only the jobs that ran show that there are such GPUs, or so much memory."""
    seen, (cpus, gpus) = partition.most_ever_run or {}, _totals(request, request.nodes)
    if gpus > seen.get(resource := _gpu_resource(request.gpu_type), 0):
        raise _NoFitError(ReasonKind.UNKNOWN_HARDWARE(Amount(gpus, resource)))
    node_gpus = max(request.gpus_per_node, gpus / (request.most_nodes or math.inf))
    node_mb = request.memory_per_node_mb or (request.memory_per_gpu_mb or 0) * (node_gpus or min(gpus, 1))
    ordinary_mb = ORDINARY_MEMORY_PER_CPU_MB * (cpus / request.nodes if node_mb else request.cpus_per_task)
    node_mb = node_mb or (request.memory_per_cpu_mb or 0) * request.cpus_per_task
    for amount, resource, assumed in ((node_gpus, "gpus", 0), (node_mb, "memory_mb", ordinary_mb)):
        if amount > max(seen.get(f"node_{resource}", 0), assumed):
            raise _NoFitError(ReasonKind.UNKNOWN_HARDWARE(ReasonKind.ON_A_NODE(Amount(amount, resource))))


def _place_without_nodes(request: Request, partition: Partition, limit_s: float) -> Placement:
    """Feeds such as GLUE2 give a queue's limits, but not its hardware."""
    cpus, gpus = _totals(request, request.nodes)
    if cpus > partition.most_cpus:
        raise _NoFitError(ReasonKind.TOO_LARGE("the partition", Amount(partition.most_cpus, "cpus")))
    if (most := partition.most_ever_run) is not None:
        if not most:
            raise _NoFitError(ReasonKind.NEVER_RAN())
        for name, amount in {"cpus": cpus, "nodes": request.nodes, "seconds": request.limit_s}.items():
            if (amount or 0) > most.get(name, math.inf):
                raise _NoFitError(ReasonKind.BEYOND_HISTORY(Amount(most[name], name)))
    return Placement(partition.name, request.account, request.qos, limit_s, cpus, request.nodes, gpus, None)


def _admit(cluster: Cluster, request: Request, partition: Partition) -> Request:
    """Apply the checks of a submission, and fill in the default account and QOS."""
    if not partition.takes_jobs:
        raise _NoFitError(ReasonKind.PARTITION_CLOSED())
    if partition.needs_reservation and not request.reservation:
        raise _NoFitError(ReasonKind.NEEDS_RESERVATION())
    if request.groups is not None and request.user != "root" and not partition.groups.admits(*request.groups):
        raise _NoFitError(ReasonKind.OTHER_GROUPS())
    if request.user and not partition.users.admits(request.user):
        raise _NoFitError(ReasonKind.OTHER_USERS())
    policies, enforced = cluster.policies, cluster.settings.enforced
    if request.last_task_index > cluster.settings.max_task_index:
        raise _NoFitError(ReasonKind.TASK_INDEX(cluster.settings.max_task_index))
    account = request.account or policies.default_accounts.get(request.user or "")
    if not (account and request.user and request.user in policies.default_accounts):
        # Users can always see their own accounts, but a service may not.
        is_seen = policies.default_accounts and "users" not in cluster.settings.private
        if request.user and "associations" in enforced and (is_seen if request.groups is None else policies.qos):
            raise _NoFitError(ReasonKind.NO_ACCOUNT())
        return replace(request, qos=request.qos or ("normal" if "normal" in policies.qos else None))
    key = association_key(policies, account, request.user, partition.name)
    if key is None:
        if "associations" in enforced:
            raise _NoFitError(ReasonKind.NO_ASSOCIATION())
        return replace(request, account=account)
    member = policies.associations[key]
    only_qos = next(iter(member.qos)) if len(member.qos) == 1 else "normal"
    qos = request.qos or member.default_qos or only_qos
    if "qos" in enforced and member.qos and qos not in member.qos:
        raise _NoFitError(ReasonKind.QOS_DENIED(qos))
    return replace(request, account=account, qos=qos)


def _check_submit_limits(index: ClusterIndex, request: Request, rules: Rules) -> None:
    for quota in rules.quotas:
        if (
            quota.resource == "submitted"
            and (jobs := index.submitted[quota.holder] + request.array_tasks) > quota.amount
        ):
            raise _NoFitError(ReasonKind.QUEUE_FULL(quota.setter, quota.scope, quota.amount, jobs))


def _check_access(cluster: Cluster, request: Request, partition: Partition) -> None:
    if request.account and not partition.accounts.admits(*dict(lineage(cluster.policies, request.account))):
        raise _NoFitError(ReasonKind.OTHER_ACCOUNTS())
    if request.qos and not partition.job_qos.admits(request.qos):
        allowed = ", ".join(sorted(partition.job_qos.allowed or ()))
        raise _NoFitError(ReasonKind.ONLY_QOS(request.qos, allowed) if allowed else ReasonKind.OTHER_QOS(request.qos))


def _time_limit_s(request: Request, partition: Partition, qos: Qos, rules: Rules) -> float:
    bounds = [] if qos.lifts_partition_time else [Bound(partition.longest_s, "the partition")]
    longest_s, setter = min([*bounds, rules.longest_s or Bound(math.inf, "")], key=lambda bound: bound.amount)
    if request.limit_s is None:
        # Under a QOS, the default is not cut to fit: it is the partition's, or else the most that the rules allow.
        given_s = partition.default_limit_s or (rules.longest_s.amount if rules.longest_s else longest_s)
        if request.qos and given_s > longest_s:
            raise _NoFitError(
                ReasonKind.DEFAULT_TOO_LONG(Amount(given_s, "seconds"), setter, Amount(longest_s, "seconds"))
            )
        return min(given_s, longest_s)
    if request.limit_s > longest_s:
        raise _NoFitError(ReasonKind.TOO_LONG(setter, Amount(longest_s, "seconds")))
    return request.limit_s


def _as_granted(request: Request, partition: Partition, *, counts_memory: bool) -> Request:
    """With the partition's default CPUs and memory, and more CPUs where each may have only so much memory."""
    gpus = max(request.gpus, request.nodes * request.gpus_per_node)
    takes_default_cpus = (request.cpus, request.cpus_per_task) == (None, 1)
    if (per_cpu_mb := request.memory_per_cpu_mb or 0) > partition.most_memory_per_cpu_mb:
        times = math.ceil(per_cpu_mb / partition.most_memory_per_cpu_mb)
        cpus, per_task = (request.cpus or 0) * times, request.cpus_per_task * times
        request = replace(request, cpus=cpus or None, cpus_per_task=per_task, memory_per_cpu_mb=per_cpu_mb // times)
    if gpus and partition.default_cpus_per_gpu and takes_default_cpus:
        cpus = max(gpus * partition.default_cpus_per_gpu, _totals(request, request.nodes)[0])
        request = replace(request, cpus=cpus, tasks_per_node=None)
    asked_mb = request.memory_per_node_mb, request.memory_per_cpu_mb, request.memory_per_gpu_mb
    if not counts_memory or asked_mb != (None, None, None):
        return request
    if gpus and partition.default_memory_per_gpu_mb:
        return replace(request, memory_per_gpu_mb=partition.default_memory_per_gpu_mb)
    if partition.default_memory_per_cpu_mb:
        return replace(request, memory_per_cpu_mb=partition.default_memory_per_cpu_mb)
    return replace(request, memory_per_node_mb=partition.default_memory_per_node_mb or 0)


def _rooms(
    index: ClusterIndex, request: Request, partition: Partition, *, by_cores: bool = False
) -> list[_NodeCapacity]:
    """With `by_cores`, memory per CPU counts for every thread of the cores that the job gets."""
    groups: Sequence[NodeGroup] = index.groups_in(partition.name, request.constraint)
    if not groups:
        constrained = request.constraint and index.groups_in(partition.name)
        raise _NoFitError(ReasonKind.NO_MATCH(request.constraint or "") if constrained else ReasonKind.NO_NODES())

    def usable_mb(hardware: Hardware) -> float:
        most_mb = hardware.cpus * partition.most_memory_per_cpu_mb if request.memory_per_node_mb else math.inf
        return min(hardware.memory_mb, partition.most_memory_per_node_mb, most_mb)

    def usable_cpus(hardware: Hardware) -> float:
        return min(hardware.cpus, partition.most_cpus_per_node) // (
            hardware.cpus_per_core if request.whole_cores else 1
        )

    def usable_shards(hardware: Hardware) -> float:
        gpus = 1 if index.cluster.settings.spreads_shards else hardware.gpus_of(None) or 1
        return math.inf if hardware.guessed else math.ceil(hardware.shards / gpus)

    least_gpus = request.gpus_per_node or min(request.gpus, 1)
    least_cpus = request.cpus_per_task * (request.tasks_per_node or 1 if request.cpus is None else 1)
    least_memory_mb = (
        request.memory_per_node_mb
        or (request.memory_per_cpu_mb or 0) * least_cpus
        or (request.memory_per_gpu_mb or 0) * least_gpus
    )
    for resource, least, capacity in (
        (_gpu_resource(request.gpu_type), least_gpus, lambda hardware: hardware.gpus_of(request.gpu_type)),
        ("shards", request.shards_per_node, usable_shards),
        ("cpus", least_cpus, usable_cpus),
        ("memory_mb", least_memory_mb, usable_mb),
    ):
        most = max(capacity(group.hardware) for group in groups)
        if most < least:
            is_guess = any(group.hardware.guessed for group in groups)
            lacks = ReasonKind.NO_KNOWN_RESOURCE if is_guess else ReasonKind.NO_RESOURCE
            raise _NoFitError(
                ReasonKind.SMALL_NODES(Amount(most, resource)) if most else lacks(resource_name(resource))
            )
        groups = [group for group in groups if capacity(group.hardware) >= least]

    rooms = []
    for group in groups:
        cpus, gpus = usable_cpus(group.hardware), group.hardware.gpus_of(request.gpu_type)
        if request.memory_per_cpu_mb:
            step = group.hardware.cpus_per_core if by_cores and not request.whole_cores else 1
            cpus = min(cpus, usable_mb(group.hardware) // (step * request.memory_per_cpu_mb) * step)
        if request.memory_per_gpu_mb:
            gpus = min(gpus, usable_mb(group.hardware) // request.memory_per_gpu_mb)
        tasks = min(cpus // request.cpus_per_task, request.tasks_per_node or math.inf)
        rooms.append(_NodeCapacity(tasks * request.cpus_per_task, gpus, group))
    return [room for room in rooms if room.cpus]


def _nodes_needed(request: Request, rooms: list[_NodeCapacity], *, only_up: bool = False) -> float:
    counts = [len(room.group.up if only_up else room.group.nodes) for room in rooms]
    if sum(counts) < request.nodes:
        raise _NoFitError(ReasonKind.TOO_FEW(Amount(sum(counts), "nodes")))
    needed = request.nodes
    for resource, wanted, sizes in (
        ("cpus", request.cpus or 0, [room.cpus for room in rooms]),
        (_gpu_resource(request.gpu_type), request.gpus, [room.gpus for room in rooms]),
    ):
        nodes, found = _take_largest(zip(sizes, counts, strict=True), wanted, request.most_nodes or math.inf)
        if found < wanted:
            too_few = ReasonKind.TOO_FEW_ON_NODES if nodes == request.most_nodes else ReasonKind.TOO_FEW
            raise _NoFitError(too_few(Amount(found, resource), Amount(nodes, "nodes")))
        needed = max(needed, nodes)
    return needed


def _take_largest(nodes: Iterable[tuple[float, int]], wanted: float, most_nodes: float) -> tuple[float, float]:
    """Take the largest nodes until there is enough. Gives how many they are, and how much they hold."""
    taken = found = 0.0
    for size, count in sorted(nodes, reverse=True):
        if size and found < wanted:
            more = min(count, math.ceil((wanted - found) / size), most_nodes - taken)
            taken, found = taken + more, found + more * size
    return taken, found


def _check_nodes(nodes: float, partition: Partition) -> None:
    if nodes > partition.most_nodes:
        raise _NoFitError(ReasonKind.TOO_LARGE("the partition", Amount(partition.most_nodes, "nodes")))
    if nodes < partition.least_nodes:
        raise _NoFitError(ReasonKind.TOO_SMALL("the partition", Amount(partition.least_nodes, "nodes")))


def _totals(request: Request, nodes: float) -> tuple[float, float]:
    cpus = max(request.cpus or nodes * request.cpus_per_task * (request.tasks_per_node or 1), nodes)
    return cpus, max(request.gpus, nodes * request.gpus_per_node)


def _memory_mb(request: Request, rooms: list[_NodeCapacity], nodes: float) -> float | None:
    if request.memory_per_node_mb is not None:
        return nodes * (request.memory_per_node_mb or min(room.group.hardware.memory_mb for room in rooms))
    cpus, gpus = _totals(request, nodes)
    return cpus * (request.memory_per_cpu_mb or 0) or gpus * (request.memory_per_gpu_mb or 0) or None


def _check_rules(placement: Placement, request: Request, rules: Rules) -> None:
    asked = {"jobs": 1, "cpus": placement.cpus, "nodes": placement.nodes, "memory_mb": placement.memory_mb or 0}
    asked |= dict.fromkeys(("gpus", _gpu_resource(request.gpu_type)), placement.gpus)
    asked |= {"seconds": placement.limit_s, "array_tasks": request.array_tasks}
    for resource, (amount, setter) in rules.per_job.items():
        if asked.get(resource, 0) > amount:
            raise _NoFitError(ReasonKind.TOO_LARGE(setter, Amount(amount, resource)))
    for resource, (amount, setter) in rules.least_per_job.items():
        if asked.get(resource, 0) < amount:
            if resource == "seconds" and amount % MINUTE_S == 1:  # Sites write 03:00:01 for "over 3 hours".
                raise _NoFitError(ReasonKind.TOO_SHORT(setter, Amount(amount - 1, resource)))
            raise _NoFitError(ReasonKind.TOO_SMALL(setter, Amount(amount, resource)))
    for quota in rules.quotas:
        if asked.get(quota.resource, 0) > quota.amount:
            raise _NoFitError(ReasonKind.OVER_QUOTA(quota.setter, quota.scope, Amount(quota.amount, quota.resource)))


def _gpu_resource(gpu_type: str | None) -> str:
    return f"gpus:{gpu_type}" if gpu_type else "gpus"
