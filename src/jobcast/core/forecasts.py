"""A forecast is a distribution. The median, an interval at any confidence and the chance by a time are views of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jobcast.core.errors import UsageError

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

LEVELS: Floats = np.array(
    [0.005, 0.025, 0.05, 0.1, 0.175, 0.25, 0.375, 0.5, 0.625, 0.75, 0.825, 0.9, 0.95, 0.975, 0.995]
)
"""The quantiles that are kept. They pair up into the 25, 50, 65, 80, 90, 95 and 99% intervals."""
LOG_ODDS = np.log(LEVELS / (1 - LEVELS))
MEDIAN_COLUMN = len(LEVELS) // 2
LONG_S = 3600
"""Forecasts of more than this are calibrated and scored apart from the many short ones."""
_MASSES = np.diff([0, *(LEVELS[1:] + LEVELS[:-1]) / 2, 1])
_PAIRS = np.outer(_MASSES, _MASSES).ravel()
_ROWS_PER_SUM = 2000


@dataclass(frozen=True)
class Distributions:
    """One distribution of a duration per row, as its quantiles at `LEVELS`, with straight lines between them."""

    quantiles_s: Floats

    @classmethod
    def of(cls, quantiles_s: ArrayLike) -> Self:
        """Take a model's raw quantiles, which may cross or be negative."""
        return cls(np.sort(np.maximum(np.asarray(quantiles_s, dtype=np.float64), 0.0), axis=1))

    def __len__(self) -> int:
        return len(self.quantiles_s)

    def __getitem__(self, rows: int | slice | list[int] | Indices | Mask) -> Self:
        return type(self)(np.atleast_2d(self.quantiles_s[rows]))

    def median(self) -> Floats:
        return self.quantiles_s[:, MEDIAN_COLUMN]

    def quantile(self, level: float) -> Floats:
        position = float(np.interp(level, LEVELS, np.arange(len(LEVELS))))
        below = min(int(position), len(LEVELS) - 2)
        lower, upper = self.quantiles_s[:, below], self.quantiles_s[:, below + 1]
        return np.minimum(lower + (position - below) * (upper - lower), upper)

    def interval(self, confidence: float) -> tuple[Floats, Floats]:
        """The central interval that holds the outcome with this chance."""
        check_confidence(confidence)
        return self.quantile(round((1 - confidence) / 2, 12)), self.quantile(round((1 + confidence) / 2, 12))

    def chance_by(self, seconds: ArrayLike) -> Floats:
        """The chance of a duration of at most `seconds`. It never claims more certainty than the outermost levels."""
        deadline_s = np.broadcast_to(np.asarray(seconds, dtype=np.float64), len(self))
        passed = (self.quantiles_s <= deadline_s[:, None]).sum(axis=1)
        rows, above = np.arange(len(self)), np.clip(passed, 1, len(LEVELS) - 1)
        lower, upper = self.quantiles_s[rows, above - 1], self.quantiles_s[rows, above]
        share = np.divide(deadline_s - lower, upper - lower, out=(passed > 0).astype(float), where=upper > lower)
        chance: Floats = LEVELS[above - 1] + np.clip(share, 0, 1) * (LEVELS[above] - LEVELS[above - 1])
        return chance

    def shifted(self, seconds: ArrayLike) -> Self:
        """The same durations, longer by one number or by one number per row, and never negative."""
        return self.of(self.quantiles_s + np.reshape(np.asarray(seconds, dtype=np.float64), (-1, 1)))

    def plus(self, other: "Distributions") -> Self:
        """The sum of two durations that are taken to be independent."""
        totals_s = np.empty_like(self.quantiles_s)
        for first in range(0, len(self), _ROWS_PER_SUM):
            rows = slice(first, first + _ROWS_PER_SUM)
            pairs_s = (self.quantiles_s[rows, :, None] + other.quantiles_s[rows, None, :]).reshape(-1, _PAIRS.size)
            order = pairs_s.argsort(axis=1)
            chance = np.cumsum(_PAIRS[order], axis=1)
            picks = (chance[:, None, :] < LEVELS[:, None]).sum(axis=2)
            totals_s[rows] = np.take_along_axis(pairs_s, np.take_along_axis(order, picks, axis=1), axis=1)
        return type(self)(totals_s)


def check_confidence(confidence: float) -> None:
    if not 0 < confidence <= 0.99:
        raise UsageError(f"the confidence must be above 0 and at most 99%, not {confidence * 100:g}%")
