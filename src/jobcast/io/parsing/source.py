"""One unpacked input, as text in UTF-8 with plain line ends, whatever it came in."""

import codecs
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
from jobcast.io.parsing.decoding import EncodingError, as_utf8
from jobcast.io.parsing.pastes import without_shell_lines
from jobcast.io.parsing.read_report import LINE, ReadReport
from jobcast.io.parsing.streams import Stream, chunks_of

CUT_SHORT = "the last line has no line end, so it may be cut short"
TEXT_PIECE_BYTES = 64 * 1024
_HEAD_BYTES = 256 * 1024
_HEAD_LINES = 200
_CACHE_BYTES = 256 * 1024
_NEWLINE = ord("\n")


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

    def only(self, kept: NDArray[np.bool_]) -> bytes:
        """The lines that are marked."""
        edges = [self._start(index) for index in np.flatnonzero(np.diff(kept, prepend=False, append=False)).tolist()]
        return b"".join(self.data[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))

    def split(self, lines: int) -> Iterator["Block"]:
        for first in range(0, len(self), lines):
            start, ends = self._start(first), self.line_ends[first : first + lines]
            yield Block(self.first_line + first, self.data[start : ends[-1] + 1], ends - start)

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
        was_named: bool = True,
        encoding: str | None = None,
    ) -> None:
        self.name = stream.label
        self.options = options
        self.report = report
        self.parquet = parquet
        self.alone = alone
        """Whether it is the only file of this reading."""
        self.was_named = was_named
        """Whether the user named it, as opposed to a folder or archive that holds it."""
        self.has_apostrophes = False
        """Whether the lines read so far have any. They may guard text against a spreadsheet."""
        self.fault: InputError | None = None
        """What kept its format from being recognised."""
        self.open_line: tuple[int, str] | None = None
        """The number and text of a last line that was read though it has no line end."""
        self._stream = Stream(self.name, without_shell_lines(as_utf8(stream, report, encoding), report))
        report.begin(self.name, alone=alone, has_lines=parquet is None)

    @classmethod
    def of(cls, content: str | bytes, name: str, options: ReadOptions) -> "Source":
        """Whole text that is already in memory, such as the output of a command. One bad name must not spoil it."""
        text = content if isinstance(content, str) else content.decode(errors="replace")
        chunks = [text.encode(errors="replace"), b"" if text.endswith("\n") else b"\n"]
        return cls(Stream(name, iter(chunks)), options, ReadReport(strict=options.strict), encoding="utf-8")

    def error(self, cause: str, line: int | None = None) -> InputError:
        return InputError(self.name, cause, line)

    def peek(self, size: int) -> str:
        try:
            return "" if self.parquet else self._stream.peek(size).decode(errors="replace")
        except EncodingError as error:  # A folder may hold pictures and programs too.
            self.fault = error
            return "\N{REPLACEMENT CHARACTER}"

    @cached_property
    def head(self) -> str:
        return self.peek(_HEAD_BYTES)

    @cached_property
    def head_lines(self) -> list[str]:
        return self.head.split("\n", _HEAD_LINES)[:_HEAD_LINES]

    def blocks(self, max_line_bytes: int = limits.LINE_BYTES, *, ends_lines: bool = False) -> Iterator[Block]:
        """With `ends_lines`, a last line without an end is a bad row: its writer ends each, and a cut would mislead."""
        first_line = 1
        for data, rest in self._whole_lines(max_line_bytes):
            is_kept = 0 < len(rest) <= max_line_bytes and not ends_lines
            block = Block.of(first_line, data + rest + b"\n" if is_kept else data)
            first_line += len(block)
            if is_kept:
                self.open_line = (first_line - 1, rest.decode())
                self.report.remark(f"{self.name}, line {first_line - 1} has no line end, so its last value may be cut")
            self.has_apostrophes |= b"'" in block.data
            yield from block.split(self.options.batch_rows)
        if len(rest) > max_line_bytes:
            raise self.error(f"the line is longer than the limit of {max_line_bytes // limits.MIB} MiB", first_line)
        if rest and ends_lines:
            self.report.reject(CUT_SHORT, first_line)

    def _whole_lines(self, max_line_bytes: int) -> Iterator[tuple[bytes, bytes]]:
        """Batches that end with a line. The last comes with the line that is left: one without an end, or too long."""
        ready: list[bytes | memoryview] = []
        # A batch with a few rows too many would be copied, and leave a small one that costs as much to set up.
        line_bytes = len(self.head) / (self.head.count("\n") + 1)
        rest, batch_bytes = b"", min(limits.BATCH_BYTES, 0.8 * self.options.batch_rows * line_bytes)
        for chunk in chunks_of(self._stream.read):
            cut = chunk.rfind(b"\n") + 1
            if len(rest) + (chunk.find(b"\n") if cut else len(chunk)) > max_line_bytes:
                yield b"".join(ready), rest + chunk
                return
            if cut:
                ready += [rest, memoryview(chunk)[:cut]]
            rest = chunk[cut:] if cut else rest + chunk
            if sum(map(len, ready)) >= batch_bytes:
                yield b"".join(ready), b""
                ready = []
        yield b"".join(ready), rest.rstrip(b"\x1a") if rest.strip(b" \t\x1a") else b""

    def lines(self, comment: str | None = None, *, ends_lines: bool = True) -> Iterator[pl.DataFrame]:
        """A scheduler's log in batches with the column `text`, without blank lines and those of `comment`."""
        text = pl.col("text")
        for block in self.blocks(ends_lines=ends_lines):
            lines = pl.DataFrame([block.numbers(), block.texts()]).with_columns(text.str.strip_chars())
            lines = lines.filter((text != "") & ~text.str.starts_with(comment) if comment else text != "")
            if lines.height:
                yield lines

    def texts(self) -> Iterator[str]:
        """Pieces of any length, for content that need not have lines."""
        return codecs.iterdecode(chunks_of(self._stream.read, TEXT_PIECE_BYTES), "utf-8")
