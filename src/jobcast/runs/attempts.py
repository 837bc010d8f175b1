"""The one table that the analysis works on: each attempt of a run, with what follows from the record."""

import polars as pl

from jobcast.core.columns import conform
from jobcast.core.failures import AT_LIMIT, Failure, failure_of
from jobcast.core.runs import ATTEMPT_SCHEMA, Engine, Run
from jobcast.core.tasks import SAMPLE_SCHEMA, TASK_SCHEMA, TaskSet, TaskState
from jobcast.stragglers.metrics import Glossary, MetricKind

METRIC = "metric "
"""Before a metric's name, so that it can be called anything."""
SUCCEEDED, FAILED = pl.col("state") == TaskState.SUCCEEDED.value, pl.col("failure").is_not_null()
RAN = pl.col("ran_s")
_START, _END, _TASK = pl.col("start"), pl.col("end"), ("job", "task")
_INSTANT_S = 1e-3
_REQUESTS = {"submit": "submit", "cpus": "cores", "requested_memory_bytes": "memory_limit_bytes", "limit_s": "limit_s"}
_IO_WAITS = ("io_wait_s", "shuffle_fetch_wait_s", "stage_in_s", "stage_out_s")
_SIZES = (("input_records", "shuffle_read_records"), ("input_bytes", "shuffle_read_bytes"))


class _PlainEngine(Engine):
    has_queue = False


def run_of_tasks(task_set: TaskSet, glossary: Glossary) -> Run:
    """Each attempt gets the mean of each level that was sampled while it ran, and the last value of each total."""
    tasks = _prefixed(task_set.tasks, TASK_SCHEMA).sort("start", maintain_order=True).with_row_index("row")
    samples = _prefixed(task_set.samples, SAMPLE_SCHEMA).sort("time", maintain_order=True)
    if names := [name for name in samples.columns if name.startswith(METRIC)]:
        spans = tasks.select("row", *_TASK, since=_START.fill_null(0), until=pl.coalesce(_END, "duration"))
        # Totals come at an attempt's end, which may be while a copy of it runs.
        final = samples.join(spans, left_on=[*_TASK, "time"], right_on=[*_TASK, "until"], maintain_order="left")
        earlier = samples.join(final, on=[*_TASK, "time"], how="anti", maintain_order="left").join_asof(
            spans.sort("since"), left_on="time", right_on="since", by=_TASK, check_sortedness=False
        )
        values = (pl.col(name).fill_nan(None).drop_nulls() for name in names)
        is_level = (glossary[name.removeprefix(METRIC)].kind is MetricKind.GAUGE for name in names)
        sums = [each.mean() if level else each.last() for each, level in zip(values, is_level, strict=True)]
        known = pl.concat([earlier, final], how="diagonal").group_by("row").agg(sums)
        tasks = tasks.join(known, on="row", how="left", maintain_order="left", suffix=" sampled")
        twice = [name for name in names if name in _prefixed(task_set.tasks.clear(), TASK_SCHEMA).columns]
        tasks = tasks.with_columns(pl.max_horizontal(name, f"{name} sampled") for name in twice)
        tasks = tasks.drop(f"{name} sampled" for name in twice)
    metrics = tasks.drop("row", *TASK_SCHEMA).rename(lambda name: name.removeprefix(METRIC))
    asked = [metrics[name].alias(column) for name, column in _REQUESTS.items() if name in metrics.columns]
    return Run(
        source=task_set.source,
        attempts=conform(tasks.with_columns(asked), ATTEMPT_SCHEMA),
        metrics=metrics.drop("submit", strict=False),
        expected=task_set.expected,
        engine=Engine() if asked else _PlainEngine(),
    )


