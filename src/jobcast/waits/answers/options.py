"""What a user asks of a forecast."""

from dataclasses import dataclass

import numpy as np

from jobcast.core.answers import TimeForecast
from jobcast.core.forecasts import Distributions, check_confidence


@dataclass(frozen=True)
class ForecastOptions:
    """How a user wants a distribution summed up."""

    confidence: float = 0.9
    by: float | None = None

    def __post_init__(self) -> None:
        check_confidence(self.confidence)

    def moments(self, now: float, remaining: Distributions) -> list[TimeForecast | None]:
        """None for each row that has no forecast."""
        times = np.round(now + np.column_stack([remaining.median(), *remaining.interval(self.confidence)]))
        chances = [None] * len(remaining) if self.by is None else remaining.chance_by(self.by - now).round(3).tolist()
        known = np.isfinite(times).all(axis=1).tolist()
        rows = zip(np.maximum(times, now).tolist(), chances, known, strict=True)
        return [
            TimeForecast(time, low, high, chance) if is_known else None for (time, low, high), chance, is_known in rows
        ]
