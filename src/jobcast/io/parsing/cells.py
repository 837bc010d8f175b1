"""Columns of text, turned into numbers. Polars reads the common spellings, and Python each distinct other one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from math import isfinite
from typing import Any

import polars as pl

from jobcast.core.errors import InputError
from jobcast.core.reading import SIZE_UNITS_BYTES, TIME_UNITS_S
from jobcast.io.parsing import value_parsers
from jobcast.io.parsing.read_report import LINE, quoted
from jobcast.io.parsing.source import Source

DataType = pl.DataType | type[pl.DataType]

_EVIDENCE_ROWS = 500
_FEW_DISTINCT = 2_000
_A_DURATION = "a duration"


@dataclass
class Conventions:
    """How one file spells things: what the user said, or else what its first rows to tell have shown."""

    date_order: str | None
    decimal_mark: str | None
    units: dict[str, str]

    @classmethod
    def of(cls, source: Source) -> "Conventions":
        options = source.options
        return cls(options.date_order, options.decimal_mark, {k: v.lower() for k, v in options.units.items()})


class Cells:
    """One batch of a table. A column that the table lacks reads as all null."""

    def __init__(self, rows: pl.DataFrame, source: Source, conventions: Conventions | None = None) -> None:
        self.rows = rows
        self.source = source
        self.conventions = conventions or Conventions.of(source)
        self._bad_lines = pl.Series(dtype=rows.schema.get(LINE))
        self._nulls: dict[DataType, pl.Series] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.rows.columns

    def frame(self, **columns: pl.Series) -> pl.DataFrame:
        """Gather columns, without the rows that turned out to be bad."""
        rows = pl.DataFrame({name: column.rechunk() for name, column in {LINE: self.rows[LINE], **columns}.items()})
        return rows.filter(~pl.col(LINE).is_in(self._bad_lines.implode())) if len(self._bad_lines) else rows

    def text(self, name: str) -> pl.Series:
        if name not in self:
            return self.nulls(pl.String)
        column = self.rows[name]
        if column.dtype.is_float():
            return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return column.dt.to_string() if column.dtype == pl.Duration else column.cast(pl.String)

    def label(self, name: str) -> pl.Series:
        """A name or id, without what a table's writer has added to it."""
        texts = self.text(name)
        if self.source.parquet or not texts.count():
            return texts
        # One missing value makes pandas write a whole column of ids as 12.0.
        if name != "name" and (texts[0] or ".0").endswith(".0") and texts.str.contains(r"^\d+\.0$").all():
            return texts.str.strip_suffix(".0")
        return unguarded(texts) if self.source.has_apostrophes else texts

    def line_numbers(self) -> pl.Series:
        """Ids for rows that have none, distinct among the files of one reading."""
        file = "" if self.source.alone else f"{self.source.report.file_number}:"
        return file + self.rows[LINE].cast(pl.String)

    def nulls(self, dtype: DataType = pl.Float64) -> pl.Series:
        if dtype not in self._nulls:
            self._nulls[dtype] = pl.Series([None], dtype=dtype).new_from_index(0, self.rows.height)
        return self._nulls[dtype]

    def learn_decimal_mark(self, names: Iterable[str]) -> None:
        if self.conventions.decimal_mark:
            return
        columns = {
            name: self.rows[name].head(_EVIDENCE_ROWS) for name in names if self.rows.schema.get(name) == pl.String
        }
        texts = pl.concat(columns.values()) if columns else pl.Series(dtype=pl.String)
        texts = texts.filter(texts.str.contains(r"^[+-]?\d[\d\s.,]{0,40}$") & texts.str.contains("[.,]"))
        # Spreadsheets put semicolons between columns where the decimal mark is a comma, and then 1.024 may be whole.
        has_semicolons = len(texts) > 0 and self.source.head.count(";") > self.source.head.count("\n")
        if not (has_semicolons or texts.str.contains(",", literal=True).any()):
            return
        marks = [value_parsers.decimal_mark_of(value_parsers.plain(text)) for text in texts]
        if marks.count(",") != marks.count("."):
            self.conventions.decimal_mark = max(",.", key=marks.count)
        elif has_semicolons and (doubtful := texts.filter(texts.str.contains(r"^\d{1,3}\.\d{3}$")).first()):
            name = next(name for name, column in columns.items() if doubtful in column)
            doubt = "has a point that may mark thousands or decimals; give --decimal-mark . or ,"
            raise self.ambiguity(name, str(doubtful), doubt)

    def number(self, name: str, *, essential: bool = False) -> pl.Series:
        return self._quantity(name, 1.0, value_parsers.parse_number, "a number", essential)

    def duration_s(self, name: str, unit: str | None = None, *, essential: bool = False) -> pl.Series:
        """`unit` is that of plain numbers, unless the user has given another."""
        if name in self and self.rows[name].dtype == pl.Duration:
            return scaled(self.rows[name].dt.total_microseconds(), 1e-6)
        unit = self.unit(name, TIME_UNITS_S) or unit
        parse = partial(value_parsers.parse_duration_s, unit=unit)
        return self._quantity(name, TIME_UNITS_S[unit or "s"], parse, _A_DURATION, essential)

    def size_bytes(self, name: str, unit: str = "b") -> pl.Series:
        unit = self.unit(name, SIZE_UNITS_BYTES) or unit
        parse = partial(value_parsers.parse_size_bytes, unit=unit)
        return self._quantity(name, SIZE_UNITS_BYTES[unit], parse, "a size", essential=False)

    def unit(self, name: str, allowed: Iterable[str]) -> str | None:
        unit = self.conventions.units.get(name)
        if unit is not None and unit not in allowed:
            raise self.source.error(f"{unit} is no unit for {name}; use one of {', '.join(allowed)}")
        return unit

    def plain_numbers(self, name: str) -> pl.Series:
        """The values that are finite numbers as they stand, and null for all others."""
        if name not in self:
            return self.nulls()
        column = self.rows[name]
        if column.dtype == pl.String and self.conventions.decimal_mark == ",":
            column = column.set(column.str.contains(".", literal=True).fill_null(False), None)
        is_readable = column.dtype.is_numeric() or column.dtype in (pl.String, pl.Boolean)
        numbers = column.cast(pl.Float64, strict=False) if is_readable else self.nulls()
        return numbers if isfinite(numbers.sum()) else numbers.set(~numbers.is_finite().fill_null(True), None)

    def parsed(
        self,
        name: str,
        parse: Callable[[str], Any],
        dtype: DataType,
        expected: str,
        *,
        essential: bool = False,
        only: pl.Series | None = None,
    ) -> pl.Series:
        """Call `parse` once for each distinct text, in the rows of `only` if that is given.

        Where it raises ValueError, the row is bad if the column is essential, and otherwise the value is unknown.
        """
        if name not in self or (only is not None and not only.any()):
            return self.nulls(dtype)
        texts = self.text(name) if only is None else self.text(name).set(~only, None)
        distinct = texts.unique().drop_nulls()
        values, unreadable, doubts = [], [], {}
        for text in distinct.to_list():
            try:
                values.append(parse(text))
            except (ValueError, OverflowError):
                values.append(None)
                unreadable.append(text)
            except value_parsers.AmbiguousError as doubt:
                doubts[text] = str(doubt).format(field=name)
        if doubts:
            first = texts.filter(texts.is_in(list(doubts)))[0]
            raise self.ambiguity(name, first, doubts[first])
        if unreadable:
            self.reject(f"{name} is not {expected}", name, texts.is_in(unreadable), essential=essential)
        if distinct.is_empty():
            return self.nulls(dtype)
        return pl.Series(values, dtype=dtype).gather(texts.cast(pl.Enum(distinct)).to_physical())

    def reject(self, reason: str, name: str, is_bad: pl.Series, *, essential: bool = True) -> None:
        """Report bad values of a column. Their rows are left out if it is essential, and are then reported no more."""
        is_bad = is_bad.fill_null(False) & ~self.rows[LINE].is_in(self._bad_lines.implode())
        if is_bad.any():
            lines, report = self.rows[LINE].filter(is_bad), self.source.report
            (report.reject if essential else report.blank)(reason, lines, self.text(name).filter(is_bad)[0])
            if essential:
                self._bad_lines.append(lines)

    def ambiguity(self, name: str, text: str, doubt: str) -> InputError:
        line = self.rows[LINE].filter(self.text(name) == text)[0]
        return self.source.error(f"{name} {quoted(text)} {doubt}", line)

    def _quantity(
        self, name: str, scale: float, parse: Callable[..., float | None], expected: str, essential: bool
    ) -> pl.Series:
        numbers = scaled(self.plain_numbers(name), scale)
        if name not in self or numbers.null_count() == self.rows[name].null_count():
            return numbers
        if expected == _A_DURATION and self.rows[name].head(_FEW_DISTINCT).n_unique() > _FEW_DISTINCT / 10:
            numbers = numbers.fill_null(_clock_durations_s(self.text(name)))
        parse = partial(parse, decimal_mark=self.conventions.decimal_mark)
        others = self.parsed(name, parse, pl.Float64, expected, essential=essential, only=numbers.is_null())
        return numbers.zip_with(numbers.is_not_null(), others)


