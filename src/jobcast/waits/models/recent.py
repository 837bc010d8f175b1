"""A baseline: the waits of the last jobs to start in the same queue."""

from dataclasses import dataclass

import numpy as np

from jobcast.core.durations import WEEK_S
from jobcast.core.forecasts import LEVELS, Distributions, Floats, Indices
from jobcast.waits.models.windows import Windowed
from jobcast.waits.queries import Features
from jobcast.waits.queue.records import Records
from jobcast.waits.queue.state import QueueState

_WAITS_KEPT = 100
_OLDEST_S = 8 * WEEK_S


@dataclass
class RecentWaits(Windowed):
    @staticmethod
    def describe(state: QueueState, wanted: Indices) -> Features:
        return state.jobs["queue_code"][wanted, None].astype(np.float32)

    def experiences(self, jobs: Records, started: Indices) -> tuple[Indices, Features, Floats]:
        waits_s = jobs["started_at"][started] - jobs["queued_at"][started]
        return started, jobs["queue_code"][started, None].astype(np.float32), waits_s

    def predict(self, features: Features) -> Distributions:
        quantiles_s, until = np.zeros((len(features), len(LEVELS))), self.fitted_at or 0.0
        span = until - _OLDEST_S, until
        for queue in np.unique(features) if self.count_between(*span) else ():
            queues, waits_s = self.started_between(*span)
            waits_s = waits_s[in_queue] if (in_queue := queues[:, 0] == queue).any() else waits_s
            quantiles_s[features[:, 0] == queue] = np.quantile(waits_s[-_WAITS_KEPT:], LEVELS)
        return Distributions(quantiles_s)
