"""The default model of waits."""

from dataclasses import dataclass

import numpy as np

from jobcast.core.backtests import Target
from jobcast.core.durations import DAY_S, HOUR_S, MINUTE_S
from jobcast.core.forecasts import LEVELS, LOG_ODDS, MEDIAN_COLUMN, Distributions, Floats, Mask
from jobcast.waits.features.default import NAMES, PLAIN, SCALES, wait_features
from jobcast.waits.models.hazards import HazardDesign
from jobcast.waits.models.planned import PlannedWaits
from jobcast.waits.queries import Features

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
_MIN_STARTS_IN_QUEUE = 10
_IDENTICAL_JOBS_DISCOUNT = 0.7
_SHALLOW_DEPTH, _HALF_WAY_DEPTH = 3, 10
_BURST_OFFSET_S, _BURST_LOG_SCALE = 10 * MINUTE_S, 0.5
_EVIDENCE_OF_LONG_WAITS = ("longest_draw_s", "size.usual_wait_s", "size.recent_wait_s", "age_s")


@dataclass
class DefaultWaits(PlannedWaits):
    target = Target.WAIT
    design = HazardDesign(NAMES, EDGES_S, PLAIN, SCALES, "median_draw_s", "week_time_s", rounds=130, boosting=BOOSTING)
    max_examples = 60_000
    refit_share = 0.2
    describe = staticmethod(wait_features)

    def weights(self, features: Features) -> Floats:
        """A burst of a thousand identical jobs is one experiment, not a thousand."""
        return (1 + np.nan_to_num(self.column(features, "user_shape.earlier_jobs"))) ** -_IDENTICAL_JOBS_DISCOUNT

    def lacks_history(self, features: Features) -> Mask:
        return super().lacks_history(features) | (self.column(features, "queue.starts") < _MIN_STARTS_IN_QUEUE)

    def predict(self, features: Features) -> Distributions:
        learned = super().predict(features)
        # A few stuck jobs are all that the last bins have seen, and their low hazards can compound into months.
        ceiling_s = DAY_S + self.largest(features, _EVIDENCE_OF_LONG_WAITS)
        quantiles_s = learned.quantiles_s * (ceiling_s / np.maximum(learned.median(), ceiling_s))[:, None]
        quantiles_s = self._within_bursts(quantiles_s, features)
        if (live := ~np.isnan(self.column(features, "snapshot.plan_s"))).any():
            quantiles_s[live] = self.with_snapshot(quantiles_s[live], features[live])
        return Distributions(quantiles_s)

    def _within_bursts(self, quantiles_s: Floats, features: Features) -> Floats:
        """Trees have seen few bursts of identical jobs, and cannot extrapolate. The deeper a job is in one, the wider
        its interval, and the closer its median to the range of three estimates of how fast the burst drains.
        """
        excess = np.fmax(self.column(features, "user_shape.earlier_jobs") - _SHALLOW_DEPTH, 0)
        if not (deep := excess > 0).any():
            return quantiles_s
        features, weight = features[deep], (excess / (excess + _HALF_WAY_DEPTH))[deep, None]
        drain_s = np.where(
            self.column(features, "queues_share_nodes"),
            self.largest(features, ("system.work_ahead_s", "hardware.gpu_work_ahead_s")),
            self.largest(features, ("queue.work_ahead_s", "hardware.gpu_work_ahead_s")),
        )
        others_s = (self.column(features, name) for name in ("shortest_draw_s", "user_shape.earlier_pace_s"))
        estimates = np.log(np.column_stack([drain_s, *others_s]) + _BURST_OFFSET_S)
        curve = np.log(quantiles_s[deep] + _BURST_OFFSET_S)
        median = curve[:, [MEDIAN_COLUMN]]
        within = median.clip(np.nanmin(estimates, axis=1, keepdims=True), np.nanmax(estimates, axis=1, keepdims=True))
        around = median + weight * (within - median + _BURST_LOG_SCALE * LOG_ODDS)
        # Outwards, the trees' own quantiles come back in, so that the interval holds what either believes.
        outer = around + np.abs(2 * LEVELS - 1) * (curve - around)
        curve = np.where(LEVELS > 0.5, np.maximum(around, outer), np.minimum(around, outer))
        quantiles_s[deep] = np.maximum(np.exp(curve) - _BURST_OFFSET_S, 0)
        return quantiles_s
