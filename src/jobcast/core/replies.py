"""A service's forecasts, summed up at one confidence. The names of the fields are those of its JSON, and must be kept.

Times are UTC epoch seconds. Nothing here holds the name of a user, a project or a job.
"""

from dataclasses import dataclass

from jobcast.core.answers import Advice, Alternative, TimeForecast


@dataclass(frozen=True)
class Wait:
    """How long from the reply until a start."""

    median_s: float
    low_s: float
    high_s: float


def wait_until(start: TimeForecast | None, now: float) -> Wait | None:
    return None if start is None else Wait(*(max(round(time - now), 0) for time in (start.time, start.low, start.high)))


@dataclass(frozen=True)
class JobForecast:
    """A job that was submitted. It has a `wait` and a `start` only while it is pending and can start."""

    system: str
    job: str
    queue: str | None
    state: str
    standing: str | None  # What a pending job waits for.
    position: int | None  # Among the system's waiting jobs, from 1, if the feed gives their order.
    submit: float
    cpus: float | None
    nodes: float | None
    gpus: float | None
    limit_s: float | None  # None if unknown or unlimited.
    started: float | None
    ended: float | None
    scheduler_start: float | None  # The scheduler's own estimate.
    why: str | None
    reasons: tuple[str, ...]
    from_plan: bool  # There is too little history to learn from.
    as_of: float  # When the queue was last seen.
    stale: bool  # The feed has been quiet since, so there are no forecasts.
    confidence: float
    wait: Wait | None
    start: TimeForecast | None
    finish: TimeForecast | None


@dataclass(frozen=True)
class WaitingJobs:
    """One page of a system's waiting jobs, in queue order."""

    total: int  # Of the jobs that match.
    offset: int
    jobs: tuple[JobForecast, ...]


@dataclass(frozen=True)
class MissingJob:
    """A job that was not found."""

    system: str
    job: str
    error: str


@dataclass(frozen=True)
class JobForecasts:
    """The forecasts of several jobs."""

    jobs: tuple[JobForecast, ...]
    missing: tuple[MissingJob, ...]


@dataclass(frozen=True)
class QueueForecast:
    """What a hypothetical job could expect of one queue."""

    system: str
    queue: str | None  # None if the whole system is unavailable.
    stale: bool
    group: str | None  # None in the raw format.
    wait: Wait | None
    start: TimeForecast | None
    finish: TimeForecast | None
    unavailable: str | None  # Why there is no start.
    limit_s: float | None
    reasons: tuple[str, ...]
    from_plan: bool
    advice: Advice | None
    alternatives: tuple[Alternative, ...] = ()
    last_start: TimeForecast | None = None  # Of an array's last task, which `finish` is of too.


@dataclass(frozen=True)
class Ranking:
    """Queues by their median start, to the minute, soonest first, and then those that cannot take the job."""

    time: float  # When the job is taken to be submitted.
    confidence: float
    queues: tuple[QueueForecast, ...]
