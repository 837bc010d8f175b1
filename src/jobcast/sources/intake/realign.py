"""Finding the columns of a row whose values hold unescaped delimiters, as `sacct --parsable2` writes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_MAX_SURPLUS = 100


@dataclass(frozen=True)
class Shape:
    """What each delimited piece of a column's value looks like."""

    pattern: re.Pattern[str]
    holds_commas: bool = False
    is_quantity: bool = False
    """Whether a value that is a plain number means no more than that number, unlike an id such as 007."""


FREE_TEXT = Shape(re.compile(r"(?s).*"))
ONE_LINE = Shape(re.compile(r".*"))
QUANTITY = Shape(
    re.compile(r"[-+]?\d.*|\w{3} .*\d|(?i:unknown|none|null|n/?a|nan|unlimited|inf|partition_limit)|-?"),
    is_quantity=True,
)


def realign(pieces: Sequence[str], shapes: Sequence[Shape], delimiter: str) -> list[str | None] | None:
    """Share the pieces out among the columns. A column that two ways of doing so disagree about is None.

    A state is a column and the number of surplus pieces used so far. The states that lie on some complete
    path are found in one pass forward and one back.
    """
    surplus = len(pieces) - len(shapes)
    if not 0 <= surplus <= _MAX_SURPLUS:
        return None
    spans: list[list[tuple[int, range]]] = []
    entries = {0}
    for column, shape in enumerate(shapes):
        spans.append([(entry, _exits(pieces, column, entry, surplus, shape, delimiter)) for entry in entries])
        entries = set().union(*(exits for _, exits in spans[-1]))
    if surplus not in entries:
        return None
    values: list[str | None] = []
    reached = {surplus}
    for column in reversed(range(len(shapes))):
        ways = [(entry, ends) for entry, exits in spans[column] if (ends := reached.intersection(exits))]
        entry, ends = ways[0]
        is_certain = len(ways) == len(ends) == 1
        values.append(delimiter.join(pieces[column + entry : column + max(ends) + 1]) if is_certain else None)
        reached = {entry for entry, _ in ways}
    return values[::-1]


def _exits(pieces: Sequence[str], column: int, entry: int, surplus: int, shape: Shape, delimiter: str) -> range:
    if shape is FREE_TEXT:
        return range(entry, surplus + 1)
    end, last = entry, surplus if shape.holds_commas and delimiter == "," else entry
    while end <= last and shape.pattern.fullmatch(pieces[column + end].strip(" ")):
        end += 1
    return range(entry, end)
