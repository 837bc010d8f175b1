"""The default model's view of a task: how far each metric lies from that of its siblings, on a log-like scale."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from jobcast.core.flags import Cause
from jobcast.runtime.compiled import kernel
from jobcast.stragglers.metrics import EITHER, Meaning, MetricKind
from jobcast.stragglers.rows import AT_START, OBSERVED, USUAL, Floats, Indices, Mask, quantiles

_KNEE = 0.01
"""Above this share of the usual value the scale is logarithmic. Below, it is linear, so that zero has a place."""
_CONSTANT = 1e-4
_REACH = 10.0
_MEMORY_REACH = 0.11
_SETBACK_REACH = 1.2
_HUNCH_ELASTICITY = 0.2
_NOISY_SPREAD = 0.4
_PARTS = (AT_START, OBSERVED, USUAL)


@dataclass(frozen=True)
class Design:
    """Turns what is kept of tasks' metrics into centred features, and holds the first guess at their effects.

    A metric gives up to two features: its value at the start, and its samples against those of siblings of the same
    age. Memory also gives a copy that levels off, because a little more memory than the siblings hints at more data,
    while much more says no more than that.
    """

    start_scale: Floats
    columns: Indices
    sampled: Mask
    centre: Floats
    reach: Floats
    spread: Floats
    first_guess: Floats

    @classmethod
    def learn(cls, meanings: list[Meaning], metrics: Floats, trust: Floats) -> tuple["Design", Floats]:
        """The design that suits these tasks, and their features."""
        start_scale, _ = _mean_and_spread(np.abs(metrics[:, AT_START]))
        raw = _raw(metrics, _PARTS, start_scale)
        _, spread = _mean_and_spread(raw)
        varying = np.flatnonzero(spread > _CONSTANT).tolist()
        features = [(column, _SETBACK_REACH if _is_setback(meanings, column) else _REACH) for column in varying]
        features += [(column, _MEMORY_REACH) for column in varying if _is_memory_use(meanings[column % len(meanings)])]
        columns = np.array([column for column, _ in features], dtype=np.intp)
        reach = np.array([reach for _, reach in features])
        (centre,) = quantiles(raw.take(columns, axis=1), (0.5,))
        design = cls(
            start_scale=start_scale,
            columns=columns,
            sampled=columns >= len(meanings),
            centre=centre,
            reach=reach,
            spread=np.minimum(spread[columns], reach),
            first_guess=_first_guess(meanings, features, spread),
        )
        return design, _features(raw, columns, centre, reach, trust)

    @property
    def setbacks(self) -> Mask:
        return np.equal(self.reach, _SETBACK_REACH)

    def features(self, metrics: Floats, trust: Floats) -> Floats:
        """`trust` is how far each task's samples are believed, from 0 to 1. What is missing counts as usual."""
        return _features(_raw(metrics, _PARTS, self.start_scale), self.columns, self.centre, self.reach, trust)


def _is_setback(meanings: list[Meaning], column: int) -> bool:
    """An eviction, a failure or a spill while running. That it happened says more than how often."""
    meaning = meanings[column % len(meanings)]
    return column >= len(meanings) and meaning.kind is MetricKind.TOTAL and meaning.cause is not Cause.DATA_SKEW


def _is_memory_use(meaning: Meaning) -> bool:
    return meaning.cause is Cause.MEMORY and meaning.bad == EITHER


def _first_guess(meanings: list[Meaning], features: list[tuple[int, float]], spreads: Floats) -> Floats:
    """How log run time is expected to move with each feature. Metrics of one cause share one vote."""
    guesses = []
    for column, reach in features:
        meaning, sampled = meanings[column % len(meanings)], column >= len(meanings)
        guess = 1.0 if reach == _MEMORY_REACH else meaning.elasticity
        if sampled and meaning.cause is Cause.DATA_SKEW:
            guess = 0.0  # More input read by a given age is progress, not size.
        elif reach == _SETBACK_REACH:
            guess = meaning.bad
        elif sampled:
            # Samples that differ many times over between siblings are mostly noise.
            guess = (guess or meaning.bad * _HUNCH_ELASTICITY) / (1 + (spreads[column] / _NOISY_SPREAD) ** 2)
        guesses.append((meaning.cause, guess))
    votes = Counter(cause for cause, guess in guesses if guess)
    return np.array([guess / max(votes[cause], 1) for cause, guess in guesses])


@kernel
def _features(raw: Floats, columns: Indices, centre: Floats, reach: Floats, trust: Floats) -> Floats:
    features = np.zeros((len(raw), len(columns)))
    for row in range(len(raw)):
        for place in range(len(columns)):
            offset = raw[row, columns[place]] - centre[place]
            if not np.isnan(offset):
                believed = trust[row] if 2 * columns[place] >= raw.shape[1] else 1.0
                tanh = 1 - 2 / (np.exp(2 * offset / reach[place]) + 1)  # Several times as quick as the library's.
                features[row, place] = reach[place] * tanh * believed
    return features


@kernel
def _raw(metrics: Floats, parts: tuple[int, int, int], start_scale: Floats) -> Floats:
    at_start, observed, usual = parts
    count = len(start_scale)
    raw = np.empty((len(metrics), 2 * count))
    for row in range(len(metrics)):
        for column in range(count):
            raw[row, column] = _log_like(metrics[row, at_start, column] / start_scale[column])
            raw[row, count + column] = _log_like(metrics[row, observed, column] / abs(metrics[row, usual, column]))
    return raw


@kernel
def _log_like(ratio: float) -> float:
    """The inverse hyperbolic sine, written out because the library's is slow."""
    if np.isnan(ratio):
        return ratio
    size = min(abs(ratio), 1e9) / _KNEE
    return float(np.copysign(np.log(size + np.sqrt(size * size + 1)), ratio))


@kernel
def _mean_and_spread(table: Floats) -> tuple[Floats, Floats]:
    """Of each column's known values, or 0 if it has none."""
    means, spreads = np.empty(table.shape[1]), np.empty(table.shape[1])
    for column in range(len(means)):
        total, squares, known = 0.0, 0.0, 0
        for row in range(len(table)):
            value = table[row, column]
            if not np.isnan(value):
                total += value
                squares += value * value
                known += 1
        means[column] = total / max(known, 1)
        spreads[column] = np.sqrt(max(squares / max(known, 1) - means[column] ** 2, 0.0))
    return means, spreads
