"""Karnak's simpler answers: a ranking cut into numbered groups, labelled ones, or colours."""

import math
from collections.abc import Sequence

from jobcast.core.errors import UsageError

SPEEDS = ("Fast", "Medium", "Slow")
COLOURS = ("Blue", "Yellow", "Red")
FORMATS = ("raw", "group", "labels", "colour")


def group_names(form: str, groups: int | None = None, labels: Sequence[str] = ()) -> tuple[str, ...]:
    """The names of the groups in one of the four formats, fastest first. `raw` has none."""
    form = form.lower().replace("color", "colour")
    if form not in FORMATS:
        raise UsageError(f"there is no format {form!r}; choose from {', '.join(FORMATS)}")
    if groups is not None and form != "group":
        raise UsageError("a number of groups goes only with the format 'group'")
    if labels and form != "labels":
        raise UsageError("labels go only with the format 'labels'")
    if not all(labels):
        raise UsageError("a label cannot be empty")
    numbers = tuple(str(number + 1) for number in range(groups or len(SPEEDS)))
    return {"raw": (), "group": numbers, "labels": tuple(labels) or SPEEDS, "colour": COLOURS}[form]


def cut_into_groups(ranked: int, names: Sequence[str]) -> list[str]:
    """The group of each place in a ranking. The runs are of equal length, so the last groups may be empty."""
    return [names[place // math.ceil(ranked / len(names))] for place in range(ranked)] if names else []
