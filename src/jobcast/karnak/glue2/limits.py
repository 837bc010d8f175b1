"""The limits of queues, from the GLUE2 description of a whole cluster (the exchange `glue2.compute`)."""

import math
from datetime import datetime

import msgspec

from jobcast.core.cluster import Partition
from jobcast.io.parsing.json_records import Record, shaped
from jobcast.io.parsing.source import Source
from jobcast.karnak.glue2.activities import epoch_s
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
    computing_share: list[_Entity]
    computing_manager: list[_Entity] = []
    execution_environment: list[_Entity] = []


def limits_of(source: Source, record: Record, arrived_at: float) -> QueueLimits:
    if (found := shaped(source, 1, record, _Description)) is None:
        raise source.error(source.report.notes().left_out[0].reason)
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
    time = min([arrived_at, *filter(None, (epoch_s(share.creation_time) for share in found.computing_share))])
    return QueueLimits(time, partitions, total_cpus)


def _positive(value: float | None) -> float | None:
    return value if value and 0 < value < 2**31 - 1 else None
