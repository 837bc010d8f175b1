"""Forecasts deep inside a burst of twin jobs.

The trees have seen few such bursts, and cannot extrapolate. On some sites a burst drains like a fluid, at the speed of
the whole machine, and on others a limit per user meters it out. So the trees' forecast is blended with the fluid's, by
a weight that is learned from how both did on this site's earlier bursts.
"""

from typing import NamedTuple

import numpy as np

from jobcast.core.durations import HOUR_S
from jobcast.core.forecasts import Distributions, Floats, Mask
from jobcast.waits.models.boosted import spread_around

FIRST_FLUID_WEIGHT = 0.8
_WEIGHTS = np.linspace(0, FIRST_FLUID_WEIGHT, 5)
_SHALLOW_DEPTH = 10
_HALF_WAY_DEPTH = 30
_PRIOR_JOBS = 300  # The first weight counts as if this many jobs had spoken for it.


class Burst(NamedTuple):
    depth: Floats  # Twins pending before the job.
    drain_s: Floats  # The work ahead, over the capacity.

    def is_deep(self) -> Mask:
        return self.depth > _SHALLOW_DEPTH


def blended(learned: Distributions, burst: Burst, fluid_weight: float) -> Distributions:
    fluid_s = spread_around(burst.drain_s, log_scale=0.6, offset_s=0).quantiles_s
    return Distributions.of(_blend_s(learned.quantiles_s, fluid_s, burst.depth[:, None], fluid_weight))


def best_fluid_weight(median_s: Floats, burst: Burst, wait_s: Floats, watched_s: Floats) -> float:
    """`median_s` is what the trees said before they knew these jobs. Nothing is judged beyond the time watched."""

    def loss(weight: float) -> float:
        forecast_s = np.minimum(_blend_s(median_s, burst.drain_s, burst.depth, weight), watched_s)
        errors = np.abs(np.log((forecast_s + HOUR_S) / (np.minimum(wait_s, watched_s) + HOUR_S)))
        return float(errors.sum()) + _PRIOR_JOBS * (weight - FIRST_FLUID_WEIGHT) ** 2 / 2

    return float(min(_WEIGHTS, key=loss))


def _blend_s(learned_s: Floats, fluid_s: Floats, depth: Floats, fluid_weight: float) -> Floats:
    excess = np.maximum(depth - _SHALLOW_DEPTH, 0)
    weight = fluid_weight * excess / (excess + _HALF_WAY_DEPTH)
    blend_s: Floats = (learned_s + HOUR_S) * ((fluid_s + HOUR_S) / (learned_s + HOUR_S)) ** weight - HOUR_S
    return blend_s
