"""What the default models of waits and run times share: hazards, refitted as lessons come in."""

import abc
from typing import Any

import lightgbm
import numpy as np

from jobcast.records.backtests import Moment
from jobcast.records.forecasts import LEVELS, Distributions, Floats, Mask
from jobcast.waits.hazards import HazardDesign, Hazards, fit_hazards
from jobcast.waits.past import Censored, Features, Past

FEWEST_LESSONS = 300


class Boosted(abc.ABC):
    """Until it has enough to learn from, it spreads a wide distribution around a rule of thumb."""

    design: HazardDesign
    most_lessons: int
    refit_share: float
    """It refits when the new lessons are this share of the old ones, so each job costs the same in any log."""

    def __init__(self, moment: Moment, seed: int) -> None:
        self.seed = seed
        self.hazards: Hazards | None = None
        self._lessons_at_fit = 0

    @abc.abstractmethod
    def rule_of_thumb(self, features: Features) -> Distributions: ...

    @abc.abstractmethod
    def weights(self, features: Features) -> Floats: ...

    def lacks_history(self, features: Features) -> Mask:
        return np.full(len(features), self.hazards is None)

    def longest_s(self, features: Features) -> Floats:
        return np.full(len(features), np.inf)

    def tempered(self, learned: Distributions, features: Features) -> Distributions:
        """The trees' forecast, corrected where they are known to be weak."""
        return learned

    def is_due(self, past: Past) -> bool:
        new_count = past.ask_count() - self._lessons_at_fit
        if self.hazards is None or new_count < FEWEST_LESSONS:
            return new_count >= FEWEST_LESSONS
        return new_count >= self.refit_share * min(self._lessons_at_fit, self.most_lessons)

    def learn(self, past: Past) -> None:
        self._lessons_at_fit = past.ask_count()
        seen = past.latest(self.most_lessons)
        if np.isfinite(seen.duration_s).sum() >= FEWEST_LESSONS:
            self.fit(seen)

    def fit(self, seen: Censored) -> None:
        self.hazards = fit_hazards(self.design, seen, self.weights(seen.features), self.seed)

    def predict(self, features: Features) -> Distributions:
        quantiles_s = self.rule_of_thumb(features).quantiles_s
        learned = ~self.lacks_history(features)
        if self.hazards and learned.any():
            quantiles_s[learned] = self.tempered(self.hazards.predict(features[learned]), features[learned]).quantiles_s
        return Distributions(quantiles_s).at_most(self.longest_s(features))

    def as_data(self) -> dict[str, Any]:
        """All that forecasting needs, fit for JSON."""
        return {"features": self.design.names, "trees": self.hazards and self.hazards.booster.model_to_string()}

    def load(self, data: dict[str, Any]) -> None:
        if tuple(data["features"]) != self.design.names:
            raise ValueError("it was trained on other features")
        self.hazards = Hazards(self.design, lightgbm.Booster(model_str=data["trees"])) if data["trees"] else None

    def column(self, features: Features, name: str) -> Floats:
        return features[:, self.design.names.index(name)].astype(np.float64)


def spread_around(median_s: Floats, *, log_scale: float, offset_s: float) -> Distributions:
    """A log-logistic distribution of the duration plus `offset_s`."""
    return Distributions.of((median_s[:, None] + offset_s) * (LEVELS / (1 - LEVELS)) ** log_scale - offset_s)
