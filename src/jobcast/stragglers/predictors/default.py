"""The default: flag a task once the time that a flag may save outweighs the risk that it is false."""

import numpy as np

from jobcast.stragglers.job import FEWEST_TO_COMPARE
from jobcast.stragglers.predictors.base import Checkpoint
from jobcast.stragglers.rows import Mask
from jobcast.stragglers.run_times.outlook import usual_delay_s
from jobcast.stragglers.settings import AUTO_PERCENTILE, Settings

_ESTIMATE_PENALTY = 2.5
"""An estimated threshold runs low whenever short tasks come first, so a false flag is weighed this much more."""
_SURE_ODDS = 22.0
"""However little time is left to save, odds of this many times the cost of a false flag are enough."""


class DefaultPredictor:
    def __init__(self, settings: Settings) -> None:
        self._false_flag_cost = settings.caution / (1 - settings.caution)
        self._flags_overdue = settings.threshold.is_auto and settings.min_delay_s != 0
        if settings.threshold.is_auto:
            self._false_flag_cost *= _ESTIMATE_PENALTY
        elif (percentile := settings.threshold.percentile) and percentile < AUTO_PERCENTILE:
            # Where stragglers are common, their share alone must not be enough to flag every task.
            self._false_flag_cost *= (100 / percentile - 1) / (100 / AUTO_PERCENTILE - 1)

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        chance = checkpoint.outlook.chance
        share_ahead = np.maximum(1 - checkpoint.ages_s / checkpoint.threshold_s, 1 / _SURE_ODDS)
        worth_it = chance * share_ahead >= (1 - chance) * self._false_flag_cost
        if self._flags_overdue and checkpoint.job.succeeded >= FEWEST_TO_COMPARE:
            # Once over a tenth of the tasks are slow, the estimated percentile climbs with them, and none passes it.
            model = checkpoint.outlook.model
            worth_it |= checkpoint.ages_s > model.typical_s + usual_delay_s(model.typical_s, model.spread)
        if self._flags_overdue:
            worth_it |= np.isfinite(checkpoint.outlook.least_location)
        return worth_it
