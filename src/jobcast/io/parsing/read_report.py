"""The account of what a reader could not use, and of what it assumed."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from jobcast.core.errors import InputError
from jobcast.core.reading import LeftOut, ReadingNotes
from jobcast.io.parsing import limits

LINE = "#line"
"""The column in which every batch carries the line numbers of its rows."""

_PLACES_SHOWN = 3
_VALUE_CHARACTERS = 40


def quoted(value: object) -> str:
    """A value from a file, cut short enough for a message."""
    text = str(value)
    return repr(text if len(text) <= _VALUE_CHARACTERS else text[:_VALUE_CHARACTERS] + "...")


@dataclass
class _Tally:
    rows: int = 0
    places: list[str] = field(default_factory=list)


class ReadReport:
    def __init__(self, *, strict: bool = False) -> None:
        self.file_number = 0
        self.assumed_utc = False  # For times without a zone.
        self.repeated_headers: list[int] = []  # Their lines in the present file.
        self._strict = strict
        self._file = ""
        self._names_files = False
        self._unit = "line"
        self._good_rows = self._bad_rows = 0
        self._streak = range(0)
        self._first_fault: tuple[int, str] | None = None
        self._left_out: dict[str, _Tally] = {}
        self._blanked: dict[str, _Tally] = {}
        self._counts: Counter[str] = Counter()
        self._remarks: dict[str, None] = {}

    def begin(self, file: str, *, alone: bool = True, has_lines: bool = True) -> None:
        """Count what follows for this file."""
        self.accept(0)
        self.file_number += 1
        self.repeated_headers = []
        self._file, self._names_files, self._unit = file, not alone, "line" if has_lines else "row"
        self._good_rows = self._bad_rows = 0
        self._first_fault, self._streak = None, range(0)

    def accept(self, rows: int) -> None:
        """Close a batch. A batch is checked in several passes, so only now is its first bad row known."""
        self._good_rows += rows
        if self._strict and self._first_fault:
            raise self._error(*self._first_fault)

    def reject(self, reason: str, lines: pl.Series | int, value: object = None) -> None:
        """Count bad rows. `value` is what the first of them holds."""
        rows = self._record(self._left_out, reason, lines, value, is_fault=True)
        self._bad_rows += rows
        if isinstance(lines, int):
            self._streak = range(self._streak.start if lines == self._streak.stop else lines, lines + 1)
        is_hopeless = (
            self._bad_rows > self._good_rows + limits.BAD_ROWS or len(self._streak) > limits.BAD_LINES_IN_A_ROW
        )
        if self._first_fault and is_hopeless:
            line, cause = self._first_fault
            raise self._error(line, cause if self._strict else f"{cause}; too many other rows are bad to go on")

    def blank(self, reason: str, lines: pl.Series | int, value: object = None) -> None:
        """Count bad values in rows that are of use without them."""
        self._record(self._blanked, reason, lines, value, is_fault=True)

    def leave_out(self, reason: str, lines: pl.Series | int) -> None:
        """Count rows that are sound but of no use. They do not stop a strict reading."""
        self._record(self._left_out, reason, lines, None, is_fault=False)

    def without(self, rows: pl.DataFrame, reason: str, condition: pl.Expr, *, is_fault: bool = True) -> pl.DataFrame:
        """Take out and count the rows that meet a condition."""
        meets = rows.select(condition.fill_null(False)).to_series()
        if not meets.any():
            return rows
        (self.reject if is_fault else self.leave_out)(reason, rows[LINE].filter(meets))
        return rows.filter(~meets)

    def remark(self, text: str) -> None:
        self._remarks[text] = None

    def header_lines(self, lines: pl.Series) -> pl.Series:
        """Files may be joined end to end. For each line, that of the repeated header above it, or 0."""
        headers = pl.Series([0, *self.repeated_headers])
        return headers.gather(headers.search_sorted(lines, "right") - 1)

    def note_local_times(self, zone: str | None) -> None:
        self.assumed_utc = not zone
        self.remark(f"times without a zone were read as {zone or 'UTC; --timezone sets another zone'}")

    def count(self, what: str, number: int) -> None:
        """Add to a remark of the form `what: number`."""
        if number:
            self._counts[what] += number

    def notes(self) -> ReadingNotes:
        remarks = [*self._remarks, *(f"{what}: {number:,}" for what, number in self._counts.items())]
        for reason, tally in self._blanked.items():
            values = "1 value" if tally.rows == 1 else f"{tally.rows:,} values"
            more = ", ..." if tally.rows > len(tally.places) else ""
            remarks.append(f"took {values} as unknown: {reason} ({', '.join(tally.places)}{more})")
        left_out = [LeftOut(reason, tally.rows, tuple(tally.places)) for reason, tally in self._left_out.items()]
        return ReadingNotes(left_out, remarks)

    def _record(
        self, tallies: dict[str, _Tally], reason: str, lines: pl.Series | int, value: object, is_fault: bool
    ) -> int:
        rows, first = (1, [lines]) if isinstance(lines, int) else (len(lines), lines.head(_PLACES_SHOWN).to_list())
        if not rows:
            return 0
        shown = "" if value is None else f": {quoted(value)}"
        if is_fault and (self._first_fault is None or first[0] < self._first_fault[0]):
            self._first_fault = (first[0], reason + shown)
        tally = tallies.setdefault(reason, _Tally())
        for line in first[: _PLACES_SHOWN - len(tally.places)]:
            file = f"{self._file} " if self._names_files else ""
            tally.places.append(f"{file}{self._unit} {line}{'' if tally.places else shown}")
        tally.rows += rows
        return rows

    def _error(self, line: int, cause: str) -> InputError:
        if self._unit == "line":
            return InputError(self._file, cause, line)
        return InputError(self._file, f"row {line}: {cause}")
