"""The default: flag a task once its chance of straggling is high enough for the time that is left to save."""

import numpy as np

from jobcast.stragglers.predictors.base import Checkpoint
from jobcast.stragglers.rows import Mask
from jobcast.stragglers.settings import Settings

_LATE_ODDS = 3.0
_LATE_POWER = 4.0


class DefaultPredictor:
    def __init__(self, settings: Settings) -> None:
        self._odds = settings.caution / (1 - settings.caution)

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        # A late flag saves little, so it has to be surer than an early one.
        spent = np.minimum(checkpoint.ages_s / checkpoint.threshold_s, 1.0)
        odds = self._odds * _LATE_ODDS ** (spent**_LATE_POWER)
        return checkpoint.outlook.chance >= odds / (1 + odds)
