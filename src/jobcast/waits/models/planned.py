"""What plans of the queue add to the trees: a forecast without history, and all that a snapshot tells.

With a snapshot there are three forecasts: simulations of the real queue, a share of the scheduler's own estimate, and
the trees'. Their quantiles are averaged as cube roots, which suits waits of any length, and waits of none.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from jobcast.core.durations import MINUTE_S
from jobcast.core.forecasts import LEVELS, LOG_ODDS, MEDIAN_COLUMN, Distributions, Floats, Mask
from jobcast.waits.examples import Examples
from jobcast.waits.models.boosted import Boosted, spread_around
from jobcast.waits.models.protocol import News
from jobcast.waits.queries import Features

NOTABLE_DELAY_S = 5
_SHARES_OF_ESTIMATE = np.interp(LEVELS, [0, 0.05, 0.5, 0.75, 0.95, 0.975, 1], [0, 0.025, 0.32, 0.62, 1.25, 2, 5])
_CYCLE_S = np.interp(LEVELS, [0.5, 0.75, 0.95, 1], [0, 3, 30, 2 * MINUTE_S])  # Until the scheduler next looks.
_UNSIMULATED_SPREAD = np.where(LEVELS < 0.5, 0.08, 0.16)  # Jobs are withdrawn, and later ones jump the queue.
_FIRST_BLEND, _FIRST_BLEND_WORTH = np.array([0.05, 0.05, 0.9]), 300  # In snapshots.
_MAX_SNAPSHOT_EXAMPLES = 2000
_FEW_OUTCOMES, _HALF_TRUSTED_OUTCOMES = 30, 2500
_WIDE_DISAGREEMENT = 4


class _SnapshotPlan(NamedTuple):
    simulated_s: Floats
    estimated_s: Floats
    lateness: Floats  # Its wait on time limits, over that which the history alone would have shown the trees.


@dataclass
class PlannedWaits(Boosted):
    snapshots: Examples = field(default_factory=Examples)  # Their features are the three forecasts' medians.
    blend: Floats = field(default_factory=_FIRST_BLEND.copy)

    def learn(self, news: News, features: Features) -> Iterator[float]:
        medians = live = features[is_live := news.queries["has_snapshot"]]
        if len(live):
            medians = self._roots(super().predict(live).quantiles_s, live)[:, MEDIAN_COLUMN].astype(np.float32)
        if len(self.snapshots.add(news.queries[is_live], medians, news.jobs, self.target)) or len(live):
            self._fit_blend(news.now)
        yield from super().learn(news, features)

    def only_to_forecast(self) -> Self:
        return replace(super().only_to_forecast(), snapshots=Examples())

    def lacks_history(self, features: Features) -> Mask:
        return super().lacks_history(features) | self._has_only_estimate(features)[:, 0]

    def with_snapshot(self, quantiles_s: Floats, features: Features) -> Floats:
        return np.maximum((self._roots(quantiles_s, features) @ self.blend) ** 3, _CYCLE_S)

    def bounds_s(self, features: Features) -> tuple[Floats, Floats]:
        """A job starts no sooner than it has room, or than the plan if that meets what the trees were not shown."""
        least_s, most_s = super().bounds_s(features)
        if (is_live := ~np.isnan(self.column(features, "snapshot.plan_s"))).any():
            live, least_s = features[is_live], least_s + np.zeros(len(LEVELS))
            earliest_s, low_s, median_s = self._told(live, "earliest_s", "room_low_s", "room_s")
            room_s = np.select([LEVELS < 0.1, LEVELS < 0.5], [0, low_s], median_s)
            plan = self._plan(live)
            overrules = (plan.lateness > _WIDE_DISAGREEMENT) & ~self.lacks_history(live)[:, None]
            least_s[is_live] = np.maximum(np.maximum(earliest_s, room_s), plan.simulated_s * overrules)
        return least_s, most_s

    def rule_of_thumb(self, features: Features) -> Distributions:
        """A short history understates the machine's size, so a plan far beyond any wait yet seen is half believed."""
        planned_s = self.column(features, "by_priority_s")
        believed_s = np.minimum(planned_s, 4 * self.largest(features, ("queue.oldest_s", "queue.usual_wait_s")))
        around_s = spread_around(np.sqrt(planned_s * believed_s), log_scale=0.8, offset_s=MINUTE_S).quantiles_s
        on_limits = spread_around(self.column(features, "plan_on_limits_s") / 2, log_scale=0.4, offset_s=MINUTE_S)
        return Distributions(np.maximum(around_s, on_limits.quantiles_s * (LEVELS > 0.5)) * (LEVELS > 0.1))

    def largest(self, features: Features, names: tuple[str, ...]) -> Floats:
        largest: Floats = np.fmax.reduce([self.column(features, name) for name in names], initial=0)
        return largest

    def _told(self, features: Features, *names: str) -> Floats:
        return np.array([self.column(features, f"snapshot.{name}")[:, None] for name in names])

    def _has_only_estimate(self, features: Features) -> Mask:
        return np.asarray((self._told(features, "hidden_s", "estimate_s") >= 0).all(axis=0))

    def _plan(self, features: Features) -> _SnapshotPlan:
        told = self._told(features, "plan_low_s", "plan_s", "plan_high_s", "plan_on_limits_s", "hidden_s")
        *simulations_s, on_limits_s, hidden_s = told * ~(only_estimate := self._has_only_estimate(features))
        low, middle, high = np.cbrt(simulations_s)
        spread = np.where(LEVELS < 0.5, middle - low, high - middle).clip(min=0) / np.log(9)
        simulated_s = (middle + LOG_ODDS * np.hypot(spread, middle * _UNSIMULATED_SPREAD)).clip(min=0) ** 3
        # A job that is planned for later, or waits although there is room, meets something that is not simulated.
        estimate_s, nodes_free_s, ahead = self._told(features, "estimate_s", "nodes_free_s", "jobs_ahead")
        stuck_s = (self.column(features, "age_s")[:, None] - _CYCLE_S[-1]) * (on_limits_s == 0)
        # Slurm sets whole nodes aside for each job ahead, so the further back a job is, the less its estimate proves.
        proof = np.where(only_estimate, 1, 1 / (1 + ahead))
        believed_s = on_limits_s + proof * (estimate_s - on_limits_s)
        latest_s = np.fmax.reduce([on_limits_s, believed_s, nodes_free_s, np.fmin(stuck_s, estimate_s)])
        simulated_s += _SHARES_OF_ESTIMATE * (latest_s - on_limits_s)
        # Jobs may well use their whole limits, until the history shows otherwise, and so may those that are hidden.
        whole_s = np.fmax(on_limits_s * (self.outcome_count < _FEW_OUTCOMES), hidden_s * (latest_s > 0))
        simulated_s = np.maximum(simulated_s, (whole_s + _CYCLE_S) * (LEVELS >= 0.95))
        shown_s = self.column(features, "priority_plan_on_limits_s")[:, None]
        estimated_s = np.where(estimate_s >= 0, _SHARES_OF_ESTIMATE * estimate_s, simulated_s)
        return _SnapshotPlan(simulated_s, estimated_s, (latest_s + NOTABLE_DELAY_S) / (shown_s + NOTABLE_DELAY_S))

    def _roots(self, learned_s: Floats, features: Features) -> Floats:
        """By job, level and forecast. The simulations stand in for the trees as far as those are not to be trusted."""
        plan = self._plan(features)
        simulated, estimated, learned = np.cbrt([plan.simulated_s, plan.estimated_s, learned_s])
        is_misled = (plan.lateness < 1 / _WIDE_DISAGREEMENT) | self.lacks_history(features)[:, None]
        trust = ~is_misled * (1 - 1 / (1 + (self.outcome_count / _HALF_TRUSTED_OUTCOMES) ** 2))
        return np.stack([simulated, estimated, simulated + trust * (learned - simulated)], axis=2)

    def _fit_blend(self, now: float) -> None:
        """Least absolute deviations with censoring (Powell, 1984), drawn towards the first blend."""
        self.snapshots.forget(now, _MAX_SNAPSHOT_EXAMPLES)
        seen = self.snapshots.as_of(now, _MAX_SNAPSHOT_EXAMPLES, self.target)
        scale = seen.features.mean(axis=1) + 1
        roots, watched = seen.features / scale[:, None], np.cbrt(seen.watched_s) / scale
        actual, prior = np.minimum(np.cbrt(seen.duration_s) / scale, watched), _FIRST_BLEND_WORTH * np.eye(3)
        # The jobs of one snapshot are early or late together, so they count as one.
        _, snapshot, sizes = np.unique(seen.watched_s, return_inverse=True, return_counts=True)
        for _ in range(10):
            made = roots @ self.blend
            weighted = roots.T * (made < watched) / sizes[snapshot] / np.maximum(np.abs(actual - made), 0.03)
            left, right = weighted @ roots + prior, weighted @ actual + prior @ _FIRST_BLEND
            kept = np.linalg.solve(left, right) > 0  # A forecast may count for nothing, but not for less.
            self.blend = np.linalg.solve(left * np.outer(kept, kept) + np.diag(~kept), right * kept).clip(min=0)
