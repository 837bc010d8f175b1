"""How long a finished task may have run without being a straggler."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_SHORTEST_S, _MIN_DELAY_S = 1e-3, 1.0
_ONE_DEVIATION_BELOW = 0.16
_QUIET_SPREADS, _MIN_QUIET_RATIO, _MAX_QUIET_RATIO = 3.3, 1.5, 4.5


@dataclass(frozen=True, slots=True)
class Norm:
    """What a job's finished tasks show to be usual."""

    typical_s: float
    limit_s: float
    """A task that runs longer is a straggler."""

    @classmethod
    def of(cls, durations_s: NDArray[np.float64], min_delay_s: float | None, least_s: float = _MIN_DELAY_S) -> "Norm":
        """Without a minimum delay, it is what a healthy job with this spread would not show, or else the least."""
        quick_s, typical_s = np.maximum(np.quantile(durations_s, (_ONE_DEVIATION_BELOW, 0.5)), _SHORTEST_S).tolist()
        ratio = min(max((typical_s / quick_s) ** _QUIET_SPREADS, _MIN_QUIET_RATIO), _MAX_QUIET_RATIO)
        return cls(typical_s, typical_s + (min_delay_s or max(typical_s * (ratio - 1), least_s)))
