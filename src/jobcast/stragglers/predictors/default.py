"""The default: flag a task once the time that a flag may save outweighs the risk that it is false."""

import numpy as np

from jobcast.runtime.compiled import kernel
from jobcast.stragglers.job import MIN_TO_COMPARE
from jobcast.stragglers.predictors.base import Checkpoint
from jobcast.stragglers.rows import Floats, Mask
from jobcast.stragglers.run_times.forecast import usual_delay_s
from jobcast.stragglers.settings import AUTO_PERCENTILE, MonitorSettings

_ESTIMATE_PENALTY = 2.5
"""An estimated threshold runs low whenever short tasks come first, so a false flag is weighed this much more."""
_SURE_ODDS = 22.0
"""However little time is left to save, odds of this many times the cost of a false flag are enough."""


class DefaultPredictor:
    def __init__(self, settings: MonitorSettings) -> None:
        self._false_flag_cost = settings.caution / (1 - settings.caution)
        self._flags_overdue = settings.threshold.is_auto and settings.min_delay_s != 0
        if settings.threshold.is_auto:
            self._false_flag_cost *= _ESTIMATE_PENALTY
        elif (percentile := settings.threshold.percentile) and percentile < AUTO_PERCENTILE:
            # Where stragglers are common, their share alone must not be enough to flag every task.
            self._false_flag_cost *= (100 / percentile - 1) / (100 / AUTO_PERCENTILE - 1)

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        forecast = checkpoint.forecast
        worth_it = _worth_flagging(forecast.chance, checkpoint.ages_s, forecast.threshold_s, self._false_flag_cost)
        if self._flags_overdue:
            worth_it |= np.isfinite(forecast.least_location)
            if checkpoint.job.succeeded >= MIN_TO_COMPARE:
                # Once over a tenth of the tasks are slow, the estimated percentile climbs with them and none passes it.
                model = forecast.model
                worth_it |= checkpoint.ages_s > model.typical_s + usual_delay_s(model.typical_s, model.spread)
        return worth_it


@kernel
def _worth_flagging(chances: Floats, ages_s: Floats, threshold_s: float, false_flag_cost: float) -> Mask:
    worth_it = np.empty(len(chances), np.bool_)
    for row in range(len(chances)):
        share_ahead = max(1 - ages_s[row] / threshold_s, 1 / _SURE_ODDS)
        worth_it[row] = chances[row] * share_ahead >= (1 - chances[row]) * false_flag_cost
    return worth_it
