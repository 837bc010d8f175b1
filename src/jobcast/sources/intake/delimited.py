"""Splitting delimited text into columns. Polars takes the regular lines, and Python mends or counts the others."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobcast.sources.intake import limits
from jobcast.sources.intake.ledger import LINE
from jobcast.sources.intake.realign import FREE_TEXT, ONE_LINE, Shape, realign
from jobcast.sources.intake.source import Block, Source

_STAND_IN = "\x1f"
_MAX_RECORD_LINES = 500
_DECORATION = re.compile(r"\s*(?:#.*|[\W_]*)")


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    delimiter: str
    quoted: bool = True
    lines_above: int = 0
    """The header's line number, or 0 without one."""
    spans: tuple[tuple[int, int], ...] = ()
    """Where each column begins and ends, in a table that is aligned with spaces."""


def split_rows(
    source: Source, layout: Layout, wanted: Mapping[str, int], shapes: Sequence[Shape] = ()
) -> Iterator[pl.DataFrame]:
    """Yield the `wanted` columns under their new names, as text without padding, and null where empty."""
    splitter = _Splitter(source, layout, sorted(set(wanted.values())), shapes or [ONE_LINE] * len(layout.names))
    values = pl.col(*wanted)
    is_header = pl.all_horizontal(pl.col(name).eq_missing(layout.names[index]) for name, index in wanted.items())
    for rows in splitter.batches():
        texts = {name: pl.col(f"c{index}").str.strip_chars(" \t\r\xa0\0") for name, index in wanted.items()}
        rows = rows.select(LINE, **texts).with_columns(pl.when(values != "").then(values))
        unwanted = rows.select(is_header | pl.all_horizontal(values.is_null())).to_series()
        rows = rows.filter(~unwanted) if unwanted.any() else rows
        if rows.height:
            yield rows


class _UnfinishedError(Exception):
    """A record may go on in the next block."""


