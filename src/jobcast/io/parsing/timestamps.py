"""Columns of dates and times, turned into UTC epoch seconds."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise, product
from zoneinfo import ZoneInfo

import polars as pl

from jobcast.core.reading import TIME_UNITS_S
from jobcast.io.parsing import value_parsers
from jobcast.io.parsing.cells import Cells, scaled
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.source import CUT_SHORT

TIME_UNIT = "time"
"""The name under which `--unit` takes the unit of all times."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST_S = 1e11
_EPOCH_DIGITS = 10
_SPREADSHEET_EPOCH_DAYS = 25_569
_SPREADSHEET_DAYS = (32_874, 55_153)  # The years 1990 to 2050.
_DIGITS_ONLY_DATES = (1970e10, 2100e10)  # Such as 20240131120000.
_YEAR_FIRST = re.compile(r"\d{4}([/-])\d\d\1\d\d([T ])\d\d:\d\d(:\d\d)?(?:\.\d+)?(Z|[+-]\d\d:?\d\d)?")
_YEAR_LAST = re.compile(r"\d\d?([/.-])\d\d?\1\d{4} \d\d?:\d\d(:\d\d)?")
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[/.-]\d\d?[/.-]")
_TIME_KINDS = pl.Struct({"number": pl.Float64, "fixed": pl.Float64, "local": pl.Float64})


def read_timestamps(cells: Cells, names: Sequence[str], elapsed_s: pl.Series | None = None) -> list[pl.Series]:
    """Read the times of one row's events, named in the order in which they happen. An unreadable one is a bad row.

    `elapsed_s` is the time between the last two. With the order, it tells which pass of a repeated hour is meant.
    """
    present = [name for name in names if name in cells]
    _learn_date_order(cells, present)
    columns = {name: _by_kind(cells, name) for name in present}
    _read_numbers(cells, columns)
    if cells.source.open_line and cells.source.open_line[0] in cells.rows[LINE].tail(1):
        _reject_cut_time(cells, present, *cells.source.open_line)
    if any(column["local"].count() for column in columns.values()):
        zone = cells.source.options.timezone
        cells.source.report.note_local_times(zone)
        elapsed_s = elapsed_s if present[-2:] == list(names[-2:]) else None
        if zone not in (None, "UTC"):
            _localize(columns, str(zone), elapsed_s)
        elif elapsed_s is not None and elapsed_s.count():
            # Where the clocks changed in between, the two times differ from the elapsed time by an hour.
            start, end = (columns[name]["local"] for name in names[-2:])
            is_bent = (((end - start - elapsed_s).abs() - TIME_UNITS_S["h"]).abs() < 1).fill_null(False)
            columns[names[-1]]["local"] = (start + elapsed_s).zip_with(is_bent, end)
    times = {name: _either(column["fixed"], column["local"]) for name, column in columns.items()}
    return [times[name] if name in times else cells.nulls() for name in names]


def _reject_cut_time(cells: Cells, names: Sequence[str], line: int, text: str) -> None:
    """A plain table need not end its last line. But if that ends in a time shorter than all others, it was cut."""
    times = {name: cells.text(name).tail(100) for name in names}
    for name, column in times.items():
        if (last := column[-1]) and last[0].isdecimal() and re.search(rf"(?<![\w.]){re.escape(last)}$", text[-300:]):
            others = pl.concat([each.head(-1) if each is column else each for each in times.values()])
            lengths = others.filter(others.str.contains(r"^\d")).str.replace(r"\.\d+$", "").str.len_chars()
            if len(lengths) and (lengths >= max(len(last) + 1, _EPOCH_DIGITS)).all():
                cells.reject(CUT_SHORT, name, cells.rows[LINE] == line)


def _either(first: pl.Series, second: pl.Series) -> pl.Series:
    return first.fill_null(second) if first.count() and second.count() else max(first, second, key=pl.Series.count)


