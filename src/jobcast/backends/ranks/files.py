"""A training job's steps: the files of `jobcast.ranks`, or a trace of each rank's operations."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from jobcast.core.runs import Engine, Run
from jobcast.core.tasks import TaskState
from jobcast.core.text import counted
from jobcast.io.parsing.cells import Cells
from jobcast.io.parsing.checks import run_of
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.tables import InputTable, find_table, name_key

MAX_ROWS = 20_000_000
_NAME = re.compile(r"rank-([0-9]{1,7})-of-([0-9]{1,7})\.([0-9]{1,18})\.csv")
_FIELDS = ("rank", "host", "stage", "step", "start", "compute_s", "work", "state", "optype", "start_ts", "duration")


class RankFile(NamedTuple):
    begun: int
    rank: int
    ranks: int
    path: str


class TrainingEngine(Engine):
    stage_word, stages_word, has_queue = "pipeline stage", "pipeline stages", False


def latest_run(paths: Iterable[str]) -> list[RankFile]:
    """A folder may hold several runs. The next begins where a rank begins again, or their number changes."""
    named = ((_NAME.fullmatch(PurePath(path).name), path) for path in paths)
    files = sorted(RankFile(int(name[3]), int(name[1]), int(name[2]), path) for name, path in named if name)
    run: dict[int, RankFile] = {}
    ranks = 0
    for file in files:
        if PurePath(file.path).parent == PurePath(files[-1].path).parent:
            run = {} if file.rank in run or file.ranks != ranks else run
            run[file.rank], ranks = file, file.ranks
    return [run[rank] for rank in sorted(run)]


def is_training(source: Source) -> bool:
    return not source.options.map and _table(source) is not None


def training_runs(sources: Iterator[Source]) -> Iterator[Run]:
    """To the analysis of any run, each rank is one task that lasts as long as the job."""
    tables, rows = {}, 0
    for source in sources:
        tables[source.name] = _steps(source)
        if (rows := rows + len(tables[source.name])) > MAX_ROWS:
            raise source.error(f"these are over {MAX_ROWS:,} steps of ranks, which is the limit; name one run's folder")
    latest = [file.path for file in latest_run(tables)] or list(tables)
    if earlier := len(tables) - len(latest):
        source.report.remark(f"only the latest run is read, and not {counted(earlier, 'file')} of other runs")
    steps = pl.concat(tables[name] for name in latest)
    failed = steps.filter(state="failed")["rank"].implode()
    steps = steps.drop_nulls("step").drop("state").unique(["rank", "step"], maintain_order=True)
    if steps.is_empty():
        raise source.error("it holds no step of any rank")
    start, end = steps.select(pl.min("start"), pl.max("end")).row(0)
    state = pl.when(pl.col("rank").is_in(failed)).then(pl.lit(TaskState.FAILED)).otherwise(pl.lit(TaskState.SUCCEEDED))
    tasks = (
        steps.unique("rank")
        .sort("rank")
        .select(
            job=pl.format("stage {}", "stage"),
            task=pl.format("rank {}", "rank"),
            start=pl.lit(start),
            end=pl.lit(end),
            duration=pl.lit(end - start),
            state=state.cast(pl.String),
            machine="host",
        )
    )
    run = run_of(source.name, [tasks], (), source.report)
    yield Run(source=run.source, attempts=run.attempts, metrics=run.metrics, engine=TrainingEngine(), steps=steps)


def _table(source: Source) -> InputTable | None:
    def fits(names: Sequence[str]) -> bool:
        keys = set(map(name_key, names))
        return keys >= {"rank", "step", "start", "computes"} or keys >= {
            "rank",
            "step",
            "optype",
            "startts",
            "duration",
        }

    return find_table(source, fits)


def _steps(source: Source) -> pl.DataFrame:
    def choose(names: Sequence[str]) -> dict[str, str]:
        by_key = {name_key(name): name for name in names}
        return {field: by_key[name_key(field)] for field in _FIELDS if name_key(field) in by_key}

    table = _table(source)
    assert table is not None
    is_trace = "optype" in choose(table.names)
    batches = [_rows(Cells(batch, source), is_trace=is_trace) for batch in table.batches(choose)]
    rows = pl.concat([_SCHEMA.to_frame(), *batches])
    if not is_trace:
        return rows
    # Each step of a trace has a clock of its own, so the steps are put end to end.
    spans = rows.group_by("step").agg(span_s=pl.max("end") - pl.min("start")).sort("step")
    spans = spans.select("step", start=pl.col("span_s").cum_sum() - pl.col("span_s"), end=pl.col("span_s").cum_sum())
    steps = rows.group_by("rank", "step").agg(pl.first("host", "stage", "work", "state"), pl.sum("compute_s"))
    return steps.join(spans, on="step").select(*_SCHEMA)


_SCHEMA = pl.Schema(
    dict.fromkeys(("rank", "step", "stage"), pl.Int64())
    | dict.fromkeys(("start", "end", "compute_s", "work"), pl.Float64())
    | dict.fromkeys(("host", "state"), pl.String())
)


def _rows(cells: Cells, *, is_trace: bool) -> pl.DataFrame:
    start, length_s = (
        cells.number(name) for name in (("start_ts", "duration") if is_trace else ("start", "compute_s"))
    )
    rows = cells.frame(
        **{name: cells.number(name).cast(pl.Int64, strict=False) for name in ("rank", "step")},
        stage=cells.number("stage").cast(pl.Int64, strict=False).fill_null(0),
        start=start,
        end=start + length_s,
        compute_s=length_s * cells.text("optype").str.to_lowercase().str.ends_with("compute") if is_trace else length_s,
        work=cells.number("work").fill_null(1),
        host=cells.label("host"),
        state=cells.text("state"),
    )
    is_step = (
        pl.col("step").is_not_null()
        & pl.col("end").is_finite()
        & pl.col(
            "compute_s",
        ).ge(0)
        & pl.col("work").gt(0)
    )
    is_usable = pl.col("rank").is_not_null() & (
        is_step.fill_null(False) | pl.col("state").is_not_null() & pl.col("step").is_null()
    )
    return cells.source.report.without(rows, "the step lacks a rank, a number, a time or work", ~is_usable).select(
        *_SCHEMA
    )
