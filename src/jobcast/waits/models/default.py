"""The default model of waits."""

from typing import Any

import numpy as np

from jobcast.core.backtests import Moment
from jobcast.core.durations import DAY_S, HOUR_S, MINUTE_S
from jobcast.core.forecasts import LEVELS, Distributions, Floats, Mask
from jobcast.waits.asks import Asks, asks_at
from jobcast.waits.features import default as features_of
from jobcast.waits.models.boosted import Boosted, spread_around
from jobcast.waits.models.bursts import FIRST_FLUID_WEIGHT, Burst, best_fluid_weight, blended
from jobcast.waits.models.hazards import HazardDesign, Hazards
from jobcast.waits.models.protocol import Observer
from jobcast.waits.past import Censored, Features
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.timeline import Timeline

EDGES_S = np.array(
    [
        *(0, 1, 6, 20),
        *(MINUTE_S * minutes for minutes in (1, 3, 8, 20, 45)),
        *(HOUR_S * hours for hours in (1.5, 3, 5.5, 9, 14, 22, 34, 54)),
        *(DAY_S * days for days in (4, 7, 14, 30, 90)),
    ]
)
BOOSTING = {
    "learning_rate": 0.1,
    "num_leaves": 36,
    "lambda_l2": 70,
    "feature_fraction": 0.22,
    "min_sum_hessian_in_leaf": 10,
    "max_bin": 47,
}
_LESSON_SHARES = {Moment.SUBMISSION: 1.0, Moment.WAITING: 0.15, Moment.HYPOTHETICAL: 0.1}
_FEWEST_STARTS_IN_QUEUE = 10
_TWIN_DISCOUNT = 0.7
_EVIDENCE_OF_LONG_WAITS = ("unlucky_playout_s", "size.usual_wait_s", "size.recent_wait_s", "age_s")


class DefaultWaits(Boosted):
    design = HazardDesign(
        features_of.NAMES, EDGES_S, features_of.PLAIN, features_of.SCALES, "week_time_s", rounds=130, boosting=BOOSTING
    )
    most_lessons = 80_000
    refit_share = 0.07

    def __init__(self, moment: Moment, seed: int) -> None:
        super().__init__(moment, seed)
        self.fluid_weight = FIRST_FLUID_WEIGHT
        self._burst_medians_s: dict[int, float] = {}
        self._last_lesson = -1

    def lessons(self, timeline: Timeline) -> list[Asks]:
        return [asks_at(timeline, moment, self.seed, share) for moment, share in _LESSON_SHARES.items()]

    def observer(self, state: QueueState) -> Observer:
        return features_of.WaitObserver(state)

    def weights(self, features: Features) -> Floats:
        """A burst of a thousand twins is one experiment, not a thousand."""
        return (1 + np.nan_to_num(self.column(features, "user_shape.earlier_jobs"))) ** -_TWIN_DISCOUNT

    def lacks_history(self, features: Features) -> Mask:
        return super().lacks_history(features) | (self.column(features, "queue.starts") < _FEWEST_STARTS_IN_QUEUE)

    def fit(self, seen: Censored) -> None:
        if self.hazards:
            self._review_bursts(self.hazards, seen)
        self._last_lesson = int(seen.lessons[-1])
        super().fit(seen)

    def tempered(self, learned: Distributions, features: Features) -> Distributions:
        return blended(self._within_evidence(learned, features), self._burst(features), self.fluid_weight)

    def as_data(self) -> dict[str, Any]:
        return super().as_data() | {"fluid_weight": self.fluid_weight}

    def load(self, data: dict[str, Any]) -> None:
        super().load(data)
        self.fluid_weight = float(data["fluid_weight"])

    def _review_bursts(self, hazards: Hazards, seen: Censored) -> None:
        new = self._burst(seen.features).is_deep() & (seen.lessons > self._last_lesson)
        medians_s = self._within_evidence(hazards.predict(seen.features[new]), seen.features[new]).median()
        self._burst_medians_s.update(zip(seen.lessons[new].tolist(), medians_s.tolist(), strict=True))
        tried = np.isin(seen.lessons, list(self._burst_medians_s))
        medians_s = np.array([self._burst_medians_s[lesson] for lesson in seen.lessons[tried].tolist()])
        burst = self._burst(seen.features[tried])
        self.fluid_weight = best_fluid_weight(medians_s, burst, seen.duration_s[tried], seen.watched_s[tried])

    def _within_evidence(self, learned: Distributions, features: Features) -> Distributions:
        """A few stuck jobs are all that the last bins have seen, and their low hazards can compound into months."""
        ceiling_s = DAY_S + self._largest(features, _EVIDENCE_OF_LONG_WAITS)
        return Distributions(learned.quantiles_s * (ceiling_s / np.maximum(learned.median(), ceiling_s))[:, None])

    def _burst(self, features: Features) -> Burst:
        drain_s = np.where(
            self.column(features, "queues_share_nodes"),
            self._largest(features, ("system.work_ahead_s", "hardware.gpu_work_ahead_s")),
            self._largest(features, ("queue.work_ahead_s", "hardware.gpu_work_ahead_s")),
        )
        return Burst(self._largest(features, ("user_shape.earlier_jobs",)), drain_s)

    def _largest(self, features: Features, names: tuple[str, ...]) -> Floats:
        largest: Floats = np.fmax.reduce([self.column(features, name) for name in names], initial=0)
        return largest

    def rule_of_thumb(self, features: Features) -> Distributions:
        """A short history understates the machine's size, so a plan far beyond any wait yet seen is half believed."""
        planned_s = self.column(features, "priority_playout_s")
        believed_s = np.minimum(planned_s, 4 * self._largest(features, ("queue.oldest_s", "queue.usual_wait_s")))
        quantiles_s = around_plan(
            np.sqrt(planned_s * believed_s), self.column(features, "plan_on_limits_s")
        ).quantiles_s
        return Distributions(np.where(LEVELS <= 0.1, 0, quantiles_s))


def around_plan(expected_s: Floats, on_limits_s: Floats) -> Distributions:
    """Wide intervals around a plan on expected run times, which reach at least to the plan on time limits."""
    quantiles_s = spread_around(expected_s, log_scale=0.8, offset_s=MINUTE_S).quantiles_s
    sure_s = spread_around(on_limits_s / 2, log_scale=0.4, offset_s=MINUTE_S).quantiles_s
    upper = quantiles_s > expected_s[:, None] + 1e-6
    return Distributions.of(np.where(upper, np.maximum(quantiles_s, sure_s), quantiles_s))
