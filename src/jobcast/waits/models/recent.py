"""A baseline: the waits of the last jobs to start in the same queue."""

import numpy as np

from jobcast.core.backtests import Moment
from jobcast.core.durations import WEEK_S
from jobcast.core.forecasts import LEVELS, Distributions
from jobcast.waits.asks import Asks, asks_at
from jobcast.waits.models.protocol import Model, Observer
from jobcast.waits.past import Experiences, Features, Past
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.timeline import Timeline

_WAITS_KEPT = 100
_OLDEST_S = 8 * WEEK_S


class RecentWaits(Model):
    def __init__(self, moment: Moment, seed: int) -> None:
        self._seed = seed
        self._starts = Experiences(np.empty((0, 1), np.float32), np.empty(0))

    def lessons(self, timeline: Timeline) -> list[Asks]:
        return [asks_at(timeline, Moment.SUBMISSION, self._seed)]

    def observer(self, state: QueueState) -> Observer:
        return lambda wanted: state.jobs["queue_code"][wanted].astype(np.float32)[:, None]

    def is_due(self, past: Past) -> bool:
        return True

    def learn(self, past: Past) -> None:
        self._starts = past.ended_since(past.now - _OLDEST_S)

    def predict(self, features: Features) -> Distributions:
        quantiles_s = np.zeros((len(features), len(LEVELS)))
        for queue in np.unique(features) if len(self._starts.duration_s) else ():
            in_queue = self._starts.features[:, 0] == queue
            waits_s = self._starts.duration_s[in_queue] if in_queue.any() else self._starts.duration_s
            quantiles_s[features[:, 0] == queue] = np.quantile(waits_s[-_WAITS_KEPT:], LEVELS)
        return Distributions(quantiles_s)
