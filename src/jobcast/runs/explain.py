"""Where a finished run's time went, what to change, and what that would gain."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from jobcast.backends import backend_named
from jobcast.core.errors import InputError, JobcastError
from jobcast.core.explanations import SAME_START_S, Explanation, SizedRequest, stage_in_words
from jobcast.core.progress import Progress, silent
from jobcast.core.reading import ReadOptions
from jobcast.core.runs import Run
from jobcast.core.tasks import TaskSet, TaskState
from jobcast.core.text import counted
from jobcast.io.parsing.checks import joined
from jobcast.io.read import Paths, Reading
from jobcast.runs.attempts import FAILED, RAN, SUCCEEDED, attempt_table, metric, run_of_tasks
from jobcast.runs.comparison import compared
from jobcast.runs.findings import IO_SHARE, Findings, held_core_s, io_wait_s
from jobcast.runs.requests import sized_requests
from jobcast.runs.simulator import HALF_SLOTS, TWICE_SLOTS, Simulator
from jobcast.runs.stragglers import SLOW, blamed, machine_scores, slow_machines, with_stragglers
from jobcast.runs.timeline import PATH_SCHEMA, RunTimeline
from jobcast.runs.training import with_training_findings
from jobcast.stragglers.metrics import Glossary
from jobcast.stragglers.watching.recorder import recorded_options

_USED = pl.col("used_s")
_TRUSTED_ERROR = 0.15
_REQUESTS_FORECAST = 3


def explain(
    run: Paths | TaskSet,
    *,
    baseline: Paths | TaskSet | None = None,
    causes: Mapping[str, str] | None = None,
    reading: ReadOptions | None = None,
    progress: Progress = silent,
) -> Explanation:
    """Tell where a run's time went, what to change, and what each change would gain.

    `run` is a Spark event log, a Nextflow trace, a scheduler's accounting, a watch's recording, a table of tasks, or
    jobs of this cluster, as in `slurm:4711`. `baseline` is an earlier run to compare it with. `causes` maps your own
    metrics to causes, as in `{"hit_rate": "cache:low"}`.
    """
    glossary = Glossary(causes or {})
    record, notes = _read(run, glossary, reading or ReadOptions(), progress)
    attempts = with_stragglers(attempt_table(record), glossary)
    scores = machine_scores(attempts)
    machines = slow_machines(scores)
    attempts = blamed(attempts, machines)
    line = RunTimeline(record, attempts)
    stages, wall_s = _stages(record, attempts, line)
    comparison = simulator = None
    if baseline is not None:
        earlier, _ = _read(baseline, glossary, reading or ReadOptions(), progress)
        earlier_attempts = attempt_table(earlier)
        comparison = compared(
            stages, wall_s, *_stages(earlier, earlier_attempts, RunTimeline(earlier, earlier_attempts))
        )
    simulated_s = {}
    if wall_s:
        simulator = Simulator(record, line, line.rows.select(SLOW | FAILED).to_series().to_numpy())
        simulated_s["as_run"] = simulator.as_run_s
        for name, change in (("half_slots", HALF_SLOTS), ("twice_slots", TWICE_SLOTS)):
            gain_s = simulator.gain_s(change)
            simulated_s[name] = wall_s - (max(gain_s, 0) if change.slots > 1 else min(gain_s, 0))
        if abs(error := simulator.as_run_s / wall_s - 1) > _TRUSTED_ERROR:
            notes.append(f"the simulator is {error:+.0%} off this run's length, so the gains in time are rough")
    failures = _failures(record, attempts)
    requests = sized_requests(attempts) if record.engine.has_queue else []
    usage = _usage(record, attempts, line)
    if requests and (usage["io_wait_s"] or 0) > IO_SHARE * (usage["task_s"] or 0):
        requests = [replace(each, cpus=None) for each in requests]
        notes.append("CPUs are not sized from this run: its tasks will use more once they wait less for storage")
    findings = Findings(record, line, simulator).ranked(failures, machines, requests, comparison)
    if _scheduler_of(run):
        requests[:_REQUESTS_FORECAST] = (_with_start(each, attempts, notes) for each in requests[:_REQUESTS_FORECAST])
    path = line.critical_path() if wall_s else PATH_SCHEMA.to_frame()
    on_path = path.group_by("stage").agg(critical_s=pl.sum("seconds"))
    stages = stages.join(on_path, on="stage", how="left", maintain_order="left")
    recorded = simulator.recorded_stages if simulator else 0
    slow = attempts.filter(SLOW).sort(RAN - pl.col("typical_s"), descending=True, maintain_order=True)
    spans = attempts.select(stage="job", start_s=pl.col("start") - line.origin, end_s=pl.col("end") - line.origin)
    explanation = Explanation(
        source=record.source,
        stage_words=(record.engine.stage_word, record.engine.stages_word),
        outcome=_outcome(record, attempts),
        wall_s=wall_s,
        idle_s=line.idle_s if wall_s else None,
        critical_path=path,
        dependencies="inferred" if not recorded else "partly inferred" if recorded < len(stages) - 1 else "recorded",
        stages=stages.with_columns(pl.col("critical_s").fill_null(0)) if wall_s else stages,
        failures=failures,
        stragglers=slow.rename({"job": "stage"}).select(
            "stage", "task", "name", "machine", "folder", "ran_s", "typical_s", "cause", "evidence", "causes", "metrics"
        ),
        slow_machines=machines if scores["machine"].n_unique() > 1 else None,
        usage=usage,
        findings=tuple(findings),
        simulated_s=simulated_s,
        requests=tuple(requests),
        config=record.engine.config(requests, findings),
        comparison=comparison,
        remarks=tuple(remarks_on(attempts)),
        notes=(*_unknowns(record, attempts), *notes),
        timeline=spans if wall_s else spans.clear(),
    )
    return explanation if record.steps is None else with_training_findings(explanation, record.steps, notes)


def remarks_on(attempts: pl.DataFrame) -> Iterator[str]:
    """On the tasks that look like stragglers and are none."""
    if len(cold := attempts.filter("cold")):
        most = cold.filter(job=cold.sort(RAN.sum().over("job"), "job")["job"][-1])
        ids = most["task"].cast(int, strict=False).sort()
        is_range = len(ids) > 2 and ids.null_count() == 0 and (ids.diff() == 1).all()
        which = f"such as tasks {ids[0]} to {ids[-1]} of" if is_range else "most of all in"
        cold_starts = f"{counted(len(cold), 'task')} ran slowly only as the first wave on a cold worker"
        yield f"{cold_starts}, {which} {most['job'][0]}"
    uneven = (
        attempts.group_by("job")
        .agg(pl.len(), pl.sum("is_empty", "used_s"))
        .filter(pl.col("is_empty") >= pl.col("len") / 2)
    )
    for job, tasks, empty, _ in uneven.filter(attempts["used_s"].sum() / 10 < _USED).sort("job").rows():
        yield f"{empty:,} of the {tasks:,} partitions of {job} are empty"
    if paused := int((attempts["suspended_s"] > 1).sum()):
        yield f"the time for which {counted(paused, 'task')} stood suspended is not counted as run time"


def _scheduler_of(given: Paths | TaskSet) -> Callable[[], Run] | None:
    name, colon, target = str(given).partition(":") if isinstance(given, str | Path) else ("", "", "")
    backend = backend_named(name) if colon and not Path(str(given)).exists() else None
    return partial(backend.run, target) if backend and backend.run else None


def _read(
    given: Paths | TaskSet, glossary: Glossary, options: ReadOptions, progress: Progress
) -> tuple[Run, list[str]]:
    if ask := _scheduler_of(given):
        return ask(), []
    if isinstance(given, TaskSet):
        run, notes = run_of_tasks(given, glossary), given.notes.lines()
    else:
        options = replace(options, units={"time": "s", **options.units}) if recorded_options(given) else options
        files = Reading(given, options, progress)
        parts = list(files.traces(whole_runs=True))
        runs = [each for each in parts if isinstance(each, Run)]
        if runs and len(parts) > 1:
            raise InputError(files.name, f"it holds {len(parts):,} runs; name one, and another as the baseline")
        sets = [each for each in parts if isinstance(each, TaskSet)]
        run = replace(runs[0] if runs else run_of_tasks(joined("", sets, files.report), glossary), source=files.name)
        notes = files.notes().lines()
    if not run.attempts.select(pl.any_horizontal(pl.col("start", "duration").is_finite()).any()).item():
        raise InputError(run.source, "it holds no task that started")
    return run, list(notes)


def _totals(attempts: pl.DataFrame) -> dict[str, pl.Expr]:
    def known_sum(amounts: pl.Expr) -> pl.Expr:
        return pl.when(amounts.count() > 0).then(amounts.sum())

    def share(used: pl.Expr, reserved: pl.Expr) -> pl.Expr:
        return known_sum(used + 0 * reserved) / known_sum(reserved + 0 * used).replace(0, None)

    gpu_s, peak_bytes = pl.col("gpus") * _USED, metric(attempts, "peak_memory_bytes")
    one_process_s = pl.when(pl.col("processes").fill_null(1) <= 1).then(_USED)
    return {
        "tasks": (~pl.col("is_copy") & pl.col("retries_at").is_null()).sum(),
        "attempts": pl.len(),
        "failed": FAILED.sum(),
        "task_s": _USED.sum(),
        "failed_s": _USED.filter(FAILED).sum(),
        "queued_s": known_sum(pl.col("start") - pl.col("submit")),
        "cpu_s": known_sum(pl.col("cpu_s")),
        "cpu_efficiency": share(pl.col("cpu_s"), pl.col("cores") * _USED),
        "gpu_efficiency": share(metric(attempts, "gpu_pct") / 100 * _USED, gpu_s),
        "memory_efficiency": share(peak_bytes * one_process_s, pl.col("memory_limit_bytes") * one_process_s),
        "gc_s": known_sum(metric(attempts, "gc_time_s") + 0 * _USED),
        "spill_bytes": known_sum(metric(attempts, "disk_spill_bytes") + 0 * _USED),
    }


def _stages(run: Run, attempts: pl.DataFrame, line: RunTimeline) -> tuple[pl.DataFrame, float | None]:
    """Those with most task time first, and the run's length."""
    has_clock, start = run.attempts["start"].count() > 0, pl.col("start").min()
    rows = attempts.group_by("job", maintain_order=True).agg(
        **_totals(attempts),
        start_s=pl.when(has_clock).then(start - line.origin),
        span_s=pl.when(has_clock).then(pl.col("end").max() - start),
        median_s=RAN.median(),
        longest_s=RAN.max(),
        input=pl.coalesce("size", metric(attempts, "read_bytes")).filter(SUCCEEDED).sum(),
    )
    rows = rows.join(run.stages.select("job", "title", "call_site"), on="job", how="left", maintain_order="left")
    rows = rows.rename({"job": "stage"}).sort("task_s", descending=True, maintain_order=True)
    return rows, line.wall_s if has_clock else None


