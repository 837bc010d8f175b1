"""What the service tells its readers. Nothing here holds the name of a user, a project or a job.

Times are UTC epoch seconds. Each `Distributions` has one row, in seconds from the `time` of the record that holds it.
"""

from dataclasses import dataclass

from jobcast.core.forecasts import Distributions


@dataclass(frozen=True)
class Location:
    system: str
    queue: str | None = None  # None for all of its queues.


@dataclass(frozen=True)
class Readiness:
    ready: bool
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class ServedJob:
    system: str
    job: str
    time: float
    queue: str | None
    state: str  # A `JobState`.
    standing: str | None  # What a pending job waits for: a `Blocker`.
    position: int | None  # Among the system's waiting jobs, from 1, if the feed gives their order.
    submit: float
    cpus: float | None
    nodes: float | None
    gpus: float | None
    limit_s: float | None  # None if unknown or unlimited.
    started: float | None
    ended: float | None
    scheduler_start: float | None
    start: Distributions | None  # None unless it is pending and a forecast is meaningful.
    finish: Distributions | None
    why: str | None
    reasons: tuple[str, ...]
    from_plan: bool


@dataclass(frozen=True)
class JobPage:
    total: int  # Of the jobs that match.
    offset: int
    jobs: tuple[ServedJob, ...]
