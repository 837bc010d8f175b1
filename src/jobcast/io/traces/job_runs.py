"""Any scheduler's jobs as a run: each array is a stage, and each of its elements a task."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import polars as pl

from jobcast.core.columns import conform
from jobcast.core.jobs import JOB_SCHEMA, QUEUED_AT, JobState
from jobcast.core.runs import STAGE_SCHEMA, Engine, Run
from jobcast.core.tasks import EXPECTED_SCHEMA, TaskState
from jobcast.io.parsing.checks import checked_tasks, clean_labels, of_cluster, run_of
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.source import Source

TASK_STATES = {
    JobState.RUNNING.value: TaskState.RUNNING.value,
    JobState.COMPLETED.value: TaskState.SUCCEEDED.value,
    JobState.FAILED.value: TaskState.FAILED.value,
    JobState.TIMEOUT.value: TaskState.FAILED.value,
    JobState.CANCELLED.value: TaskState.KILLED.value,
    JobState.DEADLINE.value: TaskState.KILLED.value,
    JobState.REQUEUED.value: TaskState.KILLED.value,
}
USAGE = ("cpu_time_s", "peak_memory_bytes", "read_bytes", "written_bytes", "gpu_pct")
_SCHEMA = pl.Schema(
    {LINE: pl.Int64(), **JOB_SCHEMA}
    | dict.fromkeys((*USAGE, "processes", "suspended_s"), pl.Float64())
    | dict.fromkeys(("machine", "message", "folder"), pl.String())
)
_JOB, _STATE, _NAME = pl.col("job"), pl.col("state"), pl.col("name")
# Slurm writes 700_3, PBS and LSF 700[3], and Grid Engine 700.3.
_ARRAY = _JOB.str.extract(r"^(\d+)(?:[_\[]|\.\d+$)")
_INDEX = pl.coalesce(_JOB.str.extract(r"^\d+[_\[](\d+)"), _JOB.str.extract(r"^\d+\.(\d+)$"), _JOB)


@dataclass(frozen=True)
class JobRuns:
    """Its two methods are the `tasks` and `whole_run` of a `Format`."""

    read: Callable[[Iterator[Source]], Iterator[pl.DataFrame]]
    """Gives jobs, with as many as are known of `USAGE` and of an attempt's columns `machine`, `message`, `folder`,
    `processes` and `suspended_s`."""
    engine: Engine = field(default_factory=Engine)
    tasks_in: Callable[[str], int] = lambda job: 1
    """How many of an array's tasks an id stands for."""

    def arrays(self, sources: Iterator[Source]) -> Iterator[Run]:
        """The jobs that have tasks to compare."""
        return self._runs(sources, unwanted=_ARRAY.is_null())

    def whole(self, sources: Iterator[Source]) -> Iterator[Run]:
        """Jobs outside an array are one stage if they share a name, and else each is its own."""
        return self._runs(sources, unwanted=_JOB.is_null())

    def _runs(self, sources: Iterator[Source], unwanted: pl.Expr) -> Iterator[Run]:
        seen: list[Source] = []
        parts = []
        for batch in self.read(seen.append(source) or source for source in sources):  # type: ignore[func-returns-value]
            report = seen[-1].report
            rows = of_cluster(conform(batch, _SCHEMA), seen[-1].options.cluster, report)
            parts.append(report.without(rows, "the job is not part of an array", unwanted, is_fault=False))
            report.accept(rows.height)
        if parts:
            yield self._run(seen[-1], pl.concat(parts))

    def _run(self, source: Source, rows: pl.DataFrame) -> Run:
        # Each cluster numbers its own jobs.
        prefix = (pl.col("cluster") + "/").fill_null("") if rows["cluster"].drop_nulls().n_unique() > 1 else pl.lit("")
        shared_name = pl.when(_JOB.n_unique().over("name", _ARRAY.is_null()) > 1).then(_NAME)
        rows = rows.with_columns(stage=prefix + pl.coalesce(_ARRAY, shared_name, _JOB))
        sizes = Counter[str]()
        due = rows.filter(pl.col("start").is_not_null() | (JobState.PENDING.value == _STATE))
        for stage, job in due.select("stage", "job").unique(maintain_order=True).iter_rows():
            sizes[stage] += self.tasks_in(job)
        rows = source.report.without(rows, "the task did not start", pl.col("start").is_null(), is_fault=False)
        tasks = rows.select(
            *(LINE, "start", "machine", "folder", "queue", "limit_s", "suspended_s"),
            *(metric for metric in USAGE if rows[metric].count()),
            job="stage",
            task=_INDEX,
            name=_JOB,
            end=pl.when(_STATE.ne_missing(JobState.RUNNING.value)).then("end"),
            state=_STATE.replace_strict(TASK_STATES, default=None, return_dtype=pl.String),
            # Slurm makes a task eligible only once the array's throttle lets it run.
            submit=pl.when(_ARRAY.is_null()).then(QUEUED_AT).otherwise(QUEUED_AT.min().over("stage")),
            message=pl.coalesce("message", _STATE),
            cores=pl.coalesce("allocated_cpus", "cpus"),
            gpus=pl.coalesce("allocated_gpus", "gpus"),
            memory_limit_bytes=pl.col("memory_mb") * 2**20,
            processes=pl.max_horizontal("processes", "nodes"),
        )
        return replace(
            run_of(source.name, [checked_tasks(tasks, source.report)], USAGE, source.report),
            expected=pl.DataFrame(list((+sizes).items()), EXPECTED_SCHEMA, orient="row"),
            stages=conform(clean_labels(rows.select(job="stage", title=_NAME).unique("job")), STAGE_SCHEMA),
            engine=self.engine,
        )
