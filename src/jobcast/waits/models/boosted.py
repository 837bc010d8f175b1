"""What the default models of waits and run times share: hazards, refitted as outcomes come in."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from jobcast.core.backtests import Target
from jobcast.core.forecasts import LEVELS, Distributions, Floats, Mask
from jobcast.waits.examples import Censored, Examples
from jobcast.waits.models.hazards import HazardDesign, Hazards, fit_hazards
from jobcast.waits.models.protocol import Model, News
from jobcast.waits.queries import Features

MIN_OUTCOMES = 300
_MIN_NEW_OUTCOMES = 150
_CATCH_UP_FITS = 2  # The forecasts of the last but one are what the intervals are first calibrated on.


@dataclass
class Boosted(Model):
    """Until it has enough to learn from, it spreads a wide distribution around a rule of thumb."""

    hazards: Hazards | None = None
    examples: Examples = field(default_factory=Examples)
    outcome_count: int = 0
    due_count: int = MIN_OUTCOMES

    is_calibrated: ClassVar[bool] = True
    target: ClassVar[Target]
    design: ClassVar[HazardDesign]
    max_examples: ClassVar[int]
    refit_share: ClassVar[float]
    """It refits when the new outcomes are this share of the old ones, so each job costs the same in any log."""

    def rule_of_thumb(self, features: Features) -> Distributions:
        raise NotImplementedError

    def weights(self, features: Features) -> Floats:
        raise NotImplementedError

    def lacks_history(self, features: Features) -> Mask:
        return np.full(len(features), self.hazards is None)

    def learn(self, news: News, features: Features) -> Iterator[float]:
        is_example = news.queries["weight"] > 0
        ends_at = self.examples.add(news.queries[is_example], features[is_example], news.jobs, self.target)
        due = []
        while (place := self.due_count - self.outcome_count - 1) < len(ends_at):
            due.append(math.nextafter(ends_at[place], math.inf))
            self.due_count += max(_MIN_NEW_OUTCOMES, int(self.refit_share * min(self.due_count, self.max_examples)))
        self.outcome_count += len(ends_at)
        # A fit that the next replaces before any query is of no use.
        times = np.array(due)[np.diff(news.queries["time"].searchsorted(due), append=np.inf) > 0]
        times = times[max(np.sum(times <= news.catch_up_until) - _CATCH_UP_FITS, 0) :].tolist()
        for first in range(0, len(times), batch := 2 * news.workers.count):
            some = times[first : first + batch]
            fits = news.workers.results([partial(fit_hazards, self.design, self._seen(at), self.seed) for at in some])
            for time, hazards in zip(some, fits, strict=True):
                yield time
                if hazards:
                    self.hazards, self.fitted_at = hazards, time
        if times:
            self.examples.forget(times[-1], self.max_examples)

    def predict(self, features: Features) -> Distributions:
        quantiles_s, learned = np.empty((len(features), len(LEVELS))), ~self.lacks_history(features)
        if self.hazards and learned.any():
            quantiles_s[learned] = self.hazards.predict(self.design, features[learned]).quantiles_s
        if not learned.all():
            quantiles_s[~learned] = self.rule_of_thumb(features[~learned]).quantiles_s
        return Distributions(quantiles_s)

    def only_to_forecast(self) -> Self:
        return replace(self, examples=Examples())

    def column(self, features: Features, name: str) -> Floats:
        return features[:, self.design.places[name]].astype(np.float64)

    def _seen(self, now: float) -> Censored:
        seen = self.examples.as_of(now, self.max_examples, self.target)
        return seen._replace(weights=seen.weights * self.weights(seen.features))


def spread_around(median_s: Floats, *, log_scale: float, offset_s: float) -> Distributions:
    """A log-logistic distribution of the duration plus `offset_s`."""
    return Distributions.of((median_s[:, None] + offset_s) * (LEVELS / (1 - LEVELS)) ** log_scale - offset_s)
