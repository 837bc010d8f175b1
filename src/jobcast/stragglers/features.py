"""The default model's view of a task: how far each metric lies from that of its siblings, on a log-like scale."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from jobcast.records.flags import Cause
from jobcast.stragglers.metrics import EITHER, Kind, Meaning
from jobcast.stragglers.rows import AT_START, OBSERVED, USUAL, Floats, Indices, Mask, quantiles

_KNEE = 0.01
"""Above this share of the usual value the scale is logarithmic. Below, it is linear, so that zero has a place."""
_CONSTANT = 1e-4
_REACH = 10.0
_MEMORY_REACH = 0.11
_SETBACK_REACH = 1.2
_HUNCH_ELASTICITY = 0.2
_NOISY_SPREAD = 0.4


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
    def learn(cls, meanings: list[Meaning], metrics: Floats) -> "Design":
        start_scale = _mean(np.abs(metrics[:, AT_START]))
        raw = _raw(metrics, start_scale)
        (centre,) = quantiles(raw, (0.5,))
        spread = np.sqrt(_mean((raw - _mean(raw)) ** 2))
        varying = np.flatnonzero(spread > _CONSTANT).tolist()
        features = [(column, _SETBACK_REACH if _is_setback(meanings, column) else _REACH) for column in varying]
        features += [(column, _MEMORY_REACH) for column in varying if _is_memory_use(meanings[column % len(meanings)])]
        columns = np.array([column for column, _ in features], dtype=np.intp)
        reach = np.array([reach for _, reach in features])
        return cls(
            start_scale=start_scale,
            columns=columns,
            sampled=columns >= len(meanings),
            centre=centre[columns],
            reach=reach,
            spread=np.minimum(spread[columns], reach),
            first_guess=_first_guess(meanings, features, spread),
        )

    @property
    def setbacks(self) -> Mask:
        return np.equal(self.reach, _SETBACK_REACH)

    def features(self, metrics: Floats, trust: Floats) -> Floats:
        """`trust` is how far each task's samples are believed, from 0 to 1. What is missing counts as usual."""
        if not len(self.columns):
            return np.empty((len(metrics), 0))
        centred = _raw(metrics, self.start_scale)[:, self.columns] - self.centre
        centred[np.isnan(centred)] = 0.0
        features: Floats = self.reach * np.tanh(centred / self.reach) * np.where(self.sampled, trust[:, None], 1.0)
        return features


def _is_setback(meanings: list[Meaning], column: int) -> bool:
    """An eviction, a failure or a spill while running. That it happened says more than how often."""
    meaning = meanings[column % len(meanings)]
    return column >= len(meanings) and meaning.kind is Kind.TOTAL and meaning.cause is not Cause.DATA_SKEW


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


def _raw(metrics: Floats, start_scale: Floats) -> Floats:
    count = len(start_scale)
    raw = np.empty((len(metrics), 2 * count))
    with np.errstate(divide="ignore", invalid="ignore"):
        np.divide(metrics[:, AT_START], start_scale, out=raw[:, :count])
        np.divide(metrics[:, OBSERVED], np.abs(metrics[:, USUAL]), out=raw[:, count:])
    scaled: Floats = np.arcsinh(raw.clip(-1e9, 1e9) / _KNEE)
    return scaled


def _mean(table: Floats) -> Floats:
    known = ~np.isnan(table)
    mean: Floats = np.where(known, table, 0.0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    return mean
