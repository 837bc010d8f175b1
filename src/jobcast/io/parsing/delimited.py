"""Splitting delimited text into columns. Polars takes the regular lines, and Python mends or counts the others."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobcast.io.parsing import limits
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.realign import FREE_TEXT, ONE_LINE, Shape, realign
from jobcast.io.parsing.source import Block, Source

_STAND_IN = "\x1f"
_PADDING = " \t\xa0\0"
_NUMBER = re.compile(r"-?[\d.]*")
_STEPS_PER_ROW = 20
_MAX_RECORD_LINES = 500
_TOO_IRREGULAR = "too many stray delimiters, quotes or line breaks to find the columns; export with another delimiter"
_RULE = re.compile(r"[\W_]*")


@dataclass(frozen=True)
class TextLayout:
    names: tuple[str, ...]
    delimiter: str
    quoted: bool = True
    lines_above: int = 0
    """The header's line number, or 0 without one."""
    spans: tuple[tuple[int, int], ...] = ()
    """Where each column begins and ends, in a table that is aligned with spaces."""
    ends_lines: bool = False
    """Whether its writer ends every line, as schedulers and jobcast do and a spreadsheet or a person may not."""


def split_rows(
    source: Source, layout: TextLayout, wanted: Mapping[str, int], shapes: Sequence[Shape] = ()
) -> Iterator[pl.DataFrame]:
    """Yield the `wanted` columns under their new names: text without padding, or numbers, and null where empty."""
    splitter = _Splitter(source, layout, sorted(set(wanted.values())), shapes or [ONE_LINE] * len(layout.names))
    for rows in splitter.batches():
        rows = rows.select(LINE, **{name: f"c{index}" for name, index in wanted.items()})
        is_empty = rows.select(pl.all_horizontal(pl.col(*wanted).is_null())).to_series()
        rows = _without_headers(rows.filter(~is_empty) if is_empty.any() else rows, source, layout, wanted)
        if rows.height:
            yield rows


def _without_headers(rows: pl.DataFrame, source: Source, layout: TextLayout, wanted: Mapping[str, int]) -> pl.DataFrame:
    """Files that were joined end to end repeat their header."""
    if any(rows.schema[name] != pl.String for name in wanted):
        return rows
    headers = rows
    for name in wanted:
        if (headers := headers.filter(pl.col(name).is_in(layout.names))).is_empty():
            return rows
    differing = headers.filter(pl.any_horizontal(pl.col(name) != layout.names[at] for name, at in wanted.items()))
    if differing.height:
        raise source.error(
            "another table begins here, with other columns; give it as a file of its own", differing[LINE][0]
        )
    source.report.repeated_headers += headers[LINE].to_list()
    return rows.filter(~pl.col(LINE).is_in(headers[LINE].implode()))


class _UnfinishedError(Exception):
    """A record may go on in the next block."""


