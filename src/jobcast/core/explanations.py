"""Where a finished run's time went, and what to change. All of it is hindsight, and None means unknown."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import polars as pl

from jobcast.core.flags import Interval
from jobcast.core.task_events import Metrics

SAME_START_S = 30


def stage_in_words(stage: str, word: str) -> str:
    """In a sentence, a bare id needs the engine's word: `job 5`."""
    return f"{word} {stage}" if stage[:1].isdigit() else stage


class FindingKind(StrEnum):
    """The trouble that a change removes."""

    IDLE = "idle"
    QUEUEING = "queueing"
    FAILURES = "failures"
    OUT_OF_MEMORY = "out_of_memory"
    TIME_LIMIT = "time_limit"
    TOO_FEW_TASKS = "too_few_tasks"
    DATA_SKEW = "data_skew"
    SLOW_MACHINE = "slow_machine"
    UNEVEN_STAGES = "uneven_stages"
    UNEVEN_BATCHES = "uneven_batches"
    STRAGGLERS = "stragglers"
    MEMORY = "memory"
    IO = "io"
    OVER_REQUESTED = "over_requested"

    @property
    def label(self) -> str:
        return "waiting for storage" if self is FindingKind.IO else self.value.replace("_", " ")


@dataclass(frozen=True)
class Trouble:
    """What a back end needs to know to turn a finding into its own setting."""

    kind: FindingKind
    stage: str | None = None
    machine: str | None = None
    message: str = ""
    slots: int | None = None
    """How many tasks should run at once, where that is the change."""
    metrics: Metrics = field(default_factory=dict)
    """Of the task that stands for the rest, beside the medians of its stage as `usual`."""
    usual: Metrics = field(default_factory=dict)


class Change(NamedTuple):
    text: str
    settings: Mapping[str, str] = {}


@dataclass(frozen=True, kw_only=True)
class RunFinding:
    """A change, and its simulated gain."""

    kind: FindingKind
    stage: str | None
    machine: str | None
    saves_s: Interval | None
    saves_core_s: float
    evidence: str
    change: str
    settings: Mapping[str, str]
    detail: str = ""
    """What sets it apart from other findings of its kind."""


@dataclass(frozen=True, kw_only=True)
class SizedRequest:
    """What each task of a stage should request.

    What is None should stay as it is.
    """

    stage: str
    cpus: int | None
    memory_bytes: int | None
    limit_s: int | None
    risk: float | None
    """That a task like those seen overruns the memory or the time. None if some never ran to their end."""
    starts_sooner_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A run beside its baseline."""

    alike: bool
    baseline_wall_s: float | None
    baseline_task_s: float
    baseline_cpu_s: float | None
    stages: pl.DataFrame
    """Worst first: `extra_task_s`, `extra_queued_s`, and the `cause` of a stage that got slower."""


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Where a run's time went, and what to change."""

    source: str
    stage_words: tuple[str, str]
    """The engine's word for a stage, and its plural."""
    outcome: str
    wall_s: float | None
    idle_s: float | None
    """With no task running."""
    critical_path: pl.DataFrame
    """In order of time. Each part has its `stage`, `kind`, `start_s` and `seconds`, which add up to `wall_s`."""
    dependencies: str
    """Whether they were `recorded`, `inferred` or `partly inferred`."""
    stages: pl.DataFrame
    failures: pl.DataFrame
    stragglers: pl.DataFrame
    slow_machines: pl.DataFrame | None
    usage: Mapping[str, float | None]
    """Totals over the run, and the shares of what was reserved that were used."""
    findings: tuple[RunFinding, ...]
    """Best first. Their gains do not add."""
    simulated_s: Mapping[str, float]
    """The simulator's length of the run: `as_run`, with `half_slots` and with `twice_slots`."""
    requests: tuple[SizedRequest, ...]
    config: str | None
    comparison: Comparison | None
    remarks: tuple[str, ...]
    """On tasks that look like stragglers and are none."""
    notes: tuple[str, ...]
    """What cannot be told, and what was left out."""
    timeline: pl.DataFrame
    """Each attempt's `stage`, `start_s` and `end_s`."""
