"""A PBS site's nodes, queues, limits and reservations, from the attributes that its commands list."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from jobcast.backends.pbs import fields
from jobcast.backends.pbs.qstat import QstatReply, written_time
from jobcast.core.cluster import Access, Hardware, Limits, Node, Partition, Reservation
from jobcast.core.node_features import OTHER_KEYS

Attributes = Mapping[str, Any]

MAX_FEATURE_VALUES = 20
"""A resource with more, such as a rack's name, would split the nodes into too many groups. It is not checked."""

_RESOURCES = {"ncpus": "cpus", "nodect": "nodes", "mem": "memory_mb", "ngpus": "gpus", "walltime": "seconds"}
_PARSERS: dict[str, Callable[[Any], float]] = {"mem": fields.parse_size_mb, "walltime": fields.parse_walltime_s}
_OLDER_LIMITS = {
    "max_running": ("o:PBS_ALL", "jobs"),
    "max_queuable": ("o:PBS_ALL", "submitted"),
    "max_user_run": ("u:PBS_GENERIC", "jobs"),
}
_NOT_UP = re.compile("offline|down|unknown|stale|unresolvable|maintenance", re.IGNORECASE)


def is_set(attributes: Attributes, name: str) -> bool:
    return str(attributes.get(name)).lower() == "true"


def amounts_of(resources: Attributes) -> dict[str, float]:
    """A vnode may point to another's resource, as in `@n1`, which is counted there."""
    return {
        _RESOURCES[name]: float(_PARSERS[name](value) if name in _PARSERS else fields.parse_count(value))
        for name, value in resources.items()
        if name in _RESOURCES and not str(value).startswith("@")
    }


def parse_limits(holder: Attributes) -> Limits:
    """Of a queue or the server. Those on groups and projects are left out."""
    scopes: dict[str, dict[str, float]] = defaultdict(dict)
    scopes["o:PBS_ALL"] = amounts_of(holder.get("resources_available", {}))
    scopes["u:PBS_GENERIC"] = amounts_of(holder.get("max_user_res", {}))
    for name, (scope, resource) in _OLDER_LIMITS.items():
        scopes[scope] |= {resource: float(holder[name])} if name in holder else {}
    counts = {"jobs": holder.get("max_run", ""), "submitted": holder.get("max_queued", "")}
    for name, text in (counts | holder.get("max_run_res", {})).items():
        for scope, value in re.findall(r"\[\s*([uo]:[^=\s]+)\s*=\s*([^\]\s]+)", text.replace('"', "")):
            scopes[scope] |= {name: float(value)} if name in counts else amounts_of({name: value})
    at_once = {scope: {k: n for k, n in amounts.items() if k != "seconds"} for scope, amounts in scopes.items()}
    most = amounts_of(holder.get("resources_max", {}))
    return Limits(
        longest_s=most.pop("seconds", None),
        per_job=most | ({"array_tasks": float(holder["max_array_size"])} if "max_array_size" in holder else {}),
        least_per_job=amounts_of(holder.get("resources_min", {})),
        in_all=at_once.pop("o:PBS_ALL"),
        per_user=at_once.pop("u:PBS_GENERIC"),
        of_users={scope.removeprefix("u:"): amounts for scope, amounts in at_once.items()},
    )


def _access(queue: Attributes, kind: str) -> Access:
    """A lone `+` admits all who are not named. The hosts in `ada@login1` are not checked."""
    if not is_set(queue, f"acl_{kind}_enable"):
        return Access()
    entries = {entry.strip().partition("@")[0] for entry in str(queue.get(f"acl_{kind}s", "")).split(",")}
    denied = frozenset(entry[1:] for entry in entries if entry.startswith("-"))
    allowed = frozenset(entry.lstrip("+") for entry in entries if not entry.startswith("-")) - denied
    return Access(None if entries & {"+", "*"} else allowed, denied)


def parse_site(
    server: Attributes,
    queues: Mapping[str, Attributes],
    vnodes: Mapping[str, Attributes],
    reservations: Mapping[str, Reservation],
    listing: QstatReply,
) -> tuple[dict[str, Partition], dict[str, Node]]:
    """The queues, and the host of each vnode."""
    chosen: dict[str, set[str]] = defaultdict(set)
    for queue, select in {(job.queue, str(job.Resource_List.get("select"))) for job in listing.jobs.values()}:
        chosen[queue].update(re.findall(r"(\w+)=", select))
    partitions, reached = {}, {}
    for name, queue in queues.items():
        if reservation := reservations.get(name):
            reached[name] = {key for key, vnode in vnodes.items() if _host_of(key, vnode) in reservation.hosts}
        elif not _is_route(queue):
            reached[name] = _vnodes_reached(name, queue, vnodes, chosen[name])
        partitions[name] = _partition(name, queue, server, [vnodes[key] for key in reached.get(name, ())], reservation)
    return partitions, _hosts(vnodes, reached)


def _is_route(queue: Attributes) -> bool:
    return str(queue.get("queue_type")).lower().startswith("r")


