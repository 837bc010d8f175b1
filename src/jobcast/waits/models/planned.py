"""What plans of the queue add to the trees: a forecast without history, and all that a snapshot tells."""

from dataclasses import dataclass

import numpy as np

from jobcast.core.durations import MINUTE_S
from jobcast.core.forecasts import LEVELS, MEDIAN_COLUMN, Distributions, Floats
from jobcast.waits.models.boosted import Boosted, spread_around
from jobcast.waits.queries import Features

NOTABLE_DELAY_S = 5


@dataclass
class PlannedWaits(Boosted):
    def bounds_s(self, features: Features) -> tuple[Floats, Floats]:
        return np.nan_to_num(self.column(features, "snapshot.earliest_s")), np.full(len(features), np.inf)

    def rule_of_thumb(self, features: Features) -> Distributions:
        """A short history understates the machine's size, so a plan far beyond any wait yet seen is half believed."""
        planned_s = self.column(features, "by_priority_s")
        believed_s = np.minimum(planned_s, 4 * self.largest(features, ("queue.oldest_s", "queue.usual_wait_s")))
        spread = around_plan(np.sqrt(planned_s * believed_s), self.column(features, "plan_on_limits_s"))
        return Distributions(np.where(LEVELS <= 0.1, 0, spread.quantiles_s))

    def with_snapshot(self, quantiles_s: Floats, features: Features) -> Floats:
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

    def largest(self, features: Features, names: tuple[str, ...]) -> Floats:
        largest: Floats = np.fmax.reduce([self.column(features, name) for name in names], initial=0)
        return largest


def around_plan(expected_s: Floats, on_limits_s: Floats) -> Distributions:
    """Wide intervals around a plan on expected run times, which reach at least to the plan on time limits."""
    quantiles_s = spread_around(expected_s, log_scale=0.8, offset_s=MINUTE_S).quantiles_s
    sure_s = spread_around(on_limits_s / 2, log_scale=0.4, offset_s=MINUTE_S).quantiles_s
    upper = quantiles_s > expected_s[:, None] + 1e-6
    return Distributions.of(np.where(upper, np.maximum(quantiles_s, sure_s), quantiles_s))
