"""All that is said of one system at one moment. The background step writes it, and every web process reads it."""

import io
from dataclasses import dataclass
from importlib.metadata import version
from typing import Self

import msgspec
import polars as pl

from jobcast.core.cluster import Cluster
from jobcast.core.errors import JobcastError
from jobcast.core.statuses import QueueStatus, TrackRecord
from jobcast.runtime import zstd
from jobcast.waits.cluster.habits import Habits

PUBLISHED = "bulletin"
RELEASE = version("jobcast")
"""A snapshot holds the forecaster's inner state, so only the release that wrote it may read it. A collector makes new
ones when it starts."""


@dataclass(frozen=True)
class PublishedSnapshot:
    cluster: Cluster
    trained_at: float | None  # None while a long history is first learned from.
    total_cpus: float | None
    notes: tuple[str, ...]
    queues: list[QueueStatus]  # The whole system first.
    track_record: list[TrackRecord]
    forecaster: bytes  # Enough of it to forecast hypothetical jobs.
    habits: Habits
    # As `ClusterState.queue`, with the waiting jobs first and in order, and those that ended lately last. It has each
    # job's `position`, `reasons`, `from_plan`, `drop_chance`, and the quantiles of `start_s` and `finish_s` from
    # `cluster.now`.
    jobs: pl.DataFrame

    def to_bytes(self) -> bytes:
        packed = msgspec.msgpack.encode(self, enc_hook=lambda frame: frame.write_ipc(None).getvalue())
        return f"{RELEASE}\n".encode() + zstd.compress(packed)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        release, _, compressed = data.partition(b"\n")
        if (writer := release[:40].decode(errors="replace")) != RELEASE:
            raise JobcastError(f"it is from jobcast {writer}, and waits for a collector of {RELEASE} to replace it")
        try:
            packed = zstd.decompress(compressed)
            return msgspec.msgpack.decode(packed, type=cls, dec_hook=lambda _, table: pl.read_ipc(io.BytesIO(table)))
        except (zstd.ZstdError, msgspec.MsgspecError, pl.exceptions.PolarsError) as error:
            raise JobcastError(f"it is damaged: {error}") from error