def _learn_date_order(cells: Cells, names: Sequence[str]) -> None:
    for texts in (cells.rows[name] for name in names if cells.rows[name].dtype == pl.String):
        if not cells.conventions.date_order and any(map(_DAY_OR_MONTH_FIRST.match, _first_values(texts))):
            orders = Counter(map(value_parsers.date_order_of, texts.str.extract(r"^([\d/.-]+)").drop_nulls().unique()))
            if orders["dmy"] != orders["mdy"]:
                cells.conventions.date_order = max(("dmy", "mdy"), key=orders.__getitem__)


def _first_values(texts: pl.Series) -> list[str]:
    return (texts.drop_nulls() if texts.has_nulls() else texts).head(100).to_list()


def _by_kind(cells: Cells, name: str) -> dict[str, pl.Series]:
    """Sort a column into plain numbers, times with a zone, and local times, which are counted as if in UTC."""
    column, nothing = cells.rows[name], cells.nulls()
    found = {"number": nothing, "fixed": nothing, "local": nothing}
    if column.dtype in (pl.Datetime, pl.Date):
        return found | {"fixed" if getattr(column.dtype, "time_zone", None) else "local": _epoch_s(column)}
    if column.dtype == pl.String and (time_format := _common_format(column, cells.conventions.date_order)):
        times = column.str.to_datetime(time_format, time_unit="us", strict=False, cache=False)
        found["fixed" if time_format.endswith("z") else "local"] = read = _epoch_s(times)
    else:
        _refuse_rounded(cells, name)
        read = cells.plain_numbers(name)
        is_date = read.is_between(*_DIGITS_ONLY_DATES)
        found["number"] = read = read.set(is_date.fill_null(False), None) if is_date.any() else read
    if read.null_count() == column.null_count():
        return found

    def parse(text: str) -> dict[str, float] | None:
        with suppress(ValueError):
            number = value_parsers.parse_number(text, cells.conventions.decimal_mark)
            if number is None or not _DIGITS_ONLY_DATES[0] <= number <= _DIGITS_ONLY_DATES[1]:
                return None if number is None else {"number": number}
        moment = value_parsers.parse_timestamp(text, cells.conventions.date_order)
        return None if moment is None else {"fixed" if moment.tzinfo else "local": _seconds(moment)}

    others = cells.parsed(name, parse, _TIME_KINDS, "a time", essential=True, only=read.is_null())
    return {kind: _either(values, others.struct.field(kind)) for kind, values in found.items()}


def _seconds(moment: datetime) -> float:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH).total_seconds()


def _epoch_s(times: pl.Series) -> pl.Series:
    return scaled(times.dt.epoch("us"), 1e-6)


def _common_format(texts: pl.Series, date_order: str | None) -> str | None:
    for text in _first_values(texts):
        if match := _YEAR_FIRST.fullmatch(text):
            dash, gap, seconds, zone = match.groups()
            fraction = "%.f" if "." in text else ""
            return f"%Y{dash}%m{dash}%d{gap}%H:%M{f':%S{fraction}' if seconds else ''}{'%#z' if zone else ''}"
        if date_order and (match := _YEAR_LAST.fullmatch(text)):
            date = match[1].join(["%d", "%m", "%Y"] if date_order == "dmy" else ["%m", "%d", "%Y"])
            return f"{date} %H:%M{':%S' if match[2] else ''}"
    return None


def _read_numbers(cells: Cells, columns: dict[str, dict[str, pl.Series]]) -> None:
    """Plain numbers count from 1970 or from the start of a trace. Their size tells seconds from smaller units."""
    given = cells.unit(TIME_UNIT, TIME_UNITS_S)
    for name, column in columns.items():
        numbers = column["number"]
        if not numbers.count():
            continue
        unit = cells.unit(name, TIME_UNITS_S) or given
        if unit == "d":
            days = numbers - _SPREADSHEET_EPOCH_DAYS
            column["local"] = _either(column["local"], (days * TIME_UNITS_S["d"]).round(2))
            continue
        if unit:
            seconds = scaled(numbers, TIME_UNITS_S[unit])
        else:
            _refuse_spreadsheet_days(cells, name, [each["number"] for each in columns.values()])
            seconds = _by_size(numbers)
        if (out_of_range := (seconds >= _LATEST_S) | (seconds <= -_LATEST_S)).any():
            cells.reject(f"{name} is not a time", name, out_of_range)
        column["fixed"] = _either(column["fixed"], seconds)


