"""What a user asks of a forecast."""

import math
from dataclasses import dataclass
from functools import lru_cache

from jobcast.core.answers import TimeForecast
from jobcast.core.forecasts import LEVELS, Distributions, check_confidence


@dataclass(frozen=True)
class ForecastOptions:
    """How a user wants a distribution summed up."""

    confidence: float = 0.9
    by: float | None = None

    def __post_init__(self) -> None:
        check_confidence(self.confidence)

    def time_forecast(self, now: float, remaining: Distributions | None) -> TimeForecast | None:
        """Of the first row, if it has a forecast. It works on floats: NumPy would slow the busiest route by a third."""
        if remaining is None or not math.isfinite(remaining.quantiles_s[0, -1]):
            return None
        row_s = remaining.quantiles_s[0].tolist()
        median, low, high = [
            max(float(round(now + row_s[below] + share * (row_s[below + 1] - row_s[below]))), now)
            for below, share in _places(self.confidence)
        ]
        chance = None if self.by is None else round(float(remaining.chance_by(self.by - now)[0]), 3)
        return TimeForecast(median, low, high, chance)


@lru_cache(maxsize=256)
def _places(confidence: float) -> list[tuple[int, float]]:
    """Where the median and the ends of the interval lie among the quantiles: a column, and a share of the next."""
    columns = Distributions.of([range(len(LEVELS))])
    places = [float(place[0]) for place in (columns.median(), *columns.interval(confidence))]
    return [(below := min(int(place), len(LEVELS) - 2), place - below) for place in places]
