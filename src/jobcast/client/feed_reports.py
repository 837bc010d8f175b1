"""What a feed has to tell of a system, and its form on the wire and on disk: MessagePack inside Zstandard.

The names of the fields of `Cluster` and its parts are therefore a stored format. One may be added, with a default.
"""

import io
import math
from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from jobcast.core.cluster import QUEUE_SCHEMA, Blocker, Cluster, Dependency
from jobcast.core.columns import conform
from jobcast.core.errors import InputError
from jobcast.core.jobs import JOB_SCHEMA, JobState
from jobcast.runtime import zstd

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 128 * 1024**2
MAX_JOBS = 500_000

_LATEST_TIME = 2**33
_KINDS: dict[object, Any] = {pl.String(): str, pl.Float64(): float, pl.Boolean(): bool, pl.List(pl.String): list[str]}
_KINDS[QUEUE_SCHEMA["dependencies"]] = list[Dependency]


class ReportFormatError(InputError):
    """The report is sound, but from another release."""


@dataclass(frozen=True)
class Report:
    cluster: Cluster | None = None
    ended: pl.DataFrame | None = None
    version: int = FORMAT_VERSION


@dataclass(frozen=True)
class _Heading:
    version: int


def encode_report(report: Report) -> bytes:
    return zstd.compress(msgspec.msgpack.encode(report, enc_hook=lambda frame: frame.to_dict(as_series=False)))


def decode_report(data: bytes) -> Report:
    """Checks all that later steps rely on, as the sender is trusted only to describe its own system."""
    try:
        with zstd.ZstdFile(io.BytesIO(data)) as stream:
            unpacked = bytearray()
            while (part := stream.read(2**20)) and len(unpacked) <= MAX_UNPACKED_BYTES:
                unpacked += part
        if len(unpacked) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB")
        if (version := msgspec.msgpack.decode(unpacked, type=_Heading).version) != FORMAT_VERSION:
            raise ReportFormatError("the report", f"it has format {version}, not {FORMAT_VERSION}")
        report = msgspec.msgpack.decode(unpacked, type=Report, dec_hook=_frame)
        if report.cluster and not 0 < report.cluster.now < _LATEST_TIME:
            raise ValueError("its time is out of range")
    except (zstd.ZstdError, EOFError, msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise InputError("the report", str(error)[:200]) from None
    return Report(report.cluster, None if report.ended is None else report.ended.select(*JOB_SCHEMA))


def _frame(_: type, columns: Any) -> pl.DataFrame:
    lists = msgspec.convert(columns, dict[str, list[Any]])
    if len({len(values) for values in lists.values()}) > 1 or len(lists.get("job", ())) > MAX_JOBS:
        raise ValueError(f"its columns must be of one length, and at most {MAX_JOBS:,} long")
    series = [
        pl.Series(name, msgspec.convert(lists[name], list[_KINDS[dtype] | None]), dtype)  # type: ignore[valid-type]
        for name, dtype in QUEUE_SCHEMA.items()
        if name in lists
    ]
    jobs = conform(pl.DataFrame(series), QUEUE_SCHEMA).with_columns(pl.col("held").fill_null(False))
    sound = pl.all_horizontal(
        pl.col("job", "submit").is_not_null(),
        pl.col("job").str.len_bytes() <= 1000,
        pl.col("state").is_in([state.value for state in JobState]).fill_null(False),
        pl.col("blocker").is_in([blocker.value for blocker in Blocker]),
        pl.col("submit", "eligible", "start", "end", "estimate").is_between(0, _LATEST_TIME),
        pl.col("cpus", "nodes", "gpus", "memory_mb").is_between(0, 2**53),
        pl.col("limit_s").is_between(0, math.inf),
    )
    if not jobs.select(sound.all()).item():
        raise ValueError("a job lacks its id, state or time of submission, or has a value out of range")
    return jobs