def attempt_table(run: Run, horizon: float | None = None) -> pl.DataFrame:
    """In the order of the starts. An attempt with no end runs until the task's next one, or else the `horizon`.

    `ran_s` is how long it held its task up, less suspended time, and `used_s` how long it held its resources.
    """
    rows = run.attempts.with_columns(
        pl.when(each.is_finite()).then(each).alias(METRIC + each.name) for each in run.metrics
    )
    asked = pl.col("cores", "gpus", "memory_limit_bytes", "limit_s")
    rows = rows.with_columns(pl.when(asked.is_between(0, 2**60, closed="none")).then(asked))
    rows = rows.with_columns(_START.fill_null(pl.when(pl.col("duration").is_finite()).then(_first_start())))
    rows = rows.with_columns(_END.fill_null(_START + pl.col("duration")), pl.col("name").fill_null(pl.col("task")))
    rows = rows.filter(_START.is_finite(), (_END.is_finite() & (_END >= _START)).fill_null(True))
    rows = rows.sort("start", maintain_order=True).join(
        run.stages.select("job", "completed"), on="job", how="left", maintain_order="left"
    )
    horizon = horizon or rows.select(pl.max_horizontal(_START.max(), _END.max(), run.end)).item()
    # Most tasks have one attempt, and windows over so many groups are slow.
    keys = {f"same {key}": pl.struct("job", key).hash() for key in ("task", "name")}
    rows = rows.with_columns(pl.when(key.is_duplicated()).then(key).alias(name) for name, key in keys.items())

    def among(key: str, value: pl.Expr) -> pl.Expr:
        return pl.when(pl.col(f"same {key}").is_not_null()).then(value.over(f"same {key}"))

    rows = rows.with_columns(
        end=pl.coalesce(_END, among("task", _START.shift(-1)), horizon), won=among("task", _END.filter(SUCCEEDED).min())
    )
    won, suspended_s, peak_bytes = pl.col("won"), pl.col("suspended_s").fill_null(0), metric(rows, "peak_memory_bytes")
    rows = rows.with_columns(
        used_s=_END - _START - suspended_s.replace(float("inf"), 0).clip(0, _END - _START),
        end=pl.min_horizontal(_END, "completed", pl.when(won > _START).then(won)).clip(_START),
        failure=_failures(rows, pl.coalesce(among("name", peak_bytes.max()), peak_bytes)),
    )
    rows = rows.with_columns(
        ran_s=(_END - _START - suspended_s).clip(0),
        released=pl.max_horizontal("released", _END, _START + _INSTANT_S / 100),
        is_copy=among("task", ((_START.shift(-1) < _END) & ~FAILED).shift()).fill_null(False),
        retries_at=among("name", pl.when(FAILED).then(_END).shift()),
        was_done=among("name", SUCCEEDED.any()).fill_null(SUCCEEDED),
        is_final=FAILED & among("name", pl.int_range(pl.len()) == pl.len() - 1).fill_null(True) & won.is_null(),
    )
    submit = pl.when(pl.col("submit").is_not_null()).then(pl.max_horizontal("submit", "retries_at").clip(None, _START))
    shares = pl.coalesce(metric(rows, "cpu_pct") / 100, metric(rows, "cpu_share"))
    waits = [metric(rows, name) for name in _IO_WAITS]
    sizes = [pl.sum_horizontal(metric(rows, name) for name in names) for names in _SIZES]
    size = pl.coalesce(pl.when(each.max().over("job") > 0).then(each) for each in sizes)
    return rows.with_columns(
        submit=submit,
        cpu_s=pl.coalesce(metric(rows, "cpu_time_s"), shares * pl.col("used_s")),
        io_s=pl.when(pl.coalesce(waits).is_not_null()).then(pl.sum_horizontal(waits)),
        size=size,
        is_empty=(SUCCEEDED & (size == 0)).fill_null(False),
    )


def metric(attempts: pl.DataFrame, name: str) -> pl.Expr:
    """Null if the run lacks it."""
    return pl.col(METRIC + name) if METRIC + name in attempts.columns else pl.lit(None, pl.Float64)


def _first_start() -> pl.Expr:
    return _START.min().over("job").fill_null(_START.min()).fill_null(0.0)


def _failures(rows: pl.DataFrame, peak_bytes: pl.Expr) -> pl.Expr:
    """One that was cancelled has not failed. The peak is over a task's attempts, as a killed one may have none."""
    kinds = {message: failure_of(message).value for message in rows["message"].drop_nulls().unique()}
    kind = pl.col("message").replace_strict(kinds, default=Failure.ERROR.value, return_dtype=pl.String)
    is_plain, is_killed, state = kind == Failure.ERROR.value, kind == Failure.KILLED.value, pl.col("state")
    is_late = pl.coalesce("released", _END) - _START >= AT_LIMIT[Failure.TIME_LIMIT] * pl.col("limit_s")
    is_full = peak_bytes >= AT_LIMIT[Failure.MEMORY] * pl.col("memory_limit_bytes")
    has_failed = (state == TaskState.FAILED.value) | ((state == TaskState.KILLED.value) & ~is_plain)
    return pl.when(has_failed).then(
        pl.when((is_plain | is_killed) & is_late)
        .then(pl.lit(Failure.TIME_LIMIT.value))
        .when(is_killed & is_full)
        .then(pl.lit(Failure.MEMORY.value))
        .otherwise(kind)
    )


def _prefixed(table: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    return table.rename({name: METRIC + name for name in table.columns if name not in schema})
