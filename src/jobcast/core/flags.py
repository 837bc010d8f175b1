"""What the straggler monitor says: flags with their causes and advice, and how a job stands."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import polars as pl


class Cause(StrEnum):
    """Why a task is slow."""

    MEMORY = "memory"
    PROCESSOR = "processor"
    IO = "io"
    DATA_SKEW = "data_skew"
    CACHE = "cache"
    SCHEDULING = "scheduling"
    SLOW_MACHINE = "slow_machine"

    @property
    def label(self) -> str:
        return "I/O" if self is Cause.IO else self.value.replace("_", " ")


class Action(StrEnum):
    """What to do about a straggler."""

    RELAUNCH = "relaunch"
    EXCLUDE_MACHINE = "exclude_machine"
    ADD_MEMORY = "add_memory"
    SPLIT_INPUT = "split_input"
    INSPECT = "inspect"

    @property
    def copy_helps(self) -> bool:
        """A copy with the same input and the same memory would be just as slow."""
        return self not in (Action.ADD_MEMORY, Action.SPLIT_INPUT)


@dataclass(frozen=True, slots=True)
class Finding:
    """A likely cause, with its share among the causes."""

    cause: Cause
    weight: float  # Its share among the causes of one flag.
    evidence: str


class Recommendation(NamedTuple):
    action: Action
    text: str


class Interval(NamedTuple):
    """A median with the 90% interval around it."""

    low: float
    median: float
    high: float


NO_EVIDENCE = "the metrics do not explain it"
NO_METRICS = "there are no metrics to explain it"


@dataclass(frozen=True, slots=True)
class Flag:
    """A warning that a running task will straggle."""

    job: str
    task: str
    time: float
    machine: str | None
    age_s: float
    chance: float  # Of running longer than the threshold.
    left_s: Interval | None  # None until a sibling has finished, or something else gives the job a scale.
    causes: tuple[Finding, ...]  # The likeliest cause first. Empty if nothing explains the flag.
    evidence: str  # That of the first cause, or a sentence saying that there is none.
    action: Action
    advice: str  # The action in words.

    @property
    def cause(self) -> Cause | None:
        return self.causes[0].cause if self.causes else None


def within_job(flag: Flag, job_left_s: Interval | None) -> Flag:
    """To show beside its job's time left, which no task outlasts. Where they conflict, the job's errs less."""
    return replace(flag, left_s=Interval(*map(min, flag.left_s, job_left_s))) if flag.left_s and job_left_s else flag


def flag_row(flag: Flag) -> dict[str, object]:
    """Plain values under the names of `FLAG_SCHEMA`, fit for JSON."""
    low, median, high = flag.left_s or (None, None, None)
    return {
        "job": flag.job,
        "task": flag.task,
        "time": flag.time,
        "machine": flag.machine,
        "age_s": flag.age_s,
        "chance": flag.chance,
        "left_low_s": low,
        "left_s": median,
        "left_high_s": high,
        "cause": flag.cause.value if flag.cause else None,
        "evidence": flag.evidence,
        "action": flag.action.value,
        "advice": flag.advice,
        "causes": cause_rows(flag.causes),
    }


def cause_rows(findings: tuple[Finding, ...]) -> list[dict[str, object]]:
    return [{"cause": each.cause.value, "weight": each.weight, "evidence": each.evidence} for each in findings]


FLAG_SCHEMA = pl.Schema(
    {
        "job": pl.String(),
        "task": pl.String(),
        "time": pl.Float64(),
        "machine": pl.String(),
        "age_s": pl.Float64(),
        "chance": pl.Float64(),
        "left_low_s": pl.Float64(),
        "left_s": pl.Float64(),
        "left_high_s": pl.Float64(),
        "cause": pl.String(),
        "evidence": pl.String(),
        "action": pl.String(),
        "advice": pl.String(),
        "causes": pl.List(pl.Struct({"cause": pl.String, "weight": pl.Float64, "evidence": pl.String})),
    }
)


@dataclass(frozen=True, slots=True)
class JobStatus:
    """A watched job's counts of tasks, and its forecast finish."""

    job: str
    time: float
    expected: int | None
    running: int
    succeeded: int
    failed: int  # Tasks whose latest attempt failed or was killed.
    flagged: int
    too_small: bool  # Too few tasks to compare, so that the absence of flags says nothing.
    typical_s: float | None  # The median run time, counting the tasks that have yet to end.
    threshold_s: float | None
    finish: Interval | None  # On the events' clock. Without `expected`, it covers only the tasks seen so far.
    suspended: int = 0
    steps: int | None = None  # Of a training job, whose tasks are its ranks.

    @property
    def left_s(self) -> Interval | None:
        """From `time` to the forecast finish."""
        return self.finish and Interval(*(end - self.time for end in self.finish))