def _partition(
    name: str, queue: Attributes, server: Attributes, vnodes: list[Attributes], reservation: Reservation | None
) -> Partition:
    """`vnodes` are those that it reaches."""
    limits = parse_limits(queue)
    job, chunk = (
        amounts_of(server.get(key, {}) | queue.get(key, {})) for key in ("resources_default", "default_chunk")
    )
    # A minimum binds only a resource that the job has, by its own request or by default.
    unset = {"gpus", "memory_mb"} - job.keys() - chunk.keys()
    least = {resource: amount for resource, amount in limits.least_per_job.items() if resource not in unset}
    destinations = str(queue.get("route_destinations", "")).split(",") if _is_route(queue) else []
    # A reservation's queue has a name of this form, and may be listed before the reservation is confirmed.
    is_reservation = bool(reservation) or bool(re.fullmatch(r"[RSM]\d+", name) and is_set(queue, "acl_user_enable"))
    return Partition(
        name,
        is_default=name == server.get("default_queue"),
        hidden=is_reservation and not reservation,
        takes_jobs=is_set(queue, "enabled"),
        starts_jobs=is_set(server, "scheduling") and (is_reservation or is_set(queue, "started")),
        whole_nodes=bool(vnodes) and all(re.match("(default|force)_excl", one.get("sharing", "")) for one in vnodes),
        longest_s=reservation.end - reservation.start if reservation else limits.longest_s or math.inf,
        default_limit_s=job.get("seconds"),
        default_cpus_per_chunk=chunk.get("cpus", 1),
        default_memory_per_node_mb=chunk.get("memory_mb"),
        users=_access(queue, "user"),
        groups=_access(queue, "group"),
        limits=replace(limits, least_per_job=least),
        routes=tuple(each.strip().removesuffix(f"@{server.get('server_host')}") for each in destinations),
        by_route_only=is_set(queue, "from_route_only"),
        reservation=name if reservation else None,
    )


def _vnodes_reached(name: str, queue: Attributes, vnodes: Mapping[str, Attributes], chosen: set[str]) -> set[str]:
    """A queue has the vnodes that name it, or else those that name none. Its default chunk may narrow them.

    `chosen` are the resources that its jobs choose for themselves, for which the default is no bound.
    """
    own = [key for key, vnode in vnodes.items() if vnode.get("queue") == name]
    reached = own or [key for key, vnode in vnodes.items() if "queue" not in vnode]
    reached = [key for key in reached if _scheduler_partition(vnodes[key]) == _scheduler_partition(queue)]
    for resource, value in queue.get("default_chunk", {}).items():
        values = {key: vnode.get("resources_available", {}).get(resource) for key, vnode in vnodes.items()}
        if resource not in chosen and any(values.values()) and (wanted := set(fields.features_of({resource: value}))):
            fitting = {one for one in {*values.values()} if wanted & {*fields.features_of({resource: one or "false"})}}
            reached = [key for key in reached if values[key] in fitting]
    return set(reached)


def _scheduler_partition(attributes: Attributes) -> Any:
    return attributes.get("partition", "pbs-default")


def _host_of(name: str, vnode: Attributes) -> str:
    return str(vnode.get("resources_available", {}).get("host", name))


def _hosts(vnodes: Mapping[str, Attributes], queues: Mapping[str, Collection[str]]) -> dict[str, Node]:
    """The host of each vnode, since a chunk may spread over the vnodes of one. `queues` has the vnodes of each."""
    features = {name: fields.features_of(vnode.get("resources_available", {})) for name, vnode in vnodes.items()}
    values: dict[str, set[str]] = defaultdict(set)
    for key, _, value in (feature.partition("=") for each in features.values() for feature in each):
        values[key].add(value)
    checked = {key for key in values if len(values[key]) <= MAX_FEATURE_VALUES}
    members: dict[str, list[str]] = defaultdict(list)
    for name, vnode in vnodes.items():
        members[_host_of(name, vnode)].append(name)
    hosts: dict[str, Node] = {}
    for host, names in members.items():
        size, busy = (
            sum((Counter(amounts_of(vnodes[name].get(key, {}))) for name in names), Counter[str]())
            for key in ("resources_available", "resources_assigned")
        )
        own = {feature for name in names for feature in features[name] if feature.partition("=")[0] in checked}
        own |= {f"{key}=false" for key in checked if "true" in values[key] and f"{key}=true" not in own}
        states = " ".join(str(vnodes[name].get("state")) for name in names)
        # Nodes of one kind differ by some kilobytes, which would put each in a group of its own.
        memory_mb = math.ceil(size["memory_mb"] / 1024) * 1024
        gpus = (("", size["gpus"]),) if size["gpus"] else ()
        node = Node(
            host,
            Hardware(size["cpus"], memory_mb, gpus, frozenset({OTHER_KEYS, *own, *(f"{key}=" for key in checked)})),
            frozenset(queue for queue, reached in queues.items() if any(name in reached for name in names)),
            up=not _NOT_UP.search(states),
            busy_cpus=size["cpus"] if "exclusive" in states else busy["cpus"],
            busy_memory_mb=busy["memory_mb"],
            busy_gpus=busy["gpus"],
        )
        hosts |= dict.fromkeys(names, node)
    return hosts


def parse_reservations(text: str, vnodes: Mapping[str, Attributes], offset_s: float) -> dict[str, Reservation]:
    """Those that are confirmed, by their queues. Of a standing reservation, PBS tells only the next occurrence."""
    found = {}
    for block in text.replace("\n\t", "").split("Resv ID: ")[1:]:
        stated = dict(re.findall(r"^([\w.]+) = (.*)$", block, re.MULTILINE))
        if stated.keys() >= {"resv_nodes", "reserve_start", "reserve_end"}:
            name = stated.get("queue") or block.partition(".")[0]
            start, end = (written_time(stated[key]) - offset_s for key in ("reserve_start", "reserve_end"))
            hosts = frozenset(_host_of(each, vnodes.get(each, {})) for each in fields.vnodes_of(stated["resv_nodes"]))
            is_whole = "excl" in stated.get("Resource_List.place", "")
            cpus = None if is_whole else float(stated.get("Resource_List.ncpus", 0)) or None
            found[name] = Reservation(name, start, end, hosts, cpus)
    return found