def _by_size(numbers: pl.Series) -> pl.Series:
    if not (numbers >= _LATEST_S).any():
        return numbers
    typical = numbers.filter(numbers > 0).quantile(0.5, "lower")
    assert isinstance(typical, float)
    thousands = min(3, max(0, math.floor(math.log10(typical / _LATEST_S) / 3) + 1))
    return scaled(numbers, 1000.0**-thousands)


def _refuse_rounded(cells: Cells, name: str) -> None:
    """Spreadsheets and awk write a long number as 1.70001E+12, which has lost hours."""
    if cells.rows[name].dtype == pl.String:
        texts = cells.rows[name].head(100).drop_nulls()
        rounded = texts.filter(texts.str.contains(r"^\d(?:[.,]\d{1,5})?[eE]\+(?:09|1\d)$"))
        if len(rounded) > len(texts) / 2:
            raise cells.ambiguity(name, rounded[0], "has lost its last digits; export the times in full")


def _refuse_spreadsheet_days(cells: Cells, name: str, columns: list[pl.Series]) -> None:
    numbers = pl.concat([column.head(1000) for column in columns]).drop_nulls()
    if len(numbers) and numbers.is_between(*_SPREADSHEET_DAYS).all() and (numbers.round(3) != numbers).any():
        doubt = "may be seconds or a spreadsheet's days; give --unit time=s or time=d"
        raise cells.ambiguity(name, cells.text(name).drop_nulls()[0], doubt)


def _localize(columns: dict[str, dict[str, pl.Series]], zone: str, elapsed_s: pl.Series | None) -> None:
    """Move local times to UTC. Those that a change of clocks repeats or skips are settled row by row."""
    local = [column["local"] for column in columns.values()]
    settled = [_either(column["fixed"], _in_zone(column["local"], zone)) for column in columns.values()]
    unsettled = [before.is_not_null() & after.is_null() for before, after in zip(local, settled, strict=True)]
    rows = pl.select(pl.any_horizontal(unsettled)).to_series().arg_true().to_list()
    chosen = [
        _likeliest(
            [
                _readings(before[row], ZoneInfo(zone)) if doubt[row] else [after[row]]
                for before, after, doubt in zip(local, settled, unsettled, strict=True)
            ],
            None if elapsed_s is None else elapsed_s[row],
        )
        for row in rows
    ]
    for index, (column, times) in enumerate(zip(columns.values(), settled, strict=True)):
        column["fixed"] = times.clone().scatter(rows, pl.Series([row[index] for row in chosen], dtype=pl.Float64))


def _in_zone(local_s: pl.Series, zone: str) -> pl.Series:
    times = (local_s * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
    try:
        return _epoch_s(times.dt.replace_time_zone(zone, ambiguous="null", non_existent="null"))
    except pl.exceptions.ComputeError:  # A zone that only the system knows.
        return local_s.clear(len(local_s))


def _readings(local_s: float, zone: ZoneInfo) -> list[float | None]:
    wall = (_EPOCH + timedelta(seconds=min(max(local_s, 0), _LATEST_S))).replace(tzinfo=zone)
    return [*sorted({wall.timestamp(), wall.replace(fold=1).timestamp()})]


def _likeliest(readings: list[list[float | None]], elapsed_s: float | None) -> tuple[float | None, ...]:
    """Prefer times that are in order, then those that agree with the elapsed time, then the closest together."""

    def flaws(times: tuple[float | None, ...]) -> tuple[bool, float, float]:
        known = [time for time in times if time is not None]
        start, end = (None, *times)[-2:]
        mismatch = 0.0 if start is None or end is None or elapsed_s is None else abs(end - start - elapsed_s)
        return any(later < earlier for earlier, later in pairwise(known)), mismatch, known[-1] - known[0]

    return min(product(*readings), key=flaws)
