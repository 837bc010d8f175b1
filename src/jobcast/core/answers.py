"""Answers to users' questions, in plain values, so that they can be printed, sent as JSON and read back.

Times are UTC epoch seconds. The names of the fields are those of `--json`, and must be kept.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class TimeForecast:
    """When something is forecast to happen."""

    time: float  # The median.
    low: float
    high: float
    chance_by: float | None = None  # That it has happened by the time that was asked about.


@dataclass(frozen=True)
class JobAnswer:
    """One job's status and forecasts."""

    job: str  # For several tasks of an array, the array's id.
    partition: str | None
    status: str  # What a pending job waits for, or else its state.
    tasks: int = 1
    why: str | None = None  # In plain words.
    slurm_reason: str | None = None
    slurm_start: float | None = None
    started: float | None = None
    ended: float | None = None
    start: TimeForecast | None = None  # Of the first task.
    last_start: TimeForecast | None = None
    finish: TimeForecast | None = None  # Of the last task.
    reasons: tuple[str, ...] = ()
    from_plan: bool = False
    queue: str | None = None  # These three repeat `partition` and Slurm's two, under names that fit any scheduler.
    scheduler_reason: str | None = None
    scheduler_start: float | None = None
    name: str | None = None  # A service tells this and the next only to the job's owner.
    user: str | None = None
    drop_chance: float | None = None  # That the scheduler drops it, because it cannot meet its deadline.
    outcomes: dict[str, int] = field(default_factory=dict)  # How many tasks of an array have ended, by their state.


@dataclass(frozen=True)
class Offer:
    """What a hypothetical job could expect of one partition."""

    partition: str
    start: TimeForecast | None = None
    finish: TimeForecast | None = None
    unavailable: str | None = None  # Why there is no start.
    group: str | None = None
    limit_s: float | None = None
    reasons: tuple[str, ...] = ()
    from_plan: bool = False
    caution: str | None = None  # Why it is not the best for a user who did not name it, however soon it starts.
    queue: str | None = None  # Repeats `partition`.
    last_start: TimeForecast | None = None  # Of an array's last task, which `finish` is of too.


@dataclass(frozen=True)
class Advice:
    """A shorter limit that would start the job sooner."""

    limit_s: float
    partition: str
    sooner_s: float
    similar_jobs: int
    longest_run_s: float
    words: str


@dataclass(frozen=True)
class Alternative:
    """Another GPU type, QOS or account with which the job would finish sooner."""

    field: str  # `gpu_type`, `qos` or `account`.
    value: str
    partition: str
    sooner_s: float
    words: str


@dataclass(frozen=True, kw_only=True)
class Answer:
    system: str
    scheduler: str = "scheduler"  # Its name, where that is known.
    queue_term: str = "partition"  # What that scheduler calls one.
    time: float
    confidence: float
    by: float | None = None
    notes: tuple[str, ...] = ()  # What is missing, and what that costs.


@dataclass(frozen=True, kw_only=True)
class JobsAnswer(Answer):
    """The answer of `wait` or `finish`."""

    jobs: tuple[JobAnswer, ...] = ()


@dataclass(frozen=True, kw_only=True)
class OffersAnswer(Answer):
    """The answer of `would`."""

    offers: tuple[Offer, ...] = ()  # Soonest first, and then those that are unavailable.
    advice: Advice | None = None
    alternatives: tuple[Alternative, ...] = ()
    no_advice: str | None = None  # Why there is neither.
    best: str | None = None  # The first partition with a start and no caution, or that the user named.
