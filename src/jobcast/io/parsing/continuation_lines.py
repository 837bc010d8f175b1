"""Putting back the lines that a line break cut off the first or the last value of a row."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from jobcast.io.parsing.read_report import LINE, ReadReport
from jobcast.io.parsing.realign import FREE_TEXT, Shape

MAX_RECORD_LINES = 500


class ContinuationLines:
    """Such a line joins the row below it if the first column is free text, and the row above it if the last is.

    If both are, there is no telling which, and it stays a bad row.
    """

    def __init__(self, shapes: Sequence[Shape], separator: str, report: ReadReport) -> None:
        self._shapes, self._separator, self._report = shapes, separator, report
        self._joins_above, self._joins_below = shapes[-1] is FREE_TEXT, shapes[0] is FREE_TEXT
        self._column = f"c{len(shapes) - 1 if self._joins_above else 0}"
        self._lines: list[tuple[int, str]] = []
        self._run = range(0)
        self._last_bad_line = -1

    def takes(self, line: int, text: str) -> bool:
        """Whether a line that is no row is such a piece. If not, it counts as bad."""
        self._run = range(self._run.start if line == self._run.stop else line, line + 1)
        pieces, checked = text.split(self._separator, len(self._shapes)), int(self._joins_below)
        is_cut_row = len(pieces) > 1 and self._shapes[checked].fits(pieces[checked])
        is_piece = len(pieces) < len(self._shapes) and not is_cut_row and not text.startswith("sacct: ")
        has_row = self._last_bad_line != line - 1 and len(self._run) <= MAX_RECORD_LINES
        if self._joins_above != self._joins_below and is_piece and has_row:
            self._lines.append((line, text))
            return True
        self._last_bad_line = line
        return False

    def joined(self, batches: Iterator[pl.DataFrame], delimiter: str) -> Iterator[pl.DataFrame]:
        """A batch is held back until the next is split, since that may begin with the rest of its last row."""
        if self._joins_above == self._joins_below:
            yield from batches
            return
        held = None
        for rows in (rows for rows in batches if rows.height):
            if held is not None:
                yield self._attach(held, rows[LINE][0] if self._joins_above else held[LINE][-1], delimiter)
            held = rows
        if held is not None:
            yield self._attach(held, float("inf"), delimiter)
        for line, _ in self._lines:
            self._reject(line)

    def _attach(self, rows: pl.DataFrame, before_line: float, delimiter: str) -> pl.DataFrame:
        due = [piece for piece in self._lines if piece[0] < before_line]
        if not due:
            return rows
        del self._lines[: len(due)]
        places = rows[LINE].to_numpy().searchsorted([line for line, _ in due]) - self._joins_above
        texts: dict[int, list[str]] = defaultdict(list)
        for place, (line, text) in zip(places.tolist(), due, strict=True):
            if 0 <= place < rows.height:
                texts[place].append(text.replace(self._separator, delimiter))
            else:
                self._reject(line)
        side = "last value above" if self._joins_above else "first value below"
        self._report.count(f"lines that are no rows, taken as part of the {side} them", sum(map(len, texts.values())))
        if self._column not in rows.columns or not texts:
            return rows
        own = rows[self._column].fill_null("").gather(list(texts))
        values = [
            "\n".join([value, *more] if self._joins_above else [*more, value]).strip()
            for value, more in zip(own, texts.values(), strict=True)
        ]
        return rows.with_columns(rows[self._column].scatter(list(texts), values))

    def _reject(self, line: int) -> None:
        self._report.reject(f"not a row of {len(self._shapes)} columns", line)
