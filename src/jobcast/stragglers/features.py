"""The default model's view of a task: how far each metric lies from that of its siblings, on a log-like scale."""

from dataclasses import dataclass

import numpy as np

from jobcast.stragglers.job import JobState
from jobcast.stragglers.metrics import Kind, Meaning
from jobcast.stragglers.rows import AT_START, OBSERVED, USUAL, Floats, Indices

_KNEE = 0.1
"""Above this share of the usual value the scale is logarithmic. Below, it is linear, so that zero has a place."""
_WIDEST = 6.0
_HUNCH = 0.1
"""The first guess at the effect of a metric whose bad direction is known, but not its size."""


@dataclass(frozen=True)
class Design:
    """Turns what is kept of tasks' metrics into centred features. One metric gives two: at the start, and sampled."""

    start_scale: Floats
    columns: Indices
    centre: Floats
    spread: Floats
    first_guess: Floats

    @classmethod
    def learn(cls, job: JobState, metrics: Floats, weights: Floats) -> "Design":
        start_scale = _mean(np.abs(metrics[:, AT_START]), weights)
        raw = _raw(metrics, start_scale)
        centre = _mean(raw, weights)
        spread = np.sqrt(_mean((raw - centre) ** 2, weights))
        at_start = [meaning.elasticity for meaning in job.meanings]
        first_guess = np.array(at_start + [_sampled_guess(meaning) for meaning in job.meanings])
        columns = np.flatnonzero(spread > 1e-4)
        return cls(start_scale, columns, centre[columns], spread[columns], first_guess[columns])

    def features(self, metrics: Floats) -> Floats:
        if not len(self.columns):
            return np.empty((len(metrics), 0))
        centred = _raw(metrics, self.start_scale)[:, self.columns] - self.centre
        return np.where(np.isnan(centred), 0.0, centred).clip(-_WIDEST, _WIDEST)


def _sampled_guess(meaning: Meaning) -> float:
    # More input read by a given age is progress, not size.
    if meaning.kind is Kind.TOTAL and meaning.elasticity:
        return 0.0
    return meaning.elasticity or _HUNCH * meaning.bad


def _raw(metrics: Floats, start_scale: Floats) -> Floats:
    values = np.concatenate([metrics[:, AT_START], metrics[:, OBSERVED]], axis=1)
    usual = np.concatenate([np.broadcast_to(start_scale, metrics[:, USUAL].shape), np.abs(metrics[:, USUAL])], axis=1)
    ratio = np.divide(values, usual, out=np.full_like(values, np.nan), where=usual > 1e-100)
    raw: Floats = np.arcsinh(ratio / _KNEE)
    return raw


def _mean(table: Floats, weights: Floats) -> Floats:
    known = ~np.isnan(table)
    mean: Floats = weights @ np.where(known, table, 0.0) / np.maximum(weights @ known, 1e-12)
    return mean
