"""What a user can tell a reader about a file, and what the reader has to tell its user besides the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from jobcast.core.errors import UsageError

DATE_ORDERS = ("dmy", "mdy")
DECIMAL_MARKS = (".", ",")
TIME_UNITS_S = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
SIZE_UNITS_BYTES = {"b": 1.0, "kb": 2.0**10, "mb": 2.0**20, "gb": 2.0**30, "tb": 2.0**40}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What a file cannot say for itself. Most files need none of this."""

    timezone: str | None = None
    """The zone of times that have none, such as `Europe/Oslo`. UTC by default."""
    strict: bool = False
    """Stop at the first bad row, instead of counting it and going on."""
    columns: Sequence[str] = ()
    """The names of the columns of a file without a header."""
    map: Mapping[str, str] = field(default_factory=dict)
    """Which of the file's columns holds each of jobcast's, such as `{"submit": "created_at"}`."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The unit of plain numbers in a column, such as `{"limit": "min"}`."""
    date_order: str | None = None
    """`dmy` or `mdy`, for dates such as 01/02/2024."""
    decimal_mark: str | None = None
    """`.` or `,`, for numbers such as 1,234."""
    delimiter: str | None = None
    """The text between columns, where it cannot be found from the file."""
    cluster: str | None = None
    """Of a log that holds several clusters, the one to read."""
    paper_subset: bool = False
    """Keep only the part of Google's and Alibaba's traces that the Agatha paper uses."""
    batch_rows: int = 250_000
    """The most rows that are read at a time. A trace of more than 32 times as many values goes through the disk."""

    def __post_init__(self) -> None:
        if self.timezone is not None:
            try:
                ZoneInfo(self.timezone)
            except (ZoneInfoNotFoundError, ValueError, OSError):
                raise UsageError(f"{self.timezone!r} is not a time zone; name one like Europe/Oslo or UTC") from None
        if isinstance(self.columns, str):
            raise UsageError("columns must be a list of names, not one text")
        if self.date_order not in (None, *DATE_ORDERS):
            raise UsageError(f"the date order must be dmy or mdy, not {self.date_order!r}")
        if self.decimal_mark not in (None, *DECIMAL_MARKS):
            raise UsageError(f"the decimal mark must be . or , and not {self.decimal_mark!r}")
        if self.delimiter is not None and (not self.delimiter or set(self.delimiter) & set("\r\n")):
            raise UsageError("the delimiter must be some text without a line break")
        if self.batch_rows < 1:
            raise UsageError(f"a batch needs at least one row, not {self.batch_rows}")
        known_units = [*TIME_UNITS_S, *SIZE_UNITS_BYTES]
        for unit in self.units.values():
            if unit.lower() not in known_units:
                raise UsageError(f"{unit!r} is not a unit; use one of {', '.join(known_units)}")


@dataclass(frozen=True)
class LeftOut:
    """Rows that were not used, for one reason."""

    reason: str
    rows: int
    first_places: tuple[str, ...] = ()

    def __str__(self) -> str:
        more = ", ..." if self.rows > len(self.first_places) else ""
        places = f" ({', '.join(self.first_places)}{more})" if self.first_places else ""
        return f"left out {self.rows:,} {'row' if self.rows == 1 else 'rows'}: {self.reason}{places}"


@dataclass
class ReadingNotes:
    """What a reader left out or assumed."""

    left_out: list[LeftOut] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        """The notes as `jobcast convert` prints them."""
        return [*self.remarks, *map(str, self.left_out)]
