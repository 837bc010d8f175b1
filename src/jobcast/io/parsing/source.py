"""One unpacked input, as text in UTF-8 with plain line ends, whatever it came in."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobcast.core.errors import InputError
from jobcast.core.reading import ReadOptions
from jobcast.io.parsing import limits
from jobcast.io.parsing.pastes import without_shell_lines
from jobcast.io.parsing.read_report import LINE, ReadReport
from jobcast.io.parsing.streams import Stream, chunks_of

TEXT_PIECE_BYTES = 64 * 1024
_HEAD_BYTES = 256 * 1024
_HEAD_LINES = 200
_CACHE_BYTES = 256 * 1024
_NEWLINE = ord("\n")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class Block:
    """Whole lines, each with its line end."""

    first_line: int
    data: bytes
    line_ends: NDArray[np.intp]

    @classmethod
    def of(cls, first_line: int, data: bytes) -> "Block":
        codes = np.frombuffer(data, np.uint8)
        starts = range(0, len(codes) + 1, _CACHE_BYTES)
        ends = [np.flatnonzero(codes[start : start + _CACHE_BYTES] == _NEWLINE) + start for start in starts]
        return cls(first_line, data, np.concatenate(ends))

    def __len__(self) -> int:
        return len(self.line_ends)

    def line(self, index: int) -> str:
        return self.data[self._start(index) : self.line_ends[index]].decode()

    def counts(self, character: str) -> NDArray[np.integer]:
        """How often a one-byte character is in each line. Small pieces stay in the processor's cache."""
        codes, counts = np.frombuffer(self.data, np.uint8), []
        step = max(1, len(self) * _CACHE_BYTES // len(codes))
        for first in range(0, len(self), step):
            start, ends = self._start(first), self.line_ends[first : first + step]
            hits = (codes[start : ends[-1] + 1] == ord(character)).view(np.uint8)
            starts = np.concatenate([[0], ends[:-1] + 1 - start])
            # Sums that wrap around at 256 are many times quicker, and the exact total shows when one has.
            sums = np.add.reduceat(hits, starts, dtype=np.uint8)
            is_exact = sums.sum() == np.count_nonzero(hits)
            counts.append(sums if is_exact else np.add.reduceat(hits, starts, dtype=np.int32))
        return np.concatenate(counts)

    def after(self, lines: int) -> "Block":
        start = self._start(lines)
        return Block(self.first_line + lines, self.data[start:], self.line_ends[lines:] - start)

    def numbers(self) -> pl.Series:
        return pl.int_range(self.first_line, self.first_line + len(self), eager=True).alias(LINE)

    def texts(self) -> pl.Series:
        # The blank line keeps Polars from unpacking text that begins like compressed data, such as `x^`.
        return pl.read_lines(b"\n" + self.data, name="text").to_series().slice(1)

    def _start(self, index: int) -> int:
        return int(self.line_ends[index - 1]) + 1 if index else 0


class Source:
    """`head` can be looked at freely. The content can be gone through once, in one of the three ways."""

    def __init__(
        self,
        stream: Stream,
        options: ReadOptions,
        report: ReadReport,
        *,
        parquet: Path | None = None,
        alone: bool = True,
    ) -> None:
        self.name = stream.label
        self.options = options
        self.report = report
        self.parquet = parquet
        self.alone = alone
        """Whether it is the only file of this reading."""
        self.was_named = True
        """Whether the user named it, as opposed to a folder or archive that holds it."""
        self.has_apostrophes = False
        """Whether the lines read so far have any. They may guard text against a spreadsheet."""
        self._stream = Stream(self.name, without_shell_lines(chunks_of(_as_utf8(stream).read), report))
        report.begin(self.name, alone=alone, has_lines=parquet is None)

    @classmethod
    def of(cls, content: str | bytes, name: str, options: ReadOptions) -> "Source":
        """Text that is already in memory, such as the output of a command."""
        data = content.encode(errors="replace") if isinstance(content, str) else content
        return cls(Stream(name, iter([data])), options, ReadReport(strict=options.strict))

    def error(self, cause: str, line: int | None = None) -> InputError:
        return InputError(self.name, cause, line)

    @cached_property
    def head(self) -> str:
        data = b"" if self.parquet else self._stream.peek(_HEAD_BYTES)
        return _plain_line_ends(data, old_mac=b"\n" not in data).decode(errors="replace")

    @cached_property
    def head_lines(self) -> list[str]:
        return self.head.split("\n", _HEAD_LINES)[:_HEAD_LINES]

    def blocks(self, max_line_bytes: int = limits.LINE_BYTES) -> Iterator[Block]:
        start = self._stream.peek(_HEAD_BYTES)
        line_end = b"\r" if b"\r" in start and b"\n" not in start else b"\n"
        first_line = 1
        for data in self._whole_lines(line_end, max_line_bytes):
            if data is None:
                raise self.error(f"the line is longer than the limit of {max_line_bytes // limits.MIB} MiB", first_line)
            data = self._valid(_plain_line_ends(data, old_mac=line_end == b"\r"))
            self.has_apostrophes |= b"'" in data
            for block in _short_blocks(Block.of(first_line, data)):
                first_line += len(block)
                yield block

    def _whole_lines(self, line_end: bytes, max_line_bytes: int) -> Iterator[bytes | None]:
        """Gather batches that end with a line. None stands for a line that is too long."""
        ready: list[bytes | memoryview] = []
        unfinished: list[bytes] = []
        for chunk in chunks_of(self._stream.read):
            cut = chunk.rfind(line_end) + 1
            if sum(map(len, unfinished)) + (chunk.find(line_end) if cut else len(chunk)) > max_line_bytes:
                yield from (b"".join(ready), None)
            if cut:
                ready += [*unfinished, memoryview(chunk)[:cut]]
                unfinished = []
            unfinished.append(chunk[cut:])
            if sum(map(len, ready)) >= limits.BATCH_BYTES:
                yield b"".join(ready)
                ready = []
        last = b"".join(unfinished).rstrip(b"\r\x1a")
        yield b"".join([*ready, last, line_end if last else b""])

    def lines(self, comment: str | None = None) -> Iterator[pl.DataFrame]:
        """Batches with the column `text`, without blank lines and those that begin with `comment`."""
        text = pl.col("text")
        for block in self.blocks():
            lines = pl.DataFrame([block.numbers(), block.texts()]).with_columns(text.str.strip_chars())
            lines = lines.filter((text != "") & ~text.str.starts_with(comment) if comment else text != "")
            if lines.height:
                yield lines

    def texts(self) -> Iterator[str]:
        """Pieces of any length, for content that need not have lines."""
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        for chunk in chunks_of(self._stream.read, TEXT_PIECE_BYTES):
            yield self._mended(decoder.decode(chunk))

    def _valid(self, data: bytes) -> bytes:
        if data.isascii():
            return data
        # Files that were joined end to end keep their byte-order marks.
        return self._mended(data.decode(errors="surrogateescape")).replace("\n\ufeff", "\n").encode()

    def _mended(self, text: str) -> str:
        if text.isascii() or not _UNDECODED.search(text):
            return text
        self.report.remark("text that is not UTF-8 was read as Windows-1252")
        return text.translate(_WINDOWS_1252)


def _as_utf8(stream: Stream) -> Stream:
    start = stream.peek(16)
    if start.startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
        return stream
    encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    if re.fullmatch(rb"(?:[^\0]\0){8}|(?:\0[^\0]){8}", start):
        encoding = encoding or ("utf-16-le" if start[0] else "utf-16-be")
    if encoding is None:
        return stream
    texts = codecs.iterdecode(chunks_of(stream.read), encoding, "replace")
    return Stream(stream.label, (text.encode() for text in texts))


def _plain_line_ends(data: bytes, *, old_mac: bool) -> bytes:
    if b"\r" not in data:
        return data
    data = data.replace(b"\r\n", b"\n")
    return data.replace(b"\r", b"\n") if old_mac else data


def _short_blocks(block: Block) -> Iterator[Block]:
    """Short lines would otherwise make a batch of millions of rows."""
    start = 0
    for first in range(0, len(block), limits.BATCH_ROWS):
        ends = block.line_ends[first : first + limits.BATCH_ROWS]
        yield Block(block.first_line + first, block.data[start : ends[-1] + 1], ends - start)
        start = int(ends[-1]) + 1
