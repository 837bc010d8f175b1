"""Having workers make a backtest's fits ahead of time. Each depends only on its own past, and not on earlier fits."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from jobcast.runtime.workers import Workers
from jobcast.waits.models.boosted import Boosted
from jobcast.waits.models.hazards import Hazards, fit_hazards
from jobcast.waits.past import Past


class Refits:
    def __init__(self, model: Boosted, pasts: Sequence[Past], workers: Workers) -> None:
        """`pasts` are all those that the model may be asked to learn from."""
        self._model, self._pasts, self._workers = model, pasts, workers
        self._planned: deque[Past] = deque()
        self._fits: Iterator[Hazards | None] | None = None

    def learn(self, past: Past) -> None:
        """As `model.learn`. From its first fit on, it is known when a model will be due."""
        model = self._model
        if self._fits is None and model.hazards:
            self._planned += model.due_among(each for each in self._pasts if each.now >= past.now)
            self._fits = self._workers.results([_Fit(model, each) for each in self._planned])
        while self._fits and self._planned and self._planned[0].now <= past.now:
            hazards = next(self._fits)
            if self._planned.popleft().now == past.now:
                model.fitter = lambda *arguments: hazards  # noqa: B023
        model.learn(past)
        model.fitter = fit_hazards


@dataclass(frozen=True)
class _Fit:
    """Its lessons are picked out only when it is made or sent, since those of all fits would not fit in memory."""

    model: Boosted
    past: Past

    def __call__(self) -> Hazards | None:
        arguments = self._arguments()
        return fit_hazards(*arguments) if arguments else None

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._arguments()
        return partial, (fit_hazards, *arguments) if arguments else (type(None),)

    def _arguments(self) -> tuple[Any, ...]:
        seen = self.model.lessons_to_fit(self.past)
        return (self.model.design, seen, self.model.weights(seen.features), self.model.seed) if seen else ()
