"""A discrete-time survival model: the distribution of a duration, by boosted trees on its hazards.

Time is cut into bins that widen with distance, and one classifier gives the chance of ending in a bin, given that
the duration reaches it. That yields a whole distribution, with several peaks if need be, and it learns from
right-censored durations: a job that is still pending counts in every bin that it has outlasted.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jobcast.core.durations import DAY_S, WEEK_S
from jobcast.core.forecasts import LEVELS, Distributions, Floats, Indices
from jobcast.runtime.libraries import hidden
from jobcast.runtime.threads import thread_count
from jobcast.waits.examples import Censored
from jobcast.waits.queries import Features

with hidden("sklearn"):  # It takes most of a second, for wrappers that are not used here.
    import lightgbm

_RATIO_OFFSET_S = 30
_INTERPOLATION_OFFSET_S = 10
_NEGLIGIBLE_SURVIVAL = LEVELS[0] * 0.8
_MAX_JOBS_AT_ONCE = 16
_MIN_UNKNOWN_EXAMPLES = 30
_MIN_ROWS_FOR_THREADS = 50_000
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
    stand_in: str  # For a scale that is unknown, if the trees have not learned what that means.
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

    def completed(self, features: Features, columns: Indices) -> Features:
        features, some = features.copy(), features[:, columns]
        features[:, columns] = np.where(np.isnan(some), features[:, [self.places[self.stand_in]]], some)
        return features

    def rows(self, features: Features, examples: Indices, bins: Indices) -> Features:
        plain, scales, week_time_s = (features.take(columns, axis=1) for columns in self.columns)
        edges_s = self.edges_s.astype(np.float32)
        parts = np.cumsum([plain.shape[1], 1, scales.shape[1]])
        rows = np.empty((len(examples), parts[-1] + 4 * week_time_s.shape[1]), np.float32)
        for first in range(0, len(examples), _ROWS_PER_CHUNK):
            chunk = slice(first, first + _ROWS_PER_CHUNK)
            example, begin_s, end_s = examples[chunk], edges_s[bins[chunk], None], edges_s[bins[chunk] + 1, None]
            clock_s = week_time_s[example]
            ratios = (scales[example] + _RATIO_OFFSET_S) / (end_s + _RATIO_OFFSET_S)
            days = ((clock_s + begin_s) % DAY_S, (clock_s + np.minimum(end_s, DAY_S)) % DAY_S)
            weeks = ((clock_s + begin_s) % WEEK_S, (clock_s + end_s) % WEEK_S)
            np.concatenate([plain[example], end_s, ratios, *days, *weeks], axis=1, out=rows[chunk])
        return rows


@dataclass(frozen=True)
class Hazards:
    trees: str  # In LightGBM's text format.
    seldom_unknown: Indices  # Columns of scales. LightGBM would take an unknown one for zero, and so for "at once".

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=self.trees)

    def predict(self, design: HazardDesign, features: Features) -> Distributions:
        features, bin_count = design.completed(features, self.seldom_unknown), len(design.edges_s) - 1
        survival = np.ones((len(features), bin_count + 1))
        # Many jobs go bin by bin, so that those that have surely ended drop out.
        step = bin_count if len(features) <= _MAX_JOBS_AT_ONCE else 1
        for first in range(0, bin_count, step):
            outlasts = np.ones((len(features), step))
            if len(alive := np.flatnonzero(survival[:, first] > _NEGLIGIBLE_SURVIVAL)):
                rows = design.rows(features, alive.repeat(step), np.tile(first + np.arange(step), len(alive)))
                hazards = np.asarray(self._booster.predict(rows, num_threads=_threads(len(rows))))
                outlasts[alive] -= hazards.reshape(-1, step)
            survival[:, first + 1 : first + step + 1] = survival[:, first, None] * outlasts.cumprod(axis=1)
        return _quantiles(1 - survival, design.edges_s)


def fit_hazards(design: HazardDesign, seen: Censored, seed: int) -> Hazards | None:
    """None if there is nothing to learn from."""
    # A bin counts only once all of it has passed. Taking the early ends of an open bin would bias it.
    whole_bins = np.searchsorted(design.edges_s, seen.watched_s, side="right") - 1
    end_bin = np.searchsorted(design.edges_s, seen.duration_s, side="right") - 1
    counts = np.minimum(end_bin + 1, whole_bins)
    examples = np.repeat(np.arange(len(counts)), counts)
    bins = np.arange(len(examples)) - np.repeat(np.cumsum(counts) - counts, counts)
    if not (ended := bins == end_bin[examples]).any():
        return None
    # Most rows are early bins that were outlasted. A weighted sample of those teaches as much.
    importance = design.importance[bins]
    kept_share = np.where(ended | (importance > 0.5), 1, importance)
    kept = np.random.default_rng(seed).random(len(examples)) < kept_share
    settings = _BOOSTING | design.boosting | {"seed": seed, "num_threads": _threads(int(kept.sum()))}
    weights = (seen.weights[examples] * importance / kept_share)[kept]
    scales = design.columns[1]
    seldom_unknown = scales[np.isnan(seen.features[:, scales]).sum(axis=0) < _MIN_UNKNOWN_EXAMPLES]
    data = lightgbm.Dataset(
        design.rows(design.completed(seen.features, seldom_unknown), examples[kept], bins[kept]),
        ended[kept],
        weight=weights,
    )
    booster = lightgbm.train(settings, data, design.rounds, keep_training_booster=True)
    return Hazards(booster.model_to_string(), seldom_unknown)


def _threads(row_count: int) -> int:
    """On little data, threads spend longer waiting for each other than working."""
    return thread_count() if row_count >= _MIN_ROWS_FOR_THREADS else 1


def _quantiles(chance_by_edge: Floats, edges_s: Floats) -> Distributions:
    log_edges, rows = np.log(edges_s + _INTERPOLATION_OFFSET_S), np.arange(len(chance_by_edge))[:, None]
    above = np.minimum((chance_by_edge[:, None, :] < LEVELS[:, None]).sum(axis=2), len(edges_s) - 1)
    before, after = chance_by_edge[rows, above - 1], chance_by_edge[rows, above]
    share = np.clip((LEVELS - before) / np.maximum(after - before, 1e-12), 0, 1)
    log_quantiles = log_edges[above - 1] + share * (log_edges[above] - log_edges[above - 1])
    return Distributions.of(np.exp(log_quantiles) - _INTERPOLATION_OFFSET_S)
