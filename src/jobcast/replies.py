"""The types that `jobcast.Client` returns. Their fields are those of the service's JSON."""

from jobcast.records.answers import Advice, TimeForecast
from jobcast.records.replies import JobForecast, JobForecasts, MissingJob, QueueForecast, Ranking, Wait
from jobcast.records.statuses import (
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
