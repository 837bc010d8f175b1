"""The types that `wait`, `would`, `finish` and `Client` return. Their fields are those of the JSON."""

from jobcast.core.answers import Advice, Alternative, JobAnswer, JobsAnswer, Offer, OffersAnswer, TimeForecast
from jobcast.core.replies import JobForecast, JobForecasts, MissingJob, QueueForecast, Ranking, Wait
from jobcast.core.statuses import (
    Counts,
    Errors,
    JobMeans,
    JobStatistics,
    QueueStatus,
    SystemStatus,
    TrackRecord,
    WaitsOfSize,
    WaitStatistics,
)

__all__ = [
    "Advice",
    "Alternative",
    "Counts",
    "Errors",
    "JobAnswer",
    "JobForecast",
    "JobForecasts",
    "JobMeans",
    "JobStatistics",
    "JobsAnswer",
    "MissingJob",
    "Offer",
    "OffersAnswer",
    "QueueForecast",
    "QueueStatus",
    "Ranking",
    "SystemStatus",
    "TimeForecast",
    "TrackRecord",
    "Wait",
    "WaitStatistics",
    "WaitsOfSize",
]
