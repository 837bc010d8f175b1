"""The spread of log run times around a prediction: logistic in the middle, with tails that fall off as a power.

Heavy tails matter: a task that is far overdue is expected to need much longer still, not to end any moment.
"""

import numpy as np

from jobcast.runtime.compiled import kernel
from jobcast.stragglers.rows import Floats

_TAIL_INDEX = 3


def log_survival(z: Floats) -> Floats:
    survival: Floats = -np.logaddexp(0, _TAIL_INDEX * np.arcsinh(z / _TAIL_INDEX))
    return survival


def beyond(z: Floats, level: float | Floats) -> Floats:
    """The quantile at `level`, given that the value exceeds `z`."""
    log_left = np.minimum(log_survival(z) + np.log1p(-level), -1e-12)
    quantile: Floats = _TAIL_INDEX * np.sinh((np.log(-np.expm1(log_left)) - log_left) / _TAIL_INDEX)
    return quantile


@kernel
def _rarity(z: float) -> float:
    """One over the chance of exceeding `z`: `log_survival` with its exponentials and logarithms cancelled."""
    u = z / _TAIL_INDEX
    return float(1 + (u + np.sqrt(u * u + 1)) ** _TAIL_INDEX)


@kernel
def _chance_beyond(limit: float, reached: float, location: float, scale: float) -> float:
    return _rarity((reached - location) / scale) / _rarity((limit - location) / scale) if reached < limit else 1.0


@kernel
def chances_beyond(limit: float, reached: Floats, location: Floats, scale: Floats) -> Floats:
    """The chance that each value exceeds `limit`, given that it exceeds `reached`."""
    chances = np.empty(len(reached))
    for row in range(len(reached)):
        chances[row] = _chance_beyond(limit, reached[row], location[row], scale[row])
    return chances


@kernel
def upper_quantile(
    ended: Floats, weights: Floats, reached: Floats, location: Floats, scale: Floats, share: float
) -> float:
    """The value that `share` of all tasks are expected to exceed. The weights of those that have ended come first."""
    wanted = share * weights.sum()
    low, high = np.inf, -np.inf
    for value in ended:
        low, high = min(low, value), max(high, value)
    for row in range(len(reached)):
        low = min(low, reached[row], location[row] - 8 * scale[row])
        high = max(high, reached[row], location[row] + 8 * scale[row])
    high += 1.0
    while high - low > 1e-3:
        middle, above = (low + high) / 2, 0.0
        for row in range(len(ended)):
            above += weights[row] * (ended[row] > middle)
        for row in range(len(reached)):
            above += weights[len(ended) + row] * _chance_beyond(middle, reached[row], location[row], scale[row])
        low, high = (middle, high) if above > wanted + 1e-9 else (low, middle)
    return float(high)


@kernel
def shift_odds(chances: Floats, wanted: float, slack: float) -> Floats:
    """Multiply all odds alike, until the chances add up to `wanted`, give or take `slack` per unit of log odds."""
    shifted = chances.copy()
    low, high, shift = -20.0, 20.0, 0.0
    for _ in range(40):
        factor = np.exp(shift)
        excess, slope = slack * shift - wanted, slack
        for row, chance in enumerate(chances):
            shifted[row] = chance * factor / (1 - chance + chance * factor)
            excess += shifted[row]
            slope += shifted[row] * (1 - shifted[row])
        if abs(excess) < 1e-3 * slope:
            break
        low, high = (low, shift) if excess > 0 else (shift, high)
        shift -= excess / slope
        if not low < shift < high:
            shift = (low + high) / 2
    return shifted
