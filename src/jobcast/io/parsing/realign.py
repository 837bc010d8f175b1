"""Finding the columns of a row whose values hold unescaped delimiters, as `sacct --parsable2` writes them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise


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

    `spend` is told how many times a piece was tried in a column.
    """
    surplus = len(pieces) - len(shapes)
    spreading = [shape is FREE_TEXT or (shape.holds_commas and delimiter == ",") for shape in shapes]
    if not surplus or (sum(spreading) == 1 and FREE_TEXT in shapes):  # As a rule there is nothing to search for.
        spend(len(shapes))
        first = spreading.index(True) if surplus else 0
        row = [*pieces[:first], delimiter.join(pieces[first : first + surplus + 1]), *pieces[first + surplus + 1 :]]
        return [*row] if all(map(Shape.fits, shapes, row)) else None
    forward = _boundaries(pieces, shapes, spreading)
    spend(sum(map(len, forward)))
    if len(pieces) not in forward[-1]:
        return None
    backward = _boundaries(pieces[::-1], shapes[::-1], spreading[::-1])[::-1]
    boundaries = [ahead & {len(pieces) - at for at in behind} for ahead, behind in zip(forward, backward, strict=True)]
    return [
        delimiter.join(pieces[min(starts) : min(ends)]) if len(starts) == len(ends) == 1 else None
        for starts, ends in pairwise(boundaries)
    ]


def _boundaries(pieces: Sequence[str], shapes: Sequence[Shape], spreading: Sequence[bool]) -> list[set[int]]:
    """For each number of columns from the left, how many pieces they can take between them."""
    surplus, boundaries = len(pieces) - len(shapes), [{0}]
    for column, (shape, spreads) in enumerate(zip(shapes, spreading, strict=True)):
        ends: set[int] = set()
        for start in boundaries[-1]:
            for at in range(start, column + surplus + 1 if spreads else start + 1):
                if at + 1 in ends or not shape.fits(pieces[at]):
                    break
                ends.add(at + 1)
        boundaries.append(ends)
    return boundaries