class _Splitter:
    def __init__(self, source: Source, layout: TextLayout, columns: list[int], shapes: Sequence[Shape]) -> None:
        self.source, self.layout, self.columns, self.shapes = source, layout, columns, shapes
        self.separator = layout.delimiter if len(layout.delimiter.encode()) == 1 else _STAND_IN
        # A line break in unquoted free text cuts lines off a row's end. If both ends are free, none can tell which.
        free_ends = [end for end in (0, -1) if shapes[end] is FREE_TEXT and not layout.quoted]
        self.free_end = free_ends[0] if len(free_ends) == 1 else None
        self.bytes_before = self.steps = 0

    def batches(self) -> Iterator[pl.DataFrame]:
        carried = None
        reads_last_value = self.columns[-1] == len(self.layout.names) - 1
        for block in self.source.blocks(ends_lines=self.layout.ends_lines and reads_last_value):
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
            is_overdue = len(block.data) > limits.BATCH_BYTES + 2 * limits.LINE_BYTES
            rows, carried = self._split(block, is_last=is_overdue)
            self.bytes_before += len(block.data) - len(carried.data if carried else b"")
            yield rows
        if carried:
            yield self._split(carried, is_last=True)[0]

    def _sliced(self, block: Block) -> pl.DataFrame:
        text, spans = pl.col("text"), self.layout.spans
        lines = pl.DataFrame([block.numbers(), block.texts()]).filter(text.str.contains(r"[^\s-]"))
        overflows = pl.any_horizontal(text.str.slice(end, 1).str.strip_chars() != "" for _, end in spans)
        lines = self.source.report.without(lines, "the row is not aligned with the header", overflows)
        values = {f"c{index}": text.str.slice(spans[index][0], len(range(*spans[index]))) for index in self.columns}
        return _unpadded(lines.select(LINE, **values))

    def _split(self, block: Block, *, is_last: bool) -> tuple[pl.DataFrame, Block | None]:
        has_quotes = self.layout.quoted and b'"' in block.data
        regular = self._regular_lines(block, has_quotes)
        if self.free_end == -1:  # The line below may be the rest of its last value.
            regular &= np.append(regular[1:], is_last)
        mended, carried, next_line = [], None, 0
        for index in np.flatnonzero(~regular).tolist():
            if index < next_line:
                continue
            try:
                values, next_line = self._mend(block, index, is_last)
            except _UnfinishedError:
                regular[index:], carried = False, block.after(index)
                break
            regular[index:next_line] = False
            bytes_read = self.bytes_before + block.line_ends[next_line - 1]
            if self.steps > limits.MENDING_FREE_STEPS + limits.MENDING_STEPS_PER_BYTE * bytes_read:
                raise self.source.error(_TOO_IRREGULAR, block.first_line + index)
            if values:
                mended.append([block.first_line + index, *self._chosen(values, block.first_line + index)])
        rows = self._parsed(block.only(regular), has_quotes, as_text=bool(mended))
        # Numbers that come in the same chunks as the other columns spare Polars a copy of them all.
        lines = rows[LINE].cast(pl.Int64) + block.first_line if regular.all() else block.numbers().filter(regular)
        rows = rows.with_columns(lines)
        if mended:
            rows = rows.merge_sorted(_unpadded(pl.DataFrame(mended, rows.schema, orient="row")), LINE)
        return rows, carried

    def _regular_lines(self, block: Block, has_quotes: bool) -> NDArray[np.bool_]:
        gaps = len(self.layout.names) - 1
        if has_quotes:
            separator = f"\\x{ord(self.separator):02x}"
            value = f'(?:(?:"[^"]*")+|[^"{separator}]*)'
            return block.texts().str.contains(f"^(?:{value}{separator}){{{gaps}}}{value}$").to_numpy().copy()
        return np.asarray(block.counts(self.separator) == gaps)

    def _parsed(self, data: bytes, has_quotes: bool, *, as_text: bool) -> pl.DataFrame:
        """Numbers are read far sooner without the detour through text, where every value of their column is one."""
        may_group_by_points = self.separator == ";" or self.source.options.decimal_mark == ","
        marks = {",", "." if may_group_by_points else ","} - {self.separator}
        numbers = []
        if data and not (as_text or has_quotes or any(mark.encode() in data for mark in marks)):
            first = data[: data.index(b"\n")].decode().split(self.separator)
            numbers = [at for at in self.columns if self.shapes[at].is_quantity and _NUMBER.fullmatch(first[at])]
        try:
            rows = _read_columns(data, self.separator, self.columns, quoted=has_quotes, numbers=numbers)
        except pl.exceptions.ComputeError:
            rows = _read_columns(data, self.separator, self.columns, quoted=has_quotes)
        return _unpadded(rows) if has_quotes or self._has_padding(data) else rows

    def _has_padding(self, data: bytes) -> bool:
        if not data.isascii() and "\xa0".encode() in data:
            return True
        codes, edges = np.frombuffer(data, np.uint8), [ord(self.separator), ord("\n")]
        for padding in set(_PADDING.encode("ascii", "ignore")) - set(edges):
            if padding in data:
                at = np.flatnonzero(codes == padding)
                if np.isin(codes[at - 1], edges).any() or np.isin(codes[at + 1], edges).any():
                    return True
        return False

    def _chosen(self, values: Sequence[str | None], line: int) -> list[str | None]:
        chosen = [values[index] for index in self.columns]
        for _ in range(chosen.count(None)):
            self.source.report.blank("a delimiter inside a value makes its columns uncertain", line)
        return [value and value.replace(self.separator, self.layout.delimiter) for value in chosen]

    def _mend(self, block: Block, index: int, is_last: bool) -> tuple[Sequence[str | None] | None, int]:
        """Read the record that begins on an irregular line. Return its values, and the index of the line after it."""
        line, width = block.line(index), len(self.layout.names)
        if self.layout.quoted and '"' in line and line.count(self.separator) <= 10 * limits.COLUMNS:
            values, end = self._unquoted(block, index, is_last)
            if len(values) >= width and not any(values[width:]):
                return values, end
        if _RULE.fullmatch(line):
            return None, index + 1
        if line.lstrip().startswith("#") and line.count(self.separator) < width - 1:
            self.source.report.count("lines of comment", 1)
            return None, index + 1
        self.steps += _STEPS_PER_ROW
        above, start = self._cut_off(block, index, is_last) if self.free_end == 0 else ([], index)
        row, end = self._row(block, start, is_last) if start < len(block) else (None, start)
        if row is None:
            for bad in range(index, max(start, index + 1)):
                self.source.report.reject(f"not a row of {width} columns", block.first_line + bad)
            return None, bad + 1
        below, end = self._cut_off(block, end, is_last) if self.free_end == -1 else ([], end)
        if self.free_end is not None and (above or below):
            side = "last value above" if below else "first value below"
            self.source.report.count(f"lines that are no rows, taken as part of the {side} them", len(above + below))
            row[self.free_end] = "\n".join([*above, row[self.free_end] or "", *below]).strip()
        return row, end

    def _row(self, block: Block, index: int, is_last: bool) -> tuple[list[str | None] | None, int]:
        """A short line is joined with those after it, in case a value holds a line break. A sound row never is."""
        lines, width = [block.line(index)], len(self.shapes)
        if (gaps := lines[0].count(self.separator)) == width - 1:
            return [*lines[0].split(self.separator)], index + 1
        if 0 < gaps < width and FREE_TEXT in self.shapes:
            for following in self._following(block, index + 1, is_last):
                if self._realigned(following):
                    break
                lines.append(following)
                if (gaps := gaps + following.count(self.separator)) >= width - 1:
                    break
        row = self._realigned("\n".join(lines))
        if row is None and len(values := lines[0].split(self.separator)) > width:
            row = None if "".join(values[width:]).strip(" \t") else [*values[:width]]
        return row, index + len(lines)

    def _cut_off(self, block: Block, index: int, is_last: bool) -> tuple[list[str], int]:
        """The lines from here on that are neither rows nor their beginnings, and the index of the line after them."""
        checked = 1 if self.free_end == 0 else 0

        def is_piece(line: str) -> bool:
            values = line.split(self.separator, len(self.shapes))
            is_row = len(values) >= len(self.shapes) or (len(values) > 1 and self.shapes[checked].fits(values[checked]))
            return not (is_row or line.startswith(("sacct: ", "#")))

        lines = list(takewhile(is_piece, self._following(block, index, is_last)))
        return [line for line in lines if not _RULE.fullmatch(line)], index + len(lines)

    def _realigned(self, text: str) -> list[str | None] | None:
        surplus = text.count(self.separator) + 1 - len(self.shapes)
        if not 0 <= surplus <= limits.STRAY_DELIMITERS:
            return None
        return realign(text.split(self.separator), self.shapes, self.separator, self._spend)

    def _spend(self, steps: int) -> None:
        self.steps += steps

    def _unquoted(self, block: Block, index: int, is_last: bool) -> tuple[list[str], int]:
        lines = (line + "\n" for line in self._following(block, index, is_last))
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=self.separator != " ", strict=True)
        try:
            return next(reader), index + reader.line_num
        except (csv.Error, ValueError):
            return [], index + 1

    def _following(self, block: Block, index: int, is_last: bool) -> Iterator[str]:
        for line in map(block.line, range(index, min(index + _MAX_RECORD_LINES, len(block)))):
            self.steps += 1 + len(line) // 100
            yield line
        if index + _MAX_RECORD_LINES > len(block) and not is_last:
            raise _UnfinishedError


