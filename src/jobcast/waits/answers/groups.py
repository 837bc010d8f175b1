"""Karnak's simpler answers: a ranking cut into numbered groups, labelled ones, or colours."""

from collections.abc import Sequence
from itertools import pairwise

from jobcast.core.errors import UsageError

SPEEDS = ("Fast", "Medium", "Slow")
COLOURS = ("Blue", "Yellow", "Red")
FORMATS = ("raw", "group", "labels", "colour")
RANKS_NOTE = "Groups are ranks among these queues, not fixed times: even the first may be a long wait."
# Waits are compared by their ratio, once this is added: so they are alike within a quarter and five minutes.
_OFFSET_S, _LIKE_RATIO, _MAX_GROUP_RATIO = 1200, 1.25, 3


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


def cut_into_groups(waits_s: Sequence[float], names: Sequence[str]) -> list[str]:
    """The group of each wait. Cuts lie in the widest gaps and never between like waits, so groups may stay empty.

    Only a long chain of like waits, whose ends are far apart, is cut all the same.
    """
    if not (names and waits_s):
        return []

    def widest_gap(group: list[float]) -> tuple[float, int]:
        ratio, place = max(
            ((longer / shorter, at) for at, (shorter, longer) in enumerate(pairwise(group), 1)), default=(0, 0)
        )
        return (ratio, place) if ratio > _LIKE_RATIO or group[-1] / group[0] > _MAX_GROUP_RATIO else (0, 0)

    groups = [sorted(wait_s + _OFFSET_S for wait_s in waits_s)]
    while len(groups) < len(names) and (place := widest_gap(widest := max(groups, key=widest_gap))[1]):
        groups = sorted([*(group for group in groups if group is not widest), widest[:place], widest[place:]])
    return [names[sum(group[-1] < wait_s + _OFFSET_S for group in groups)] for wait_s in waits_s]
