"""What the default models of waits and run times share: hazards, refitted as lessons come in."""

import abc
import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import lightgbm
import numpy as np

from jobcast.core.backtests import Moment
from jobcast.core.forecasts import LEVELS, Distributions, Floats, Mask
from jobcast.waits.models.hazards import CompiledHazards, HazardDesign, Hazards, fit_hazards
from jobcast.waits.models.protocol import Model
from jobcast.waits.past import Censored, Features, Past

FEWEST_LESSONS = 300


class Boosted(Model):
    """Until it has enough to learn from, it spreads a wide distribution around a rule of thumb."""

    is_calibrated = True
    design: HazardDesign
    most_lessons: int
    refit_share: float
    """It refits when the new lessons are this share of the old ones, so each job costs the same in any log."""

    def __init__(self, moment: Moment, seed: int) -> None:
        self.seed = seed
        self.hazards: Hazards | None = None
        self.fitter: Callable[[HazardDesign, Censored, Floats, int], Hazards | None] = fit_hazards
        self._lessons_at_fit = 0

    @abc.abstractmethod
    def rule_of_thumb(self, features: Features) -> Distributions: ...

    @abc.abstractmethod
    def weights(self, features: Features) -> Floats: ...

    def lacks_history(self, features: Features) -> Mask:
        return np.full(len(features), self.hazards is None)

    def tempered(self, learned: Distributions, features: Features) -> Distributions:
        """The trees' forecast, corrected where they are known to be weak."""
        return learned

    def is_due(self, past: Past) -> bool:
        new_count = past.ask_count() - self._lessons_at_fit
        if self.hazards is None or new_count < FEWEST_LESSONS:
            return new_count >= FEWEST_LESSONS
        return new_count >= self.refit_share * min(self._lessons_at_fit, self.most_lessons)

    def due_among(self, pasts: Iterable[Past]) -> Iterator[Past]:
        """Those at which it will be due, so long as it keeps its trees."""
        planner = copy.copy(self)
        for past in filter(planner.is_due, pasts):
            planner._lessons_at_fit = past.ask_count()
            yield past

    def learn(self, past: Past) -> None:
        self._lessons_at_fit = past.ask_count()
        if seen := self.lessons_to_fit(past):
            self.fit(seen)

    def lessons_to_fit(self, past: Past) -> Censored | None:
        seen = past.latest(self.most_lessons)
        return seen if np.isfinite(seen.duration_s).sum() >= FEWEST_LESSONS else None

    def fit(self, seen: Censored) -> None:
        self.hazards = self.fitter(self.design, seen, self.weights(seen.features), self.seed)

    def predict(self, features: Features) -> Distributions:
        learned = ~self.lacks_history(features)
        if self.hazards and learned.all():
            return self.tempered(self.hazards.predict(features), features).at_most(self.longest_s(features))
        quantiles_s = self.rule_of_thumb(features).quantiles_s
        if self.hazards and learned.any():
            quantiles_s[learned] = self.tempered(self.hazards.predict(features[learned]), features[learned]).quantiles_s
        return Distributions(quantiles_s).at_most(self.longest_s(features))

    def compiled(self) -> Self:
        """The same model, for a server, which asks often enough to gain by `CompiledHazards`."""
        model = copy.copy(self)
        model.hazards = self.hazards and CompiledHazards(self.design, self.hazards.booster)
        return model

    def as_data(self) -> dict[str, Any]:
        """All that forecasting needs, fit for JSON."""
        return {"features": self.design.names, "trees": self.hazards and self.hazards.booster.model_to_string()}

    def load(self, data: dict[str, Any]) -> None:
        if tuple(data["features"]) != self.design.names:
            raise ValueError("it was trained on other features")
        self.hazards = Hazards(self.design, lightgbm.Booster(model_str=data["trees"])) if data["trees"] else None

    def column(self, features: Features, name: str) -> Floats:
        return features[:, self.design.places[name]].astype(np.float64)


def spread_around(median_s: Floats, *, log_scale: float, offset_s: float) -> Distributions:
    """A log-logistic distribution of the duration plus `offset_s`."""
    return Distributions.of((median_s[:, None] + offset_s) * (LEVELS / (1 - LEVELS)) ** log_scale - offset_s)
