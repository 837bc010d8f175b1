"""What a predictor is given, and what it must answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, runtime_checkable

from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.rows import Floats, Indices, Mask
from jobcast.stragglers.run_times.forecast import RunTimeForecast
from jobcast.stragglers.settings import Threshold


class Checkpoint:
    """One job at one moment. Arrays follow the rows of `job.running`."""

    def __init__(
        self, job: JobTasks, now: float, threshold: Threshold, predict: Callable[[float], RunTimeForecast]
    ) -> None:
        self.job = job
        self.now = now
        self.threshold = threshold
        self.ages_s = job.ages_s(now)
        self._predict = predict

    @cached_property
    def forecast(self) -> RunTimeForecast:
        """Worked out only if asked for, since most of the other models need it only for their flags."""
        return self._predict(self.now)

    @property
    def threshold_s(self) -> float:
        return self.forecast.threshold_s if self.threshold.seconds is None else self.threshold.seconds


class Predictor(Protocol):
    """One instance serves one job."""

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        """Which running tasks will straggle. The answer for tasks that are already flagged is not used."""


@runtime_checkable
class SelfExplaining(Protocol):
    def importances(self, checkpoint: Checkpoint, rows: Indices) -> Floats:
        """How much each of the job's metrics mattered to the prediction just made, for each of these running tasks."""


@dataclass(frozen=True)
class FinishedJob:
    """Every task of a job with its outcome. It is hindsight, which only oracles and offline methods get."""

    tasks: list[str]
    metrics: list[str]
    features: Floats
    duration_s: Floats
