"""What a service tells of its systems and queues. The names of the fields are those of its JSON, and must be kept.

Times are UTC epoch seconds. Nothing here holds the name of a user, a project or a job.
"""

from dataclasses import dataclass

TRACKED_CONFIDENCE = 0.9
HISTOGRAM_EDGES_S = (0, 60, 300, 900, 1800, 3600, 7200, 14400, 28800, 86400, 259200)
"""The lower edge of each bar. The last has no upper edge."""


@dataclass(frozen=True)
class Counts:
    """The jobs and CPUs of a queue, now."""

    running: int
    waiting: int
    used_cpus: int


@dataclass(frozen=True)
class SystemStatus:
    """A system's load and freshness."""

    name: str
    title: str
    as_of: float | None  # When the queue was last seen. None until the first forecasts are made.
    stale: bool  # The feed is quiet. Counts and forecasts are those of `as_of`.
    counts: Counts | None
    total_cpus: int | None = None
    trained_at: float | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class JobMeans:
    """Means over jobs.

    Zeros if there were no jobs.
    """

    jobs: int
    cpus: float
    limit_s: float
    duration_s: float  # The wait of started jobs, and the run time of completed ones.


@dataclass(frozen=True)
class JobStatistics:
    """The jobs that started, and that ended, in a window."""

    since: float
    until: float
    started: JobMeans
    completed: JobMeans


@dataclass(frozen=True)
class WaitStatistics:
    """The waits of the jobs that started in a window."""

    window_s: int
    jobs: int
    mean_s: float
    percentiles_s: dict[int, float]  # 0, 25, 50, 75, 90, 95 and 100.
    histogram: dict[int, int]  # Jobs, by the least wait of each bar in seconds. A bar ends where the next begins.


@dataclass(frozen=True)
class WaitsOfSize:
    """A cell of a queue's heat map.

    Of the jobs of one range of sizes and of time limits that started in the last 4 weeks.
    """

    resource: str  # `cpus`, `gpus` or `nodes`.
    least: int
    most: int
    limit_s: int | None  # At most: 15 min, 1, 4, 12 or 24 h. None for longer ones, or if none is known.
    jobs: int
    median_s: float


@dataclass(frozen=True)
class QueueStatus:
    """A queue's limits, load and recent waits."""

    name: str | None  # None for the whole system.
    counts: Counts
    longest_s: float | None
    most_cpus: float | None
    is_default: bool
    job_statistics: tuple[JobStatistics, ...]  # The last hour, four hours, day and week.
    waits: tuple[WaitStatistics, ...]  # Those of the last 4 hours, day, week, 4 and 8 weeks in which a job started.
    waits_by_size: tuple[WaitsOfSize, ...] = ()  # Empty for the whole system.


@dataclass(frozen=True)
class Errors:
    """Absolute errors of forecast starts."""

    median_s: float  # Of the absolute error of the start.
    mean_s: float


@dataclass(frozen=True)
class TrackRecord:
    """How the first forecasts fared of the jobs that started in a window."""

    queue: str | None  # None for the whole system.
    window_s: int
    jobs: int
    errors: Errors
    coverage: float  # The share of starts inside the interval at TRACKED_CONFIDENCE.
    median_width_s: float
    compared_jobs: int  # Those for which the scheduler had an estimate at the same moment.
    compared_errors: Errors | None  # Ours, on those jobs.
    scheduler_errors: Errors | None
