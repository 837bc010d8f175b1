"""What a user can choose about straggler prediction."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from jobcast.core.durations import format_duration, parse_duration_s
from jobcast.core.errors import UsageError

DEFAULT_MODEL = "default"
DEFAULT_LEARNER = "boosting"
DEFAULT_CAUTION = 0.28
AUTO_PERCENTILE = 90.0
LATE_RATIO = 1.5
QUIET_BELOW_S = 30.0
"""Nobody wants to be told of a smaller delay as it happens."""


@dataclass(frozen=True)
class Threshold:
    """The run time beyond which a task is a straggler.

    With neither field it is estimated as the job runs. A percentile alone is a request, which a replay fulfils by
    filling in the seconds from the finished job.
    """

    seconds: float | None = None
    percentile: float | None = None

    @classmethod
    def parse(cls, value: str | float) -> "Threshold":
        text = str(value).strip().lower()
        if text == "auto":
            return cls()
        if (match := re.fullmatch(r"p(\d\d(?:\.\d+)?)", text)) and float(match[1]) >= 50:
            return cls(percentile=float(match[1]))
        if not 0 < (seconds := _seconds(value)) < math.inf:
            raise UsageError(
                f"the threshold must be auto, a percentile from p50 up, or a time such as 300 or 5m, not {value!r}"
            )
        return cls(seconds=seconds)

    @property
    def is_auto(self) -> bool:
        return self.seconds is None and self.percentile is None

    def __str__(self) -> str:
        if self.percentile is not None:
            return f"p{self.percentile:g}"
        return "auto" if self.seconds is None else format_duration(self.seconds)


def parse_min_delay_s(value: str | float) -> float | None:
    """Read a duration, or `auto`, which gives None."""
    if str(value).strip().lower() == "auto":
        return None
    if not 0 <= (seconds := _seconds(value)) < math.inf:
        raise UsageError(f"the minimum delay must be auto or a time such as 0, 30 or 5m, not {value!r}")
    return seconds


def _seconds(value: str | float) -> float:
    try:
        return parse_duration_s(value) if isinstance(value, str) else float(value)
    except UsageError:
        return math.nan


@dataclass(frozen=True, kw_only=True)
class MonitorSettings:
    model: str = DEFAULT_MODEL
    learner: str = DEFAULT_LEARNER
    """The regressor inside the paper's methods."""
    threshold: Threshold = Threshold()
    min_delay_s: float | None = None
    """How much later than its siblings a task must be expected to end. None stands for `QUIET_BELOW_S`."""
    caution: float = DEFAULT_CAUTION
    """The cost of a false flag against that of a missed one, as a chance."""
    causes: Mapping[str, str] = field(default_factory=dict)
    """The user's own metrics, each with its cause and perhaps the bad direction: `{"hit_rate": "cache:low"}`."""
    explain: bool = True
    training_share: float = 0.04
    """The share of tasks that the paper's methods wait for."""
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.caution < 1:
            raise UsageError(f"the caution must lie between 0 and 1, not {self.caution:g}")

    @property
    def flags_late_tasks(self) -> bool:
        """Otherwise a straggler is one that passes a given threshold, or is in its job's slowest tenth."""
        return self.threshold.is_auto and self.min_delay_s != 0

    def late_after_s(self, typical_s: float) -> float:
        """The run time beyond which a task is late, in a job with this median."""
        return max(LATE_RATIO * typical_s, typical_s + (self.min_delay_s or QUIET_BELOW_S))


@dataclass(frozen=True, kw_only=True)
class MonitorOptions:
    """The options that decide the flags, as a user writes them and a recording keeps them."""

    model: str = DEFAULT_MODEL
    threshold: str | float = "auto"
    min_delay: str | float = "auto"
    caution: float = DEFAULT_CAUTION
    causes: Mapping[str, str] = field(default_factory=dict)
    seed: int = 0

    def settings(self, learner: str = DEFAULT_LEARNER) -> MonitorSettings:
        return MonitorSettings(
            model=self.model,
            learner=learner,
            threshold=Threshold.parse(self.threshold),
            min_delay_s=parse_min_delay_s(self.min_delay),
            caution=self.caution,
            causes=self.causes,
            seed=self.seed,
        )
