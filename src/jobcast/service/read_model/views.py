"""What the service tells its readers. Nothing here holds the name of a user, a project or a job.

Times are UTC epoch seconds. Each `Distributions` has one row, in seconds from the `time` of the record that holds it.
"""

from dataclasses import dataclass

from jobcast.core.forecasts import Distributions
from jobcast.core.replies import JobFacts


@dataclass(frozen=True)
class Location:
    system: str
    queue: str | None = None  # None for all of its queues.


@dataclass(frozen=True)
class Readiness:
    ready: bool
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class ServedJob(JobFacts):
    time: float
    start: Distributions | None  # None unless it is pending and a forecast is meaningful.
    finish: Distributions | None


@dataclass(frozen=True)
class JobPage:
    total: int  # Of the jobs that match.
    offset: int
    jobs: tuple[ServedJob, ...]
