"""A forecaster as bytes: MessagePack under Zstandard, with arrays in NumPy's format. It is data, and runs no code."""

import io
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from jobcast.core.errors import InputError, JobcastError
from jobcast.runtime import zstd
from jobcast.waits.features import default, runs
from jobcast.waits.queries import QUERY
from jobcast.waits.queue.records import GROUP, JOB

FORMAT_VERSION = 2
"""Raise it when a feature, a bin or a class of calibration changes its meaning. A change of names shows by itself."""
_LAYOUT = zlib.crc32(repr((JOB.descr, GROUP.descr, QUERY.descr, default.NAMES, runs.NAMES)).encode())
_HEADER = f"jobcast forecaster {FORMAT_VERSION} {_LAYOUT}\n".encode()


def packed(**parts: object) -> bytes:
    return _HEADER + zstd.compress(msgspec.msgpack.encode(parts, enc_hook=_encoded), level=1)


@contextmanager
def unpacked(data: bytes) -> Iterator[Callable[[str, Any], Any]]:
    """Gives a function that decodes a part, by its name and type."""
    if not data.startswith(_HEADER):
        raise JobcastError("it is not a forecaster that this release of jobcast saved; build it again from its jobs")
    try:
        parts = msgspec.msgpack.decode(zstd.decompress(data[len(_HEADER) :]), type=dict[str, msgspec.Raw])
        yield lambda name, kind: msgspec.msgpack.decode(parts[name], type=kind, dec_hook=_decoded)
    except (zstd.ZstdError, msgspec.MsgspecError, pl.exceptions.PolarsError, KeyError, EOFError) as error:
        raise JobcastError(f"the saved forecaster is damaged: {error}") from error


def write_privately(path: str | os.PathLike[str], data: bytes) -> None:
    """An earlier file is replaced only once the new one is whole."""
    try:
        with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
            (partial := Path(folder, "partial")).touch(0o600)
            partial.write_bytes(data)
            partial.replace(path)
    except OSError as error:
        raise JobcastError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[bytes]:
    try:
        yield Path(path).read_bytes()
    except (OSError, JobcastError) as error:
        raise InputError(str(path), getattr(error, "strerror", str(error))) from error


def _encoded(value: Any) -> Any:
    file = io.BytesIO()
    if isinstance(value, pl.DataFrame):
        value.write_ipc(file)
    else:
        np.save(file, value, allow_pickle=False)
    return file.getbuffer()


def _decoded(kind: type, data: bytes) -> Any:
    return pl.read_ipc(io.BytesIO(data)) if kind is pl.DataFrame else np.load(io.BytesIO(data), allow_pickle=False)
