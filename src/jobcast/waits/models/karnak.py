"""Karnak (Woo, Smallen and Navarro, 2016): the mean of regression trees over five windows of recent starts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import sklearn
from scipy.special import ndtri

from jobcast.core.backtests import Moment
from jobcast.core.forecasts import LEVELS, Distributions, Floats
from jobcast.waits.asks import Asks, asks_at, asks_when
from jobcast.waits.features.karnak import QUEUED_FEATURES, UNSUBMITTED_FEATURES, karnak_features
from jobcast.waits.models.protocol import Model, Observer
from jobcast.waits.past import Experiences, Features, Past
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.timeline import Timeline
from jobcast.waits.statistics import WINDOWS_S

_REFITS_PER_WINDOW = 28
_LARGE_WINDOW_EXPERIENCES = 12_000  # A larger window is refitted less often, in proportion.
_STANDARD_SCORES = ndtri(LEVELS)


class Regressor(Protocol):
    def predict(self, features: Features) -> tuple[Floats, Floats]:
        """The mean wait of such jobs, and the standard deviation around it."""


@dataclass(frozen=True)
class Window:
    """What was learned from the jobs that started in one window."""

    fitted_at: float
    experience_count: int
    queue_codes: Floats
    queue_waits_s: Floats
    regressor: Regressor

    def predict(self, features: Features) -> tuple[Floats, Floats]:
        return self.regressor.predict(_with_queue_waits(features, self.queue_codes, self.queue_waits_s))


class Karnak(Model):
    def __init__(
        self,
        moment: Moment,
        seed: int,
        *,
        fit: Callable[[Experiences, int], Regressor],
        windows_s: tuple[int, ...] = WINDOWS_S,
        simulated_waits: bool = True,
        refits_per_window: int = _REFITS_PER_WINDOW,
    ) -> None:
        self.feature_names = UNSUBMITTED_FEATURES if moment is Moment.HYPOTHETICAL else QUEUED_FEATURES
        self.windows: dict[int, Window] = {}
        self._seed = seed
        self._fit = fit
        self._windows_s = windows_s
        self._simulated_waits = simulated_waits
        self._refits_per_window = refits_per_window

    def lessons(self, timeline: Timeline) -> list[Asks]:
        """A wait of x also teaches waits of 2x/3 and x/3, from the queue as it was that long before the start."""
        submissions = asks_at(timeline, Moment.SUBMISSION, self._seed)
        started_at = timeline.started_at[submissions["job"]]
        waited = np.isfinite(started_at) & (started_at > submissions["time"] + 1e-3)
        jobs, started_at = submissions["job"][waited], started_at[waited]
        wait_s = started_at - submissions["time"][waited]
        shares = (1 / 3, 2 / 3) if self._simulated_waits else ()
        return [submissions, *(asks_when(timeline, started_at - wait_s * x, jobs, Moment.WAITING) for x in shares)]

    def observer(self, state: QueueState) -> Observer:
        return partial(karnak_features, state)

    def is_due(self, past: Past) -> bool:
        return any(self._is_stale(window_s, past.now) for window_s in self._windows_s)

    def learn(self, past: Past) -> None:
        for window_s in self._windows_s:
            if self._is_stale(window_s, past.now):
                features, wait_s = past.ended_since(past.now - window_s)
                if len(wait_s):
                    self.windows[window_s] = self._fit_window(features[:, : len(self.feature_names)], wait_s, past.now)
                else:
                    self.windows.pop(window_s, None)

    def predict(self, features: Features) -> Distributions:
        """Karnak's plus-or-minus is symmetric, so the distribution is a normal one, cut off at zero."""
        if not self.windows:
            return Distributions(np.zeros((len(features), len(LEVELS))))
        mean_s, deviation_s = np.mean(list(self.predict_by_window(features).values()), axis=0)
        return Distributions.of(mean_s[:, None] + deviation_s[:, None] * _STANDARD_SCORES)

    def predict_by_window(self, features: Features) -> dict[int, tuple[Floats, Floats]]:
        used = features[:, : len(self.feature_names)]
        return {window_s: window.predict(used) for window_s, window in sorted(self.windows.items())}

    def _is_stale(self, window_s: int, now: float) -> bool:
        if not (window := self.windows.get(window_s)):
            return True
        slowdown = max(window.experience_count / _LARGE_WINDOW_EXPERIENCES, 1)
        return now - window.fitted_at >= slowdown * window_s / self._refits_per_window

    def _fit_window(self, features: Features, wait_s: Floats, now: float) -> Window:
        codes, queue = np.unique(features[:, 0].astype(np.float64), return_inverse=True)
        queue_waits_s = np.bincount(queue, wait_s) / np.bincount(queue)
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            regressor = self._fit(Experiences(_with_queue_waits(features, codes, queue_waits_s), wait_s), self._seed)
        return Window(now, len(wait_s), codes, queue_waits_s, regressor)


def _with_queue_waits(features: Features, codes: Floats, waits_s: Floats) -> Features:
    """A queue is a name, not a number. Ordering queues by their mean wait lets one split find the best subset."""
    place = np.minimum(np.searchsorted(codes, features[:, 0]), len(codes) - 1)
    encoded = np.array(features, order="C")
    encoded[:, 0] = np.where(codes[place] == features[:, 0], waits_s[place], waits_s.mean())
    return encoded