def _usage(run: Run, attempts: pl.DataFrame, line: RunTimeline) -> dict[str, float | None]:
    wait_s = attempts.with_columns(wait_s=io_wait_s(attempts, run.engine))["wait_s"]
    held_s, busy_s = held_core_s(run, line), attempts.select((_USED * pl.col("cores")).sum()).item()
    return attempts.select(**_totals(attempts)).row(0, named=True) | {
        "io_wait_s": float(wait_s.sum()) if wait_s.count() else None,
        "held_core_s": held_s,
        "idle_core_s": held_s and max(held_s - busy_s, 0),
    }


def _failures(run: Run, attempts: pl.DataFrame) -> pl.DataFrame:
    """By stage, kind and the start of the message, as the rest often holds an address or a time."""
    gist = pl.col("message").str.extract(r"^([^:]*)")
    rows = attempts.filter(FAILED).sort(_USED, descending=True, maintain_order=True)
    groups = rows.group_by(gist.alias("gist"), stage="job", kind="failure", maintain_order=True).agg(
        message=pl.when(pl.col("message").n_unique() > 1).then(gist.first()).otherwise(pl.col("message").first()),
        attempts=pl.len(),
        never_succeeded=pl.col("is_final").sum() * (run.failed_jobs != 0),
        task_s=_USED.sum(),
        tasks=pl.struct("name", "machine", "folder"),
    )
    return groups.drop("gist").sort("task_s", descending=True, maintain_order=True)


