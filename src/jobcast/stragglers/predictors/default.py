"""The default: flag a task once the time that a flag may save outweighs the risk that it is false."""

import numpy as np

from jobcast.stragglers.predictors.base import Checkpoint
from jobcast.stragglers.rows import Mask
from jobcast.stragglers.settings import AUTO_PERCENTILE, MonitorSettings

_ESTIMATE_PENALTY = 2.5
"""An estimated percentile runs low whenever short tasks come first, so a false flag is weighed this much more."""
_SURE_ODDS = 22.0
"""However little time is left to save, odds of this many times the cost of a false flag are enough."""


class DefaultPredictor:
    def __init__(self, settings: MonitorSettings) -> None:
        self._false_flag_cost = settings.caution / (1 - settings.caution)
        self._flags_late_tasks = settings.flags_late_tasks
        if settings.threshold.is_auto and not self._flags_late_tasks:
            self._false_flag_cost *= _ESTIMATE_PENALTY
        elif (percentile := settings.threshold.percentile) and percentile < AUTO_PERCENTILE:
            # Where stragglers are common, their share alone must not be enough to flag every task.
            self._false_flag_cost *= (100 / percentile - 1) / (100 / AUTO_PERCENTILE - 1)

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        forecast, ages_s = checkpoint.forecast, checkpoint.ages_s
        if self._flags_late_tasks:
            # A person should be told what is nearly sure. Until a task outlives the median, waiting costs little.
            chance, gain = forecast.chance_late, np.where(ages_s > forecast.model.typical_s, 1, 0.5) / _SURE_ODDS
        else:
            chance, gain = forecast.model_chance, np.maximum(1 - ages_s / forecast.threshold_s, 1 / _SURE_ODDS)
        worth_it: Mask = chance * gain >= (1 - chance) * self._false_flag_cost
        return worth_it | (ages_s > forecast.threshold_s)
