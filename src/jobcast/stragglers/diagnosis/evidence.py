"""What sets a task apart from its siblings. Flags and the analysis of a finished run both judge by this."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from jobcast.core.flags import Cause, Finding
from jobcast.stragglers.metrics import EITHER, SHARE_OF_TIME, Meaning, MetricKind, in_words

_MIB = 2**20
_SECONDS = {"ms": 1e-3, "ns": 1e-9}
_SMALLEST_RATIO = 1.3
_SMALLEST_DEVIATIONS = 2.5
_SMALLEST_SKEW_DEVIATIONS = 0.8
STRONGEST = math.log(4)

Floats = NDArray[np.float64]
Findings = tuple[Finding, ...]
Evidence = tuple[float, Cause, str]
"""Its strength, its cause, and the evidence in words."""


class UsualLevels:
    """`quartiles` are the three of each metric, over the tasks of one job."""

    def __init__(self, metrics: Sequence[str], meanings: Sequence[Meaning], quartiles: Iterable[Floats]) -> None:
        self._metrics, self._meanings = metrics, meanings
        low, self._usual, high = quartiles
        with np.errstate(divide="ignore", invalid="ignore"):
            # A standard deviation of the logarithm. The narrower half, as up to half of the tasks may share a trouble.
            spread = np.fmin(np.log(high / self._usual), np.log(self._usual / low)) / 0.6745
        self._spread = np.where((self._usual == 0) & (high > 0), np.inf, np.where(spread > 0, spread, 0.0))

    def clues(self, levels: Floats, slowdown: float) -> list[Evidence]:
        """For a task that runs `slowdown` times as long as the median."""
        return [
            (strength, meaning.cause, self.describe(column, levels[column]))
            for column, meaning in enumerate(self._meanings)
            if meaning.cause and (strength := self._strength(column, levels[column], meaning, slowdown))
        ]

    def odd_columns(self, levels: Floats) -> list[int]:
        """The metrics that stand out, whether or not their meaning is known, the furthest first."""
        with np.errstate(divide="ignore", invalid="ignore"):
            apart = np.abs(np.log((levels + 1e-3 * self._usual) / (self._usual + 1e-3 * levels)))
        odds = apart / np.maximum(math.log(_SMALLEST_RATIO), _SMALLEST_DEVIATIONS * self._spread)
        return [column for column in np.argsort(-odds).tolist() if odds[column] >= 1]

    def describe(self, column: int, level: float) -> str:
        meaning, usual = self._meanings[column], self._usual[column]
        name, unit = in_words(self._metrics[column])
        if not (math.isfinite(level) and math.isfinite(usual)):
            return f"has not reported {name}"
        if usual > 0 and level > 0:
            times = f"{level / usual:.2g}" if level < 9.95 * usual else f"{level / usual:,.0f}"
            return f"{meaning.verb or 'has'} {times} times the median {meaning.noun or name}"
        is_rate = meaning.kind is MetricKind.ACCRUING
        if is_rate and meaning.noun.startswith(SHARE_OF_TIME):
            own, median = (f"{amount * _SECONDS.get(unit, 1):.0%}" for amount in (level, usual))
            return f"spends {own} of its time {meaning.noun.removeprefix(SHARE_OF_TIME)}, where the median is {median}"
        own, median = (_amount(amount, unit) + " a second" * is_rate if amount else "none" for amount in (level, usual))
        if not level:
            return f"has no {name}, where the median is {median}"
        told = f"{own} of {name}" if unit and not is_rate else f"{name} of {own}"
        return f"has {told}, where the median is {median}" if usual else f"has {told}, where most have none"

    def short_of_cpu(self, levels: Floats) -> NDArray[np.bool_]:
        short = np.zeros(len(levels), dtype=bool)
        for column, meaning in enumerate(self._meanings):
            if meaning.cause is Cause.PROCESSOR and meaning.bad < 0:
                ratio = min(1 / _SMALLEST_RATIO, math.exp(-_SMALLEST_DEVIATIONS * float(self._spread[column])))
                short |= levels[:, column] < ratio * max(float(self._usual[column]), 0.0)
        return short

    def _strength(self, column: int, level: float, meaning: Meaning, slowdown: float) -> float:
        usual = self._usual[column]
        if not (level >= meaning.least and usual >= 0) or level == usual:
            return 0.0
        difference = math.log((level + 1e-3 * usual) / (usual + 1e-3 * level))
        excess = abs(difference) if meaning.bad == EITHER else difference * meaning.bad
        is_size = meaning.cause is Cause.DATA_SKEW and meaning.elasticity != 0
        deviations = _SMALLEST_SKEW_DEVIATIONS if is_size else _SMALLEST_DEVIATIONS
        if excess < max(math.log(_SMALLEST_RATIO), deviations * self._spread[column]):
            return 0.0
        # A large input also takes more memory and I/O, and any kind of waiting lowers CPU use. So input that
        # accounts for the delay comes first, and low CPU yields to whatever would explain it.
        if is_size and excess >= math.log(max(slowdown, 1.0)) / 2:
            return 3 * STRONGEST + min(excess, STRONGEST)
        if meaning.bad == EITHER and difference > 0:
            return 0.6 * min(excess, STRONGEST)  # No slow machine makes a task hold several times the memory.
        is_symptom = meaning.bad == EITHER or (meaning.cause is Cause.PROCESSOR and meaning.bad < 0)
        return min(excess, STRONGEST) * (0.4 if is_symptom else 1.0)


def ranked_causes(clues: Iterable[Evidence]) -> Findings:
    """A cause is as strong as its strongest clue."""
    best: dict[Cause, tuple[float, str]] = {}
    for strength, cause, evidence in sorted(clues, reverse=True):
        best.setdefault(cause, (strength, evidence))
    total = sum(strength for strength, _ in best.values())
    return tuple(Finding(cause, strength / total, evidence) for cause, (strength, evidence) in best.items())


def _amount(value: float, unit: str) -> str:
    if unit == "bytes" and value >= _MIB:
        return f"{value / _MIB:,.0f} MiB"
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2g}"
    return f"{number}%" if unit == "pct" else f"{number} {unit}".strip()