@dataclass
class _Splitter:
    source: Source
    layout: Layout
    columns: list[int]
    shapes: Sequence[Shape]
    separator: str = field(init=False)

    def __post_init__(self) -> None:
        self.separator = self.layout.delimiter if len(self.layout.delimiter.encode()) == 1 else _STAND_IN

    def batches(self) -> Iterator[pl.DataFrame]:
        carried = None
        for block in self.source.blocks():
            if (above := self.layout.lines_above - block.first_line + 1) > 0:
                block = block.after(min(above, len(block)))
            if not len(block) or block.data.isspace():
                continue
            if self.layout.spans:
                yield self._sliced(block)
                continue
            if self.separator != self.layout.delimiter:
                block = Block.of(block.first_line, block.data.replace(self.layout.delimiter.encode(), b"\x1f"))
            if carried:
                block = Block.of(carried.first_line, carried.data + block.data)
            rows, carried = self._split(block, is_last=False)
            yield rows
        if carried:
            yield self._split(carried, is_last=True)[0]

    def _sliced(self, block: Block) -> pl.DataFrame:
        text, spans = pl.col("text"), self.layout.spans
        lines = pl.DataFrame([block.numbers(), block.texts()]).filter(text.str.contains(r"[^\s-]"))
        overflows = pl.any_horizontal(text.str.slice(end, 1).str.strip_chars() != "" for _, end in spans)
        lines = self.source.ledger.without(lines, "the row is not aligned with the header", overflows)
        values = {f"c{index}": text.str.slice(spans[index][0], len(range(*spans[index]))) for index in self.columns}
        return lines.select(LINE, **values)

    def _split(self, block: Block, *, is_last: bool) -> tuple[pl.DataFrame, Block | None]:
        has_quotes = self.layout.quoted and b'"' in block.data
        regular = self._regular_lines(block, has_quotes)
        if regular.all():
            return self._parsed(block.data, has_quotes).with_columns(block.numbers()), None
        mended, carried, next_line = [], None, 0
        for index in np.flatnonzero(~regular).tolist():
            if index < next_line:
                continue
            try:
                values, next_line = self._mend(block, index, is_last or len(block.data) > 3 * limits.BATCH_BYTES)
            except _UnfinishedError:
                regular[index:], carried = False, block.after(index)
                break
            regular[index:next_line] = False
            if values:
                mended.append([*self._chosen(values, block.first_line + index), block.first_line + index])
        sizes = np.diff(block.line_ends, prepend=-1)
        data = np.frombuffer(block.data, np.uint8)[np.repeat(regular, sizes)].tobytes()
        rows = self._parsed(data, has_quotes).with_columns(block.numbers().filter(regular))
        return pl.concat([rows, pl.DataFrame(mended, rows.schema, orient="row")]).sort(LINE), carried

    def _regular_lines(self, block: Block, has_quotes: bool) -> NDArray[np.bool_]:
        gaps = len(self.layout.names) - 1
        if has_quotes:
            separator = f"\\x{ord(self.separator):02x}"
            value = f'(?:(?:"[^"]*")+|[^"{separator}]*)'
            return block.texts().str.contains(f"^(?:{value}{separator}){{{gaps}}}{value}$").to_numpy().copy()
        is_separator = (np.frombuffer(block.data, np.uint8) == ord(self.separator)).view(np.uint8)
        starts = np.concatenate([[0], block.line_ends[:-1] + 1])
        # Sums that wrap around at 256 are many times quicker, and the exact total shows when one might have.
        counts = np.add.reduceat(is_separator, starts, dtype=np.uint8)
        if counts.sum() != np.count_nonzero(is_separator):
            counts = block.texts().str.count_matches(self.separator, literal=True).to_numpy()
        return np.asarray(counts == gaps)

    def _parsed(self, data: bytes, has_quotes: bool) -> pl.DataFrame:
        return _read_columns(data, self.separator, self.columns, quoted=has_quotes)

    def _chosen(self, values: Sequence[str | None], line: int) -> list[str | None]:
        chosen = [values[index] for index in self.columns]
        for _ in range(chosen.count(None)):
            self.source.ledger.blank("a delimiter inside a value makes its columns uncertain", line)
        return [value and value.replace(self.separator, self.layout.delimiter) for value in chosen]

    def _mend(self, block: Block, index: int, is_last: bool) -> tuple[Sequence[str | None] | None, int]:
        """Read the record that begins on an irregular line. Return its values, and the index of the line after it."""
        line, width = block.line(index), len(self.layout.names)
        if line.count(self.separator) <= 10 * limits.COLUMNS:
            if self.layout.quoted and '"' in line:
                values, end = self._unquoted(block, index, is_last)
                if len(values) >= width and not any(values[width:]):
                    return values, end
            if _DECORATION.fullmatch(line):
                return None, index + 1
            pieces, end = self._continued(block, index, is_last)
            if realigned := realign(pieces, self.shapes, self.separator):
                return realigned, end
            if end == index + 1 and len(pieces) > width and not "".join(pieces[width:]).strip():
                return pieces, end
        self.source.ledger.reject(f"not a row of {width} columns", block.first_line + index)
        return None, index + 1

    def _unquoted(self, block: Block, index: int, is_last: bool) -> tuple[list[str], int]:
        lines = (block.line(at) + "\n" for at in _following(block, index, is_last))
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=self.separator != " ", strict=True)
        try:
            return next(reader), index + reader.line_num
        except (csv.Error, ValueError):
            return [], index + 1

    def _continued(self, block: Block, index: int, is_last: bool) -> tuple[list[str], int]:
        """Join a short line with those after it, in case a value holds a line break. A full line is never joined."""
        lines = [block.line(index)]
        gaps, needed = lines[0].count(self.separator), len(self.layout.names) - 1
        if 0 < gaps < needed and FREE_TEXT in self.shapes:
            for following in map(block.line, _following(block, index + 1, is_last)):
                if (more := following.count(self.separator)) >= needed:
                    break
                lines.append(following)
                if (gaps := gaps + more) >= needed:
                    break
        return "\n".join(lines).split(self.separator), index + len(lines)


def _following(block: Block, index: int, is_last: bool) -> Iterator[int]:
    yield from range(index, min(index + _MAX_RECORD_LINES, len(block)))
    if index + _MAX_RECORD_LINES > len(block) and not is_last:
        raise _UnfinishedError


def split_words(block: Block, wanted: Mapping[str, int], comment: str) -> pl.DataFrame:
    """Split lines at runs of spaces and tabs, leaving out blank lines and comments. Missing words are null."""
    data = np.frombuffer(block.data.replace(b"\t", b" ").replace(b"\r", b" "), np.uint8)
    # A space is kept only after a word, so that one is left between words and none before the first.
    keep = data != ord(" ")
    keep[1:] |= data[:-1] > ord(" ")
    first = pl.col("c0")
    rows = _read_columns(data[keep].tobytes(), " ", sorted({0, *wanted.values()}), quoted=False)
    rows = rows.with_columns(block.numbers()).filter(first.is_not_null(), ~first.str.starts_with(comment))
    return rows.select(LINE, **{name: f"c{index}" for name, index in wanted.items()})


def _read_columns(data: bytes, separator: str, columns: list[int], *, quoted: bool) -> pl.DataFrame:
    """Give one row for each line, with column 3 named `c3`."""
    header = separator.join(f"c{index}" for index in range(columns[-1] + 2))
    return pl.read_csv(
        f"{header}\n".encode() + data,
        separator=separator,
        quote_char='"' if quoted else None,
        infer_schema=False,
        columns=columns,
        truncate_ragged_lines=True,
    )
