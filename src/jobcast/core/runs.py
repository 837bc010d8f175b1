"""A run, with all that its engine recorded. Times are seconds on any one clock, and null means unknown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from jobcast.core.explanations import Change, RunFinding, SizedRequest, Trouble
from jobcast.core.tasks import EXPECTED_SCHEMA, TASK_SCHEMA, TaskSet, with_totals_as_samples

ATTEMPT_SCHEMA = pl.Schema(
    {
        **TASK_SCHEMA,  # A task set's `job` is a run's stage.
        "name": pl.String(),  # What its owner calls the task, and the same over its retries.
        "submit": pl.Float64(),  # From when it could have started.
        "released": pl.Float64(),  # When it gave up its slot, if staging made that later than its end.
        "suspended_s": pl.Float64(),
        "message": pl.String(),  # How it failed, in words from which `failure_of` tells the kind.
        "folder": pl.String(),
        "queue": pl.String(),
        "cores": pl.Float64(),  # This and the next three are what it had reserved.
        "gpus": pl.Float64(),
        "memory_limit_bytes": pl.Float64(),
        "limit_s": pl.Float64(),
        "processes": pl.Float64(),  # With several, its peak memory is that of the largest.
    }
)
STAGE_SCHEMA = pl.Schema(
    {
        "job": pl.String(),
        "title": pl.String(),  # Its query or job name, which unlike its id is the same in the next run.
        "call_site": pl.String(),
        "parents": pl.List(pl.String()),
        "completed": pl.Float64(),  # A task that outlives this held nothing up.
    }
)
WORKER_SCHEMA = pl.Schema(dict.fromkeys(("cores", "added", "removed"), pl.Float64()))


class Engine:
    """An engine's own words and settings. This one stands for a run of any engine."""

    stage_word, stages_word = "stage", "stages"
    has_queue = True
    """Whether a scheduler gives each task what it requests. Otherwise tasks take turns on the run's own workers."""
    how_to_record = "add the columns {missing}"
    field_names: Mapping[str, str] = {
        **{name: name for name in ("submit", "start", "machine", "cpu_time_s", "peak_memory_bytes", "input_bytes")},
        "cores": "cpus",
        "memory_limit_bytes": "requested_memory_bytes",
    }
    """What users call the attempts' columns and metrics that may be `missing`."""

    def change_for(self, trouble: Trouble) -> Change | None:
        """None leaves it to the advice that holds for every engine."""
        return None

    def config(self, requests: Sequence[SizedRequest], findings: Sequence[RunFinding]) -> str | None:
        """The requests and settings as a file that the engine reads."""
        return None


@dataclass(frozen=True, kw_only=True)
class Run:
    source: str
    attempts: pl.DataFrame
    """With `ATTEMPT_SCHEMA`."""
    metrics: pl.DataFrame
    """Any Float64 columns, with a row for each attempt."""
    totals: Sequence[str] = ()
    """The metrics that are known only at an attempt's end."""
    expected: pl.DataFrame = field(default_factory=EXPECTED_SCHEMA.to_frame)
    stages: pl.DataFrame = field(default_factory=STAGE_SCHEMA.to_frame)
    workers: pl.DataFrame = field(default_factory=WORKER_SCHEMA.to_frame)
    engine: Engine = field(default_factory=Engine)
    start: float | None = None
    end: float | None = None
    failed_jobs: int | None = None
    """Where the engine tells the outcome apart from that of the tasks."""
    incidents: Sequence[str] = ()
    steps: pl.DataFrame | None = None
    """Of a training job: `rank`, `host`, `stage`, `step`, `compute_s` and `work`."""

    def task_set(self) -> TaskSet:
        """The view that a predictor may see."""
        tasks = self.attempts.select(*TASK_SCHEMA).hstack(self.metrics.get_columns())
        return replace(with_totals_as_samples(self.source, tasks, self.totals), expected=self.expected)

    def with_prefix(self, prefix: str) -> "Run":
        """Set its stages apart from those of the same name in other runs."""
        job, parents = prefix + pl.col("job"), pl.col("parents").list.eval(prefix + pl.element())
        attempts, expected = self.attempts.with_columns(job=job), self.expected.with_columns(job=job)
        return replace(self, attempts=attempts, expected=expected, stages=self.stages.with_columns(parents, job=job))