def _unpadded(rows: pl.DataFrame) -> pl.DataFrame:
    texts = pl.col(pl.String)
    return rows.with_columns(texts.str.strip_chars(_PADDING)).with_columns(pl.when(texts != "").then(texts))


def split_words(block: Block, texts: Mapping[str, int], numbers: Mapping[str, int], comment: str) -> pl.DataFrame:
    """Split lines at runs of spaces, leaving out blank lines and comments. What is missing or no number is null."""
    data = block.data.replace(b"\t", b" ")
    codes = np.frombuffer(data, np.uint8)
    # A space is kept only after a word, so that one is left between words and none before the first.
    keep = codes != ord(" ")
    keep[1:] |= codes[:-1] > ord(" ")
    data = data if keep.all() else codes[keep].tobytes()
    wanted, first = {**texts, **numbers}, pl.col("c0")
    rows = _read_columns(data, " ", sorted({0, *wanted.values()}), numbers=numbers.values(), lenient=True)
    rows = rows.with_columns(block.numbers()).filter(first.is_not_null(), ~first.str.starts_with(comment))
    return rows.select(LINE, **{name: f"c{index}" for name, index in wanted.items()})


def _read_columns(
    data: bytes,
    separator: str,
    columns: list[int],
    *,
    quoted: bool = False,
    numbers: Collection[int] = (),
    lenient: bool = False,
) -> pl.DataFrame:
    """Give one row for each line, with its index in `LINE`, and with column 3 named `c3`."""
    looks_packed = data.startswith(b"x")  # Polars would take `x^` for the start of zlib's format.
    return pl.read_csv(
        b"\n" + data if looks_packed else data,
        skip_lines=int(looks_packed),
        has_header=False,
        separator=separator,
        quote_char='"' if quoted else None,
        schema={f"c{index}": pl.Float64 if index in numbers else pl.String for index in range(columns[-1] + 1)},
        columns=columns,
        row_index_name=LINE,
        ignore_errors=lenient,
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
    )
