"""What the forecaster needs from a model of waits or run times. A model is a dataclass, and is saved as its fields."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from jobcast.core.forecasts import Distributions, Floats, Indices, Mask
from jobcast.runtime.workers import Workers
from jobcast.waits.queries import Features
from jobcast.waits.queue.records import Records
from jobcast.waits.queue.state import QueueState


@dataclass(frozen=True)
class News:
    """What one update brings."""

    now: float
    jobs: Records  # As they stand after it. A fit may use only what happened before its own time.
    events: Records
    queries: Records  # In time order.
    catch_up_until: float  # Nobody waits for the forecasts before this time, so fits may be left out.
    workers: Workers


@dataclass
class Model:
    seed: int = 0
    fitted_at: float | None = None
    is_calibrated: ClassVar[bool] = False
    """Such a model is given training examples, and its intervals are corrected by how often they have held."""

    @staticmethod
    def describe(state: QueueState, wanted: Indices) -> Features:
        """The features of some jobs as the queue's state shows them now, one row each."""
        raise NotImplementedError

    def learn(self, news: News, features: Features) -> Iterator[float]:
        """Yield the time of each refit just before making it, so that the earlier queries can be forecast first.

        `features` has a row for each query.
        """
        yield from ()

    def predict(self, features: Features) -> Distributions:
        """It must answer even if it has learned nothing."""
        raise NotImplementedError

    def only_to_forecast(self) -> Self:
        """Without what only a refit needs."""
        return self

    def lacks_history(self, features: Features) -> Mask:
        """Where its answer is only a guess, and users should be told so."""
        return np.zeros(len(features), bool)

    def bounds_s(self, features: Features) -> tuple[Floats, Floats]:
        """What no forecast may leave, however it is calibrated. The least has a column for each level, or one."""
        return np.zeros((len(features), 1)), np.full(len(features), np.inf)
