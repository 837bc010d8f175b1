"""What the backtest and the live forecaster need from a model of waits or run times."""

from collections.abc import Callable
from typing import Protocol

from jobcast.records.forecasts import Distributions, Indices
from jobcast.waits.asks import Asks
from jobcast.waits.past import Features, Past
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.timeline import Timeline

Observer = Callable[[Indices], Features]
"""Describes some jobs as the queue's state shows them now, one row each."""


class Model(Protocol):
    def lessons(self, timeline: Timeline) -> list[Asks]:
        """The asks that it wants to learn from."""

    def observer(self, state: QueueState) -> Observer: ...

    def is_due(self, past: Past) -> bool:
        """Whether it is time to learn again."""

    def learn(self, past: Past) -> None: ...

    def predict(self, features: Features) -> Distributions:
        """It must answer even if it has learned nothing."""