def _outcome(run: Run, attempts: pl.DataFrame) -> str:
    ended_well = pl.col("was_done") | pl.col("is_copy") | FAILED
    failed, running, killed = attempts.select(
        pl.col("is_final").sum(),
        running=(~ended_well & (pl.col("state") == TaskState.RUNNING.value)).sum(),
        killed=(~ended_well & (pl.col("state") == TaskState.KILLED.value)).sum(),
    ).row(0)
    parts = [f"{counted(run.failed_jobs, 'job')} failed"] if run.failed_jobs else []
    if run.failed_jobs is None:
        parts += [f"{counted(failed, 'task')} failed for good"] * bool(failed)
        parts += [f"{counted(killed, 'task')} got cancelled"] * bool(killed)
    parts += [f"{counted(running, 'task')} had not ended"] * bool(running)
    has_no_end = run.start is not None and run.end is None
    parts = parts or ["nothing had failed where the log ends" if has_no_end else "it succeeded"]
    return "; ".join([*parts, *run.incidents])


def _unknowns(run: Run, attempts: pl.DataFrame) -> list[str]:
    needs = {"the length, the critical path": run.attempts["start"], "slow machines": attempts["machine"]}
    needs["the use of CPUs"] = attempts["cpu_s"] + attempts["cores"]
    if run.start is None:
        peaks = attempts.with_columns(peak=metric(attempts, "peak_memory_bytes"))["peak"]
        needs |= {"queueing": attempts["submit"], "the use of memory": peaks + attempts["memory_limit_bytes"]}
    unknown = ", ".join(what for what, column in needs.items() if not column.count())
    known = {column.name for column in (*run.attempts, *run.metrics) if column.count()}
    missing = ", ".join(name for column, name in run.engine.field_names.items() if column not in known)
    how = run.engine.how_to_record
    advice = f". Next time, {how.format(missing=missing)}" if missing or "{missing}" not in how else ""
    return [f"the record leaves unknown: {unknown}{advice}"] if unknown else []


