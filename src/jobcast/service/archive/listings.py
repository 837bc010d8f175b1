"""What is kept of a feed that lists jobs and knows no nodes: when it was heard, its order and its queues' limits."""

import logging
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from jobcast.core.cluster import Partition
from jobcast.store.store import Blob

HEARD, QUEUE_ORDER, QUEUE_LIMITS = "heard", "queue order", "queue limits"
Kept = TypeVar("Kept")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class QueueLimits:
    time: float
    partitions: dict[str, Partition]
    total_cpus: float | None


def unpacked(system: str, blob: Blob | None, kind: type[Kept]) -> Kept | None:
    """What cannot be read is passed over, as later messages bring it again."""
    try:
        return msgspec.msgpack.decode(blob.data, type=kind) if blob else None
    except msgspec.DecodeError as error:
        log.warning("part of what earlier messages said cannot be read", extra={"system": system, "cause": str(error)})
        return None
