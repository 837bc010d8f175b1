"""The last step of every reader: what holds for all jobs and all tasks, whatever their format."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import polars as pl

from jobcast.core.columns import conform
from jobcast.core.jobs import JOB_SCHEMA, JobLog, JobState, job_table
from jobcast.core.runs import ATTEMPT_SCHEMA, Run
from jobcast.core.tasks import TASK_SCHEMA, TaskSet, task_table, with_totals_as_samples
from jobcast.io.parsing.read_report import LINE, ReadReport
from jobcast.io.parsing.source import Source

_CLOCKS = "; if the clocks changed, give --timezone"
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NOT_PLAIN = r"[^ -~]|^ | $|^$"


def checked_jobs(rows: pl.DataFrame, report: ReadReport, *, keep_timeless: bool = False) -> pl.DataFrame:
    """Bring a batch to the job schema, without its impossible rows. Further columns, such as the line's, stay."""
    submit, eligible, start, end, state = map(pl.col, ("submit", "eligible", "start", "end", "state"))
    rows = clean_labels(rows)
    jobs = job_table(rows).hstack([column for column in rows if column.name not in JOB_SCHEMA])
    is_pending = state == JobState.PENDING.value
    # What a scheduler gives as the start of a waiting job, or the end of a running one, is a projection.
    jobs = jobs.with_columns(
        start=pl.when(~is_pending).then(start), end=pl.when(~is_pending & (state != JobState.RUNNING.value)).then(end)
    )
    is_timeless = submit.is_null() & start.is_null() & (state == JobState.FAILED.value)
    if not keep_timeless:
        jobs = report.without(jobs, "the job failed before any time was recorded", is_timeless, is_fault=False)
    for reason, is_bad in {
        "the job has no id": pl.col("job").is_null(),
        "the job has no submit time": submit.is_null() & ~is_timeless,
        f"the job starts before its submission{_CLOCKS}": start < submit,
        f"the job ends before it begins{_CLOCKS}": end < pl.coalesce(start, submit),
    }.items():
        jobs = report.without(jobs, reason, is_bad)
    left_while_held = (start.is_null() & (eligible > end)).fill_null(False)
    gpus = pl.col("gpus", "allocated_gpus")
    positive = pl.col("cpus", "allocated_cpus", "nodes", "memory_mb", "limit_s")
    jobs = jobs.with_columns(pl.when(start.is_not_null()).then(pl.col("allocated_cpus", "allocated_gpus")))
    jobs = jobs.with_columns(
        pl.when(gpus.is_finite() & (gpus >= 0)).then(gpus),
        pl.when(positive > 0).then(positive),
        eligible=pl.when(eligible > start).then(start).when(~left_while_held).then(eligible),
        held=start.is_null() & (pl.col("held") | left_while_held),
    )
    report.accept(jobs.height)
    return jobs


def of_cluster(jobs: pl.DataFrame, cluster: str | None, report: ReadReport) -> pl.DataFrame:
    """Without the jobs that name another cluster."""
    kept = jobs.filter(pl.col("cluster").fill_null(cluster) == cluster) if cluster else jobs
    report.count(f"rows of other clusters than {cluster}, which are left out", jobs.height - kept.height)
    return kept


def checked_log(source: Source, batches: Iterable[pl.DataFrame]) -> JobLog:
    """All the jobs of a reply, which unlike a file may have none."""
    jobs = [checked_jobs(rows, source.report).select(*JOB_SCHEMA) for rows in batches]
    source.report.accept(0)
    return JobLog(source.name, pl.concat([pl.DataFrame(schema=JOB_SCHEMA), *jobs]), source.report.notes())


def checked_tasks(rows: pl.DataFrame, report: ReadReport) -> pl.DataFrame:
    """Bring a batch to the task schema, without its impossible rows."""
    tasks = task_table(clean_labels(rows)).with_columns(pl.col(LINE).cast(pl.Int64))
    tasks = report.without(tasks, "the task has no id", pl.col("job").is_null() | pl.col("task").is_null())
    backwards = (pl.col("duration") < 0) | (pl.col("end") < pl.col("start"))
    tasks = report.without(tasks, f"the task ends before it starts{_CLOCKS}", backwards)
    report.accept(tasks.height)
    return tasks.drop(LINE)


def clean_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """Give equal names one spelling, and spell out control characters other than tabs and line breaks."""
    cleaned = []
    for column in rows.select(pl.col(pl.String).exclude("state")):
        if column.count() and not _is_plain(column):
            odd = column.filter(column.str.contains(_NOT_PLAIN)).unique()
            cleaned.append(column.replace(odd, pl.Series([clean_label(text) for text in odd], dtype=pl.String)))
    return rows.with_columns(cleaned)


def _is_plain(column: pl.Series) -> bool:
    """A quick look at all the text at once, which rules out what `_NOT_PLAIN` finds."""
    codes = np.frombuffer(b"~,%b,~" % column.str.join(",").cast(pl.Binary).item(), np.uint8)
    if codes.min() < ord(" ") or codes.max() > ord("~"):
        return False
    is_edge = (codes == ord(" ")) | (codes == ord(","))
    return not (is_edge[1:] & is_edge[:-1]).any()


def clean_label(text: str) -> str | None:
    text = unicodedata.normalize("NFC", text.replace("\r\n", "\n").strip())
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text) or None


def with_final_samples(source: Source, rows: pl.DataFrame, totals: Collection[str]) -> TaskSet:
    return with_totals_as_samples(source.name, checked_tasks(rows, source.report), totals)


def run_of(name: str, batches: Sequence[pl.DataFrame], totals: Collection[str], report: ReadReport) -> Run:
    """From batches of `checked_tasks`, whose columns beyond an attempt's are metrics."""
    report.accept(0)
    rows = _without_repeats(pl.concat([TASK_SCHEMA.to_frame(), *batches], how="diagonal_relaxed"), report)
    metrics = rows.drop(*ATTEMPT_SCHEMA, strict=False)
    known = [name for name in metrics.columns if name in totals]
    return Run(source=name, attempts=conform(rows, ATTEMPT_SCHEMA), metrics=metrics, totals=known)


def joined(name: str, parts: Sequence[TaskSet], report: ReadReport) -> TaskSet:
    report.accept(0)
    parts = [TaskSet(name, pl.DataFrame(schema=TASK_SCHEMA)), *parts]
    tasks = pl.concat([part.tasks for part in parts], how="diagonal")
    samples = pl.concat([part.samples for part in parts], how="diagonal")
    expected = pl.concat([part.expected for part in parts]).unique("job", keep="last", maintain_order=True)
    if len(kept := _without_repeats(tasks, report)) < len(tasks):
        samples = samples.unique(maintain_order=True)
    return TaskSet(name, kept, samples, expected, report.notes())


def _without_repeats(tasks: pl.DataFrame, report: ReadReport) -> pl.DataFrame:
    """The same trace may be given again, perhaps as it stood while some of its tasks still ran."""
    if tasks.select("job", "task", "start").hash_rows().n_unique() == tasks.height:
        return tasks
    has_ended = pl.col("duration").is_not_null()
    is_first = pl.struct("job", "task", "start", "duration", "machine").is_first_distinct()
    kept = tasks.filter(is_first, has_ended | ~has_ended.any().over("job", "task", "start"))
    report.count("rows that repeat an attempt of a task, which counts once", tasks.height - kept.height)
    return kept