def _with_start(request: SizedRequest, attempts: pl.DataFrame, notes: list[str]) -> SizedRequest:
    """With how much sooner it would start now than the old request, by the forecaster of `jobcast would`."""
    from jobcast.login_node.questions import would

    was = attempts.filter(job=request.stage).row(-1, named=True)
    old = (was["cores"], was["memory_limit_bytes"], was["limit_s"])
    new = tuple(
        each or before for each, before in zip((request.cpus, request.memory_bytes, request.limit_s), old, strict=True)
    )
    if (was["processes"] or 1) > 1:
        return request
    waits_s, stage = [], stage_in_words(request.stage, "job")
    try:
        for cpus, memory_bytes, limit_s in (old, new):
            answer = would(
                partition=was["queue"],
                cpus_per_task=cpus and round(cpus),
                gpus=round(was["gpus"] or 0) or None,
                mem=memory_bytes and f"{round(memory_bytes) >> 20}M",
                time=f"{max(round(limit_s / 60), 1)}m" if limit_s and limit_s < float("inf") else None,
            )
            waits_s += [offer.start.time - answer.time for offer in answer.offers[:1] if offer.start]
    except JobcastError as error:
        notes.append(f"the start of {stage} with its new request cannot be forecast: {error}")
    if len(waits_s) < 2:
        return request
    if (sooner_s := waits_s[0] - waits_s[1]) <= -SAME_START_S:
        sizes = zip(("CPUs", "memory", "time"), old, new, strict=True)
        more = " and ".join(what for what, before, now in sizes if before and now > before)
        why = f"as it asks for more {more}" if more else "though it is no larger, which is probably forecast error"
        notes.append(f"the new request of {stage} is forecast to start later, {why}")
    return replace(request, starts_sooner_s=sooner_s)
