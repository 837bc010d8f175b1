"""The limits of queues, from the GLUE2 description of a whole cluster (the exchange `glue2.compute`)."""

import math
from datetime import UTC, datetime

import msgspec

from jobcast.core.cluster import Partition
from jobcast.core.errors import InputError
from jobcast.service.archive.listings import QueueLimits


class _Entity(msgspec.Struct, rename="pascal"):
    name: str | None = None
    creation_time: datetime | None = None
    product_name: str | None = None
    max_wall_time: float | None = None
    default_wall_time: float | None = None
    max_slots_per_job: float | None = None
    total_instances: float | None = None
    logical_cpus: float | None = msgspec.field(default=None, name="LogicalCPUs")


class _Description(msgspec.Struct, rename="pascal"):
    computing_share: list[_Entity] | None = None
    computing_manager: list[_Entity] = []
    execution_environment: list[_Entity] = []
    publisher_info: list[_Entity] = []


def parse_glue2_limits(body: bytes, arrived_at: float) -> QueueLimits | None:
    """None for a message of another kind."""
    try:
        found = msgspec.json.decode(body, type=_Description)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise InputError("GLUE2 message", str(error)[:200]) from None
    if found.computing_share is None:
        return None
    nodes = found.execution_environment
    total_cpus = _positive(sum((node.total_instances or 0) * (node.logical_cpus or 0) for node in nodes))
    # On Slurm the publisher gives the partition's limit in nodes as its limit in slots.
    managers = " ".join(f"{one.name} {one.product_name}" for one in found.computing_manager).lower()
    in_nodes = "slurm" in managers or not managers
    cpus_per_slot = max((node.logical_cpus or 0 for node in nodes), default=0) if in_nodes else 1
    partitions = {
        share.name: Partition(
            share.name,
            longest_s=_positive(share.max_wall_time) or math.inf,
            default_limit_s=_positive(share.default_wall_time),
            most_cpus=min(
                _positive((share.max_slots_per_job or 0) * cpus_per_slot) or math.inf, total_cpus or math.inf
            ),
        )
        for share in found.computing_share
        if share.name
    }
    return QueueLimits(min(_created_at(found.computing_share) or arrived_at, arrived_at), partitions, total_cpus)


def published_at(body: bytes) -> float | None:
    """The only time that a snapshot of an empty queue has."""
    try:
        return _created_at(msgspec.json.decode(body, type=_Description).publisher_info)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None


def _created_at(entities: list[_Entity]) -> float | None:
    times = (entity.creation_time for entity in entities if entity.creation_time)
    return min((time.replace(tzinfo=time.tzinfo or UTC).timestamp() for time in times), default=None)


def _positive(value: float | None) -> float | None:
    return value if value and 0 < value < 2**31 - 1 else None
