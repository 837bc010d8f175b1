"""The default model of waits."""

from dataclasses import dataclass

import numpy as np

from jobcast.core.backtests import Target
from jobcast.core.durations import DAY_S, HOUR_S, MINUTE_S
from jobcast.core.forecasts import LEVELS, MEDIAN_COLUMN, Distributions, Floats, Mask
from jobcast.waits.features.default import NAMES, PLAIN, SCALES, wait_features
from jobcast.waits.models.boosted import Boosted, spread_around
from jobcast.waits.models.hazards import HazardDesign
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
NOTABLE_DELAY_S = 5
_MIN_STARTS_IN_QUEUE = 10
_IDENTICAL_JOBS_DISCOUNT = 0.7
_EVIDENCE_OF_LONG_WAITS = ("longest_draw_s", "size.usual_wait_s", "size.recent_wait_s", "age_s")


@dataclass
class DefaultWaits(Boosted):
    target = Target.WAIT
    design = HazardDesign(NAMES, EDGES_S, PLAIN, SCALES, "week_time_s", rounds=130, boosting=BOOSTING)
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
        ceiling_s = DAY_S + self._largest(features, _EVIDENCE_OF_LONG_WAITS)
        quantiles_s = learned.quantiles_s * (ceiling_s / np.maximum(learned.median(), ceiling_s))[:, None]
        if (live := ~np.isnan(self.column(features, "snapshot.plan_s"))).any():
            quantiles_s[live] = self._with_snapshot(quantiles_s[live], features[live])
        return Distributions(quantiles_s)

    def bounds_s(self, features: Features) -> tuple[Floats, Floats]:
        return np.nan_to_num(self.column(features, "snapshot.earliest_s")), np.full(len(features), np.inf)

    def rule_of_thumb(self, features: Features) -> Distributions:
        """A short history understates the machine's size, so a plan far beyond any wait yet seen is half believed."""
        planned_s = self.column(features, "by_priority_s")
        believed_s = np.minimum(planned_s, 4 * self._largest(features, ("queue.oldest_s", "queue.usual_wait_s")))
        spread = around_plan(np.sqrt(planned_s * believed_s), self.column(features, "plan_on_limits_s"))
        return Distributions(np.where(LEVELS <= 0.1, 0, spread.quantiles_s))

    def _with_snapshot(self, quantiles_s: Floats, features: Features) -> Floats:
        """The trees know the usual effect of a site's rules, so the plan counts only where it disagrees widely."""
        plan_s, on_limits_s, on_hardware_s, simulated_s = (
            self.column(features, name)
            for name in ("snapshot.plan_s", "snapshot.plan_on_limits_s", "snapshot.plan_on_hardware_s", "by_priority_s")
        )
        planned_s = around_plan(plan_s, on_limits_s).quantiles_s
        quantiles_s = np.where(self.lacks_history(features)[:, None], planned_s, quantiles_s)
        later = (plan_s > 2 * on_hardware_s + NOTABLE_DELAY_S) | (on_hardware_s > 4 * simulated_s + NOTABLE_DELAY_S)
        quantiles_s[later] = np.maximum(quantiles_s, np.minimum(planned_s, on_limits_s[:, None]))[later]
        at_once = (self.column(features, "age_s") == 0) & (on_limits_s == 0) & (simulated_s > NOTABLE_DELAY_S)
        quantiles_s[at_once, : MEDIAN_COLUMN + 1] = 0
        return quantiles_s

    def _largest(self, features: Features, names: tuple[str, ...]) -> Floats:
        largest: Floats = np.fmax.reduce([self.column(features, name) for name in names], initial=0)
        return largest


def around_plan(expected_s: Floats, on_limits_s: Floats) -> Distributions:
    """Wide intervals around a plan on expected run times, which reach at least to the plan on time limits."""
    quantiles_s = spread_around(expected_s, log_scale=0.8, offset_s=MINUTE_S).quantiles_s
    sure_s = spread_around(on_limits_s / 2, log_scale=0.4, offset_s=MINUTE_S).quantiles_s
    upper = quantiles_s > expected_s[:, None] + 1e-6
    return Distributions.of(np.where(upper, np.maximum(quantiles_s, sure_s), quantiles_s))
