"""What the backtest and the live forecaster need from a model of waits or run times."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from jobcast.core.forecasts import Distributions, Floats, Indices, Mask
from jobcast.waits.asks import Asks
from jobcast.waits.past import Features, Past
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.timeline import Timeline

Observer = Callable[[Indices], Features]
"""Describes some jobs as the queue's state shows them now, one row each."""


class Model(Protocol):
    is_calibrated: bool = False
    """Whether its intervals are stretched by how often they have held."""

    def lessons(self, timeline: Timeline) -> list[Asks]:
        """The asks that it wants to learn from."""

    def observer(self, state: QueueState) -> Observer: ...

    def is_due(self, past: Past) -> bool:
        """Whether it is time to learn again."""

    def learn(self, past: Past) -> None: ...

    def predict(self, features: Features) -> Distributions:
        """It must answer even if it has learned nothing."""

    def lacks_history(self, features: Features) -> Mask:
        """Where its answer is only a guess, and users should be told so."""
        return np.zeros(len(features), bool)

    def longest_s(self, features: Features) -> Floats:
        """What no stretched interval may exceed."""
        return np.full(len(features), np.inf)
