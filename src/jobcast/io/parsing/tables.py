"""Tables with named columns, alike whether they come as delimited text, Parquet or JSON."""

import csv
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice

import polars as pl

from jobcast.core.jobs import JOB_SCHEMA
from jobcast.core.tasks import TASK_SCHEMA
from jobcast.io.parsing import limits
from jobcast.io.parsing.delimited import TextLayout, split_rows
from jobcast.io.parsing.json_records import first_keys, json_records, looks_like_json
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.realign import ONE_LINE, Shape
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.streams import Expansion

TOO_WIDE = f"the table has more than the limit of {limits.COLUMNS:,} columns"
_DELIMITERS = (",", "\t", ";", "|", "\x1f", " ")
_HEADER_WITHIN_LINES = 50
_JSON_LISTS = ("jobs", "tasks", "data", "rows", "records", "items", "results")
_SMALLEST_ROW_BYTES = 16
_OWN_HEADERS = (tuple(JOB_SCHEMA)[:6], tuple(TASK_SCHEMA)[:6])

Choice = Callable[[Sequence[str]], Mapping[str, str]]
"""Given a table's column names, says which to read: from the reader's name for each to the table's."""


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """What is left of a column's name without case, spaces and punctuation."""
    return re.sub(r"[^\w%]|_", "", unicodedata.normalize("NFKC", name[:200]).casefold())


@dataclass(frozen=True)
class InputTable:
    source: Source
    names: Sequence[str]
    layout: TextLayout | None = None

    def batches(self, choose: Choice, shape_of: Callable[[str], Shape] = lambda _: ONE_LINE) -> Iterator[pl.DataFrame]:
        """Yield the chosen columns. `shape_of` tells by a column's name how to mend rows with stray delimiters."""
        if self.layout is None:
            return (_parquet_batches if self.source.parquet else _json_batches)(self.source, self.names, choose)
        wanted = {field: self.names.index(name) for field, name in choose(self.names).items()}
        return split_rows(self.source, self.layout, wanted, [shape_of(name) for name in self.names])


def find_table(source: Source, fits: Callable[[Sequence[str]], bool], *, quoted: bool = True) -> InputTable | None:
    """Find a table whose column names fit.

    Without `quoted`, it is the output of a program that ends every line, and quotes count only if it looks like CSV.
    """
    if source.parquet or looks_like_json(source):
        return InputTable(source, names) if fits(names := _field_names(source)) else None
    for layout in _layouts(tuple(source.head_lines), tuple(source.options.columns), source.options.delimiter):
        if fits(layout.names):
            header = source.head_lines[layout.lines_above - 1] if layout.lines_above else ""
            is_csv = layout.delimiter in ",;\t" or header.startswith('"')
            ends_lines = (not quoted and layout.delimiter not in ",;") or layout.names[:6] in _OWN_HEADERS
            return InputTable(source, layout.names, replace(layout, quoted=quoted or is_csv, ends_lines=ends_lines))
    return None


def is_too_wide(source: Source) -> bool:
    lines = () if looks_like_json(source) else source.head_lines[:_HEADER_WITHIN_LINES]
    return any(line.count(delimiter) >= limits.COLUMNS for line in lines for delimiter in _DELIMITERS[:-1])


def find_headerless(source: Source, row: re.Pattern[str]) -> TextLayout | None:
    """Find a table of fixed columns by one of its first rows, which `row` matches when written with plain commas."""
    for line in source.head_lines[:5]:
        for delimiter in ",;\t":
            if 0 < line.count(delimiter) < 100 and len(line) < 10_000:
                values = _split_line(line, delimiter)
                if row.fullmatch(",".join(value.replace(",", ".").removesuffix(".0") for value in values)):
                    return TextLayout(("",) * len(values), delimiter, ends_lines=True)
    return None


@lru_cache(maxsize=1)
def _layouts(lines: tuple[str, ...], columns: tuple[str, ...], delimiter: str | None) -> list[TextLayout]:
    """Every way to see a header near the top, the likeliest first."""
    if columns:
        return [_headerless_layout(lines, columns, delimiter)]
    layouts = []
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES], 1):
        if not delimiter and number < len(lines) and re.fullmatch(r" *-+(?: -+)+ *", lines[number]):
            spans = tuple(rule.span() for rule in re.finditer("-+", lines[number]))[: limits.COLUMNS]
            layouts.append(
                TextLayout(tuple(line[start:end].strip() for start, end in spans), " ", False, number, spans)
            )
        if len(line) > 50 * limits.COLUMNS:
            continue
        candidates = [delimiter] if delimiter else [each for each in _delimiters([line]) if each in line]
        found = [TextLayout(_split_line(line, each), each, lines_above=number) for each in candidates]
        layouts += sorted((each for each in found if each.delimiter != " "), key=lambda each: -len(each.names))
        if not delimiter and "  " in line.strip():
            layouts.append(_padded_layout(line, number))
        layouts += (each for each in found if each.delimiter == " ")
    return [layout for layout in layouts if 1 < len(layout.names) <= limits.COLUMNS]


