"""Finding the columns of a row whose values hold unescaped delimiters, as `sacct --parsable2` writes them."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_MAX_SURPLUS = 100


@dataclass(frozen=True, eq=False)
class Shape:
    """What each delimited piece of a column's value looks like."""

    pattern: re.Pattern[str]
    holds_commas: bool = False
    is_quantity: bool = False
    """Whether a value that is a plain number means no more than that number, unlike an id such as 007."""

    def fits(self, piece: str) -> bool:
        return self.pattern.fullmatch(piece.strip(" ")) is not None


FREE_TEXT = Shape(re.compile(r"(?s).*"))
ONE_LINE = Shape(re.compile(r".*"))
QUANTITY = Shape(
    re.compile(r"[-+]?\d.*|\w{3} .*\d|(?i:unknown|none|null|n/?a|nan|unlimited|inf|partition_limit)|-?"),
    is_quantity=True,
)


def realign(
    pieces: Sequence[str], shapes: Sequence[Shape], delimiter: str, spend: Callable[[int], None]
) -> list[str | None] | None:
    """Share the pieces out among the columns. A column that two ways of doing so disagree about is None.

    A state is a column and the number of surplus pieces used so far. The states that lie on some complete
    path are found in one pass forward and one back. `spend` is told how many states were looked at.
    """
    surplus = len(pieces) - len(shapes)
    if not 0 <= surplus <= _MAX_SURPLUS:
        return None
    spreading = [shape is FREE_TEXT or (shape.holds_commas and delimiter == ",") for shape in shapes]
    if sum(spreading) == 1 and FREE_TEXT in shapes:  # The usual case, in which there is nothing to search for.
        spend(len(shapes))
        first = spreading.index(True)
        row = [*pieces[:first], delimiter.join(pieces[first : first + surplus + 1]), *pieces[first + surplus + 1 :]]
        return [*row] if all(map(Shape.fits, shapes, row)) else None
    spans: list[list[tuple[int, int]]] = []
    entries, states = [0], 0
    for column, (shape, can_spread) in enumerate(zip(shapes, spreading, strict=True)):
        span, exits, stop = [], list[int](), 0
        for entry in entries:
            if entry >= stop:
                stop = _stop(pieces, column, entry, surplus if can_spread else entry, shape)
                exits += range(entry, stop)
            span.append((entry, stop))
        spans.append(span)
        states += max(len(entries), len(exits))
        if not (entries := exits):
            break
    spend(states)
    if surplus not in entries:
        return None
    values: list[str | None] = []
    reached = [surplus]
    for column in reversed(range(len(shapes))):
        starts = [entry for entry, stop in spans[column] if bisect_left(reached, entry) < bisect_left(reached, stop)]
        is_certain = len(starts) == len(reached) == 1
        values.append(delimiter.join(pieces[column + starts[0] : column + reached[0] + 1]) if is_certain else None)
        reached = starts
    return values[::-1]


def _stop(pieces: Sequence[str], column: int, entry: int, last: int, shape: Shape) -> int:
    """The first state from `entry` on whose piece the column cannot take."""
    if shape is FREE_TEXT:
        return last + 1
    while entry <= last and shape.fits(pieces[column + entry]):
        entry += 1
    return entry
