"""Byte streams that can be looked into before they are read, and the compression that they may come in."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import cramjam

from jobcast.core.errors import InputError
from jobcast.io.parsing import limits
from jobcast.runtime import zstd

_DAMAGE = (
    EOFError,
    struct.error,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zstd.ZstdError,
    cramjam.DecompressionError,
)
_MAX_BLOCK_BYTES = 32 * limits.MIB
_LZ4_STORED = 0x10
_SNAPPY_MAGIC = b"\x82SNAPPY\x00"


@contextmanager
def input_errors(name: str) -> Iterator[None]:
    """Turn the failures of files and decompressors into one line."""
    try:
        yield
    except (*_DAMAGE, OSError) as error:
        cause = getattr(error, "strerror", None) or "the compressed data is cut short or damaged"
        raise InputError(name, cause[0].lower() + cause[1:]) from error


class Stream(io.RawIOBase):
    def __init__(self, label: str, chunks: Iterator[bytes]) -> None:
        self.label = label
        self.bytes_read = 0
        self._chunks = chunks
        self._buffer = b""
        self._position = 0

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        missing = size - (len(self._buffer) - self._position)
        if missing > 0:
            parts = [self._buffer[self._position :]] if missing < size else []
            with input_errors(self.label):
                while missing > 0 and (chunk := next(self._chunks, None)) is not None:
                    parts.append(chunk)
                    missing -= len(chunk)
            self._buffer, self._position = b"".join(parts), 0
        return self._buffer[self._position : self._position + size]

    def read(self, size: int = -1) -> bytes:
        data = self.peek(size if size >= 0 else 2**62)
        self._position += len(data)
        self.bytes_read += len(data)
        return data

    def read_exactly(self, size: int) -> bytes:
        if size > _MAX_BLOCK_BYTES or len(data := self.read(size)) != size:
            raise EOFError
        return data


def chunks_of(read: Callable[[int], bytes], size: int = limits.MIB) -> Iterator[bytes]:
    return iter(partial(read, size), b"")


@dataclass
class Expansion:
    """Watches how far one input grows as it is unpacked, through all of its layers."""

    name: str
    file_bytes: int
    stream: Stream | None = None
    unpacked_bytes: int = 0

    def unpacked(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Content that grows too fast is held back, so that no time goes into reading what will be refused."""
        held = []
        for chunk in chunks:
            self.grow(len(chunk))
            held.append(chunk)
            if not self._is_too_fast():
                yield from held
                held = []
        yield from held

    def _is_too_fast(self) -> bool:
        """Zip and Parquet files are read from the disk and not through their stream, so all of them counts."""
        return self.unpacked_bytes > limits.UNPACKED_RATIO * (
            (self.stream and self.stream.bytes_read) or self.file_bytes
        )

    def grow(self, size: int) -> None:
        self.unpacked_bytes += size
        if self.unpacked_bytes > limits.UNPACKED_FREE_BYTES and self._is_too_fast():
            raise InputError(
                self.name,
                f"it unpacks to more than {limits.UNPACKED_RATIO} times its size, which is the limit "
                f"past {limits.UNPACKED_FREE_BYTES // limits.MIB} MiB",
            )


def decompressed(stream: Stream) -> Iterator[bytes] | None:
    """The content of a compressed stream, or None if it is not one."""
    start = stream.peek(8)
    return next((codec(stream) for magic, codec in _CODECS.items() if start.startswith(magic)), None)


def _java_lz4(stream: Stream) -> Iterator[bytes]:
    """The block stream of lz4-java, which Spark writes."""
    while stream.peek(1):
        _magic, method, packed_size, size, _checksum = struct.unpack("<8sBIII", stream.read_exactly(21))
        block = stream.read_exactly(packed_size)
        if size > _MAX_BLOCK_BYTES:
            raise EOFError
        yield block if method & _LZ4_STORED else bytes(cramjam.lz4.decompress_block(block, output_len=size))[:size]


def _java_snappy(stream: Stream) -> Iterator[bytes]:
    """The block stream of snappy-java, which Spark writes."""
    while start := stream.peek(8):
        if start == _SNAPPY_MAGIC:
            stream.read_exactly(16)
            continue
        block = stream.read_exactly(int.from_bytes(stream.read_exactly(4)))
        if cramjam.snappy.decompress_raw_len(block) > _MAX_BLOCK_BYTES:
            raise EOFError
        yield bytes(cramjam.snappy.decompress_raw(block))


_CODECS: dict[bytes, Callable[[Stream], Iterator[bytes]]] = {
    b"\x1f\x8b": lambda stream: chunks_of(gzip.GzipFile(fileobj=stream).read1),
    b"BZh": lambda stream: chunks_of(bz2.BZ2File(stream).read1),
    b"\xfd7zXZ\x00": lambda stream: chunks_of(lzma.LZMAFile(stream).read1),  # type: ignore[arg-type]  # noqa: SIM115
    b"\x28\xb5\x2f\xfd": lambda stream: chunks_of(zstd.ZstdFile(stream).read1),
    b"LZ4Block": _java_lz4,
    _SNAPPY_MAGIC: _java_snappy,
}
