"""The types that `jobcast.Client` returns. Their fields are those of the service's JSON."""

from jobcast.core.answers import Advice, TimeForecast
from jobcast.core.replies import JobForecast, JobForecasts, MissingJob, QueueForecast, Ranking, Wait
from jobcast.core.statuses import (
    Counts,
    Errors,
    JobMeans,
    JobStatistics,
    QueueStatus,
    SystemStatus,
    TrackRecord,
    WaitStatistics,
)

__all__ = [
    "Advice",
    "Counts",
    "Errors",
    "JobForecast",
    "JobForecasts",
    "JobMeans",
    "JobStatistics",
    "MissingJob",
    "QueueForecast",
    "QueueStatus",
    "Ranking",
    "SystemStatus",
    "TimeForecast",
    "TrackRecord",
    "Wait",
    "WaitStatistics",
]
