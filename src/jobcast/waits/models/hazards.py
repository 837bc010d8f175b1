"""The distribution of a duration, by boosted trees on discrete hazards.

Time is cut into bins that widen with distance, and one classifier gives the chance of ending in a bin, given that
the duration reaches it. That yields a whole distribution, with several peaks if need be, and it learns from durations
that have not ended: a job still pending teaches every bin that it has outlasted.
"""

from dataclasses import dataclass, field
from functools import cached_property

import lightgbm
import numpy as np

from jobcast.core.durations import DAY_S, WEEK_S
from jobcast.core.forecasts import LEVELS, Distributions, Floats, Indices
from jobcast.runtime.threads import thread_count
from jobcast.waits.models.forest import Forest
from jobcast.waits.past import Censored, Features

_RATIO_OFFSET_S = 30
_INTERPOLATION_OFFSET_S = 10
_NEGLIGIBLE_SURVIVAL = LEVELS[0] * 0.8
_KEPT_PER_WEIGHT = 3
_FEWEST_ROWS_FOR_THREADS = 50_000
_ROWS_PER_CHUNK = 20_000
_BOOSTING = {
    "objective": "binary",
    "max_bin": 63,
    "min_data_in_leaf": 80,
    "lambda_l2": 30,
    "bin_construct_sample_cnt": 20_000,
    "force_row_wise": True,
    "deterministic": True,
    "verbose": -1,
}


@dataclass(frozen=True)
class HazardDesign:
    """Which features the trees see, by name."""

    names: tuple[str, ...]
    edges_s: Floats
    plain: tuple[str, ...]
    scales: tuple[str, ...]  # Durations, shown as a ratio to the bin's end, so that one split serves every bin.
    week_time: str | None  # Shown as the time of day and week at which the bin begins and ends.
    rounds: int
    boosting: dict[str, float] = field(default_factory=dict)

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def columns(self) -> tuple[Indices, ...]:
        clock = (self.week_time,) if self.week_time else ()
        return tuple(np.fromiter(map(self.names.index, names), np.int64) for names in (self.plain, self.scales, clock))

    @cached_property
    def importance(self) -> Floats:
        """Of each bin. The first minutes have most of the rows, but it is the hours that people plan by."""
        return np.select([self.edges_s[1:] < 200, self.edges_s[1:] < 3000], [0.33, 0.6], 1.5)

    def rows(self, features: Features, asks: Indices, bins: Indices) -> Features:
        plain, scales, week_time_s = (features.take(columns, axis=1) for columns in self.columns)
        edges_s = self.edges_s.astype(np.float32)
        parts = np.cumsum([plain.shape[1], 1, scales.shape[1]])
        rows = np.empty((len(asks), parts[-1] + 4 * week_time_s.shape[1]), np.float32)
        for first in range(0, len(asks), _ROWS_PER_CHUNK):
            chunk = slice(first, first + _ROWS_PER_CHUNK)
            ask, begin_s, end_s = asks[chunk], edges_s[bins[chunk], None], edges_s[bins[chunk] + 1, None]
            clock_s = week_time_s[ask]
            ratios = (scales[ask] + _RATIO_OFFSET_S) / (end_s + _RATIO_OFFSET_S)
            days = ((clock_s + begin_s) % DAY_S, (clock_s + np.minimum(end_s, DAY_S)) % DAY_S)
            weeks = ((clock_s + begin_s) % WEEK_S, (clock_s + end_s) % WEEK_S)
            np.concatenate([plain[ask], end_s, ratios, *days, *weeks], axis=1, out=rows[chunk])
        return rows


@dataclass(frozen=True)
class Hazards:
    design: HazardDesign
    booster: lightgbm.Booster

    def predict(self, features: Features) -> Distributions:
        bin_count = len(self.design.edges_s) - 1
        survival = np.ones((len(features), bin_count + 1))
        for bin_number in range(bin_count):
            survival[:, bin_number + 1] = survival[:, bin_number]
            if len(alive := np.flatnonzero(survival[:, bin_number] > _NEGLIGIBLE_SURVIVAL)):
                rows = self.design.rows(features, alive, np.full(len(alive), bin_number))
                survival[alive, bin_number + 1] *= 1 - np.asarray(
                    self.booster.predict(rows, num_threads=_threads(len(rows)))
                )
        return _quantiles(1 - survival, self.design.edges_s)


class CompiledHazards(Hazards):
    """The same forecasts but for rounding, made sooner once the trees are unpacked."""

    @cached_property
    def _forest(self) -> Forest:
        return Forest(self.booster.model_to_string())

    def predict(self, features: Features) -> Distributions:
        design, offsets_s = self.design, (_RATIO_OFFSET_S, _INTERPOLATION_OFFSET_S)
        return Distributions(self._forest.quantiles_s(features, design.columns, design.edges_s, offsets_s))


def fit_hazards(design: HazardDesign, seen: Censored, weights: Floats, seed: int) -> Hazards | None:
    """None if there is nothing to learn from."""
    # A bin counts only once all of it has passed. Taking the early ends of an open bin would bias it.
    whole_bins = np.searchsorted(design.edges_s, seen.watched_s, side="right") - 1
    end_bin = np.searchsorted(design.edges_s, seen.duration_s, side="right") - 1
    counts = np.minimum(end_bin + 1, whole_bins)
    asks = np.repeat(np.arange(len(counts)), counts)
    bins = np.arange(len(asks)) - np.repeat(np.cumsum(counts) - counts, counts)
    if not (ended := bins == end_bin[asks]).any():
        return None
    # Most rows are early bins that were outlasted, or the bins of twins. A weighted sample of those teaches as much.
    weight, importance = weights[asks], design.importance[bins]
    kept_share = np.minimum(_KEPT_PER_WEIGHT * weight, 1) * np.where(ended | (importance > 0.5), 1, importance)
    kept = np.random.default_rng(seed).random(len(asks)) < kept_share
    settings = _BOOSTING | design.boosting | {"seed": seed, "num_threads": _threads(int(kept.sum()))}
    data = lightgbm.Dataset(
        design.rows(seen.features, asks[kept], bins[kept]), ended[kept], weight=(weight * importance / kept_share)[kept]
    )
    return Hazards(design, lightgbm.train(settings, data, design.rounds))


def _threads(row_count: int) -> int:
    """On little data, threads spend longer waiting for each other than working."""
    return thread_count() if row_count >= _FEWEST_ROWS_FOR_THREADS else 1


def _quantiles(chance_by_edge: Floats, edges_s: Floats) -> Distributions:
    log_edges, rows = np.log(edges_s + _INTERPOLATION_OFFSET_S), np.arange(len(chance_by_edge))[:, None]
    above = np.minimum((chance_by_edge[:, None, :] < LEVELS[:, None]).sum(axis=2), len(edges_s) - 1)
    before, after = chance_by_edge[rows, above - 1], chance_by_edge[rows, above]
    share = np.clip((LEVELS - before) / np.maximum(after - before, 1e-12), 0, 1)
    log_quantiles = log_edges[above - 1] + share * (log_edges[above] - log_edges[above - 1])
    return Distributions.of(np.exp(log_quantiles) - _INTERPOLATION_OFFSET_S)