def scaled(numbers: pl.Series, scale: float) -> pl.Series:
    """Polars divides by multiplying with the reciprocal, which makes whole seconds end in .9999998. NumPy does not."""
    if scale >= 1:
        return numbers if scale == 1 else numbers * scale
    return pl.Series(numbers.name, numbers.to_numpy() / round(1 / scale), nan_to_null=True)


def _clock_durations_s(texts: pl.Series) -> pl.Series:
    """Read `[days-]HH:MM:SS` in columns, as run times have too many distinct values for Python."""
    text = pl.first()
    parts = {1: text.str.slice(-2), 60: text.str.slice(-5, 2), 3600: text.str.slice(-8, 2)}
    seconds = pl.sum_horizontal(part.cast(pl.Float64, strict=False) * unit_s for unit_s, part in parts.items())
    days = text.str.head(-9).cast(pl.Float64, strict=False).fill_null(0)
    is_clock = text.str.contains(r"^(?:[0-9]{1,6}-)?[0-9]{2}:[0-9]{2}:[0-9]{2}$")
    return texts.to_frame().select(pl.when(is_clock).then(seconds + days * 86400)).to_series()


def unguarded(texts: pl.Series) -> pl.Series:
    """Take off the apostrophe that keeps a spreadsheet from running text as a formula."""
    return texts.str.replace(r"^'('*[=+\-@\t\r])", "${1}")