def _padded_layout(header: str, number: int) -> TextLayout:
    """Each column begins under its name, as `column -t` sets them."""
    starts = [0, *(gap.end() for gap in re.finditer(r"(?<=\S) {2,}(?=\S)", header))]
    spans = tuple(zip(starts, [*(start - 1 for start in starts[1:]), limits.LINE_BYTES], strict=True))
    return TextLayout(tuple(header[start:end].strip() for start, end in spans), " ", False, number, spans)


def _delimiters(lines: Sequence[str]) -> list[str]:
    """The usual delimiters, after the commonest runs of punctuation, which find those such as `|#`."""
    runs = Counter(run for line in lines for run in re.findall(r"""[^\w\s"'%()\[\]]+""", line[:10_000]))
    unusual = [run for run, _ in runs.most_common(3) if run not in "-./" and (len(set(run)) > 1 or len(run) < 4)]
    return list(dict.fromkeys([*sorted(unusual, key=len, reverse=True), *_DELIMITERS]))


def _split_line(line: str, delimiter: str) -> tuple[str, ...]:
    names = line.split(delimiter)
    if '"' in line and len(delimiter) == 1 and delimiter != '"':
        names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " "))
    return tuple(name.strip() for name in names)


def _headerless_layout(lines: Sequence[str], columns: tuple[str, ...], delimiter: str | None) -> TextLayout:
    names = tuple(name.partition("%")[0] or name for name in columns)  # As in sacct's --format=JobName%30.
    rows = [line for line in lines if line.strip() and not line.startswith("#") and len(line) < 50 * limits.COLUMNS]

    def rows_that_fit(layout: TextLayout) -> int:
        return sum(len(_split_line(row, layout.delimiter)) == len(layout.names) for row in rows)

    # Commas, colons and spaces also occur inside values, so they lose a tie.
    candidates = [delimiter] if delimiter else sorted(_delimiters(rows[:5]), key=lambda each: each in ",: ")
    closing = [each for each in candidates if sum(row.endswith(each) for row in rows) >= 0.8 * len(rows)]
    layouts = [TextLayout(names, each) for each in candidates] + [TextLayout((*names, ""), each) for each in closing]
    best = max(layouts, key=rows_that_fit)
    if not rows_that_fit(best):
        best = TextLayout(names, delimiter or max(_DELIMITERS[:-1], key="".join(rows).count))
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES], 1):
        if list(map(name_key, line.split(best.delimiter))) == list(map(name_key, best.names)):
            return replace(best, lines_above=number)
    return best


@lru_cache(maxsize=1)
def _field_names(source: Source) -> list[str]:
    if not source.parquet:
        return first_keys(source, _JSON_LISTS)
    with _parquet_errors(source):
        return list(pl.read_parquet_schema(source.parquet))


def _parquet_batches(source: Source, names: Sequence[str], choose: Choice) -> Iterator[pl.DataFrame]:
    assert source.parquet is not None
    packed_bytes, step = source.parquet.stat().st_size, source.options.batch_rows
    with _parquet_errors(source):
        table = pl.scan_parquet(source.parquet, glob=False, hive_partitioning=False)
        rows, types = table.select(pl.len()).collect().item(), table.collect_schema()
        Expansion(source.name, packed_bytes).grow(rows * _SMALLEST_ROW_BYTES)
        chosen = {field: name for field, name in choose(names).items() if not types[name].is_nested()}
        table = table.select(pl.nth(names.index(name)).alias(field) for field, name in chosen.items())
        for first in range(0, rows, step):
            batch = table.slice(first, step).collect()
            batch = batch.with_columns(pl.col(pl.Categorical, pl.Enum, pl.Binary, pl.Null).cast(pl.String))
            yield batch.with_columns(pl.int_range(first + 1, first + 1 + batch.height).alias(LINE))


@contextmanager
def _parquet_errors(source: Source) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise source.error("the Parquet file is cut short or damaged") from error


def _json_batches(source: Source, first_names: Sequence[str], choose: Choice) -> Iterator[pl.DataFrame]:
    records, names = json_records(source, _JSON_LISTS), dict.fromkeys(first_names)
    while batch := list(islice(records, min(limits.BATCH_RECORDS, source.options.batch_rows))):
        # Records may leave out the fields that they have no value for.
        names |= dict.fromkeys(chain.from_iterable(record for _, record in batch))
        if len(names) > limits.COLUMNS:
            raise source.error(TOO_WIDE)
        columns = [
            pl.Series(field, [_as_text(record.get(name)) for _, record in batch], pl.String)
            for field, name in choose(list(names)).items()
        ]
        yield pl.DataFrame([pl.Series(LINE, [line for line, _ in batch]), *columns])


def _as_text(value: object) -> str | None:
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, list) and len(value) == 1:
        return _as_text(value[0])
    if value is None or type(value) in (int, float):
        return None if value is None else repr(value)
    return json.dumps(value)
