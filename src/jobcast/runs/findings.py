"""What to change about a run. Each change is simulated, and one that gains too little is no advice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from jobcast.core.durations import format_span
from jobcast.core.explanations import Change, Comparison, FindingKind, RunFinding, SizedRequest, Trouble, stage_in_words
from jobcast.core.failures import WHY_KILLED, Failure
from jobcast.core.flags import Cause, Interval
from jobcast.core.runs import Engine, Run
from jobcast.core.text import counted
from jobcast.runs.attempts import FAILED, METRIC, RAN, SUCCEEDED, metric
from jobcast.runs.requests import slowdown
from jobcast.runs.simulator import TWICE_SLOTS, Scenario, Simulator
from jobcast.runs.stragglers import CAUSE, ON_SLOW_MACHINE, SLOW, TYPICAL
from jobcast.runs.timeline import Floats, RunTimeline
from jobcast.stragglers.metrics import WARM_UP

MIN_GAIN = 0.02
_MIN_GAIN_S = 1.0
_MIN_MEMORY_GAIN = 0.5
_MIN_ERROR = 0.1
_STAGES_PRICED = 3
_SHORTEST_SPLIT_S = 2.0
IO_SHARE, _IO_BYTES_PER_S = 1 / 3, 1e6
_MIN_QUEUE_S = 30.0
_COPY_ENDS_AFTER = 2.5
"""Times the median: half as long again until a copy starts, and then its own run."""
# The share of its simulated gain that a change brings.
_SURE, _LIKELY, _UNSURE = Interval(0.85, 1.0, 1.05), Interval(0.5, 0.9, 1.1), Interval(0.0, 0.5, 1.0)
_FAILURE_KINDS = {Failure.MEMORY: FindingKind.OUT_OF_MEMORY, Failure.TIME_LIMIT: FindingKind.TIME_LIMIT}
_CHANGES = {
    FindingKind.IDLE: "submit each step as soon as it can run, and look at what the submitting program does between",
    FindingKind.QUEUEING: "use a queue with more room; the command `jobcast would` compares the queues",
    FindingKind.FAILURES: "mend what makes them fail",
    FindingKind.OUT_OF_MEMORY: "give them more memory from the first attempt on",
    FindingKind.TIME_LIMIT: "give them a longer limit from the first attempt on",
    FindingKind.TOO_FEW_TASKS: "split its work into {slots:,} tasks",
    FindingKind.DATA_SKEW: "split the large inputs over more tasks; for a hot key, add a random salt to it",
    FindingKind.SLOW_MACHINE: "exclude {machine}",
    FindingKind.STRAGGLERS: "see what else ran on their machines, or copy slow tasks if they are safe to run twice",
    FindingKind.MEMORY: "give them more memory, or less input each",
    FindingKind.IO: "keep their files on faster storage, such as a node's own disk",
    FindingKind.OVER_REQUESTED: "request what the tasks use, which --config writes",
}
_JOB, _USED = pl.col("job"), pl.col("used_s")


def change_for(engine: Engine, trouble: Trouble) -> Change:
    return engine.change_for(trouble) or Change(_CHANGES[trouble.kind].format(**vars(trouble)))


def trouble_of(kind: FindingKind, task: pl.DataFrame, attempts: pl.DataFrame) -> Trouble:
    """The first row of `task` stands for the trouble."""
    row = task.row(0, named=True)
    medians = attempts.filter("usual", job=row["job"]).select(pl.col(f"^{METRIC}.*$").median()).to_dicts()
    usual = {name.removeprefix(METRIC): value for each in medians for name, value in each.items()}
    metrics = {name: row[METRIC + name] for name in usual}
    machine = row["machine"] if kind is FindingKind.SLOW_MACHINE else None
    return Trouble(kind, row["job"], machine, row["message"] or "", metrics=metrics, usual=usual)


def io_wait_s(attempts: pl.DataFrame, engine: Engine) -> pl.Expr:
    """What was measured or, for a scheduler's task that moves data, the time in which it used no CPU."""
    moved = metric(attempts, "read_bytes") + metric(attempts, "written_bytes").fill_null(0)
    off_cpu_s = pl.when(engine.has_queue).then((_USED - pl.col("cpu_s")) * (moved > _IO_BYTES_PER_S * _USED))
    return pl.coalesce("io_s", off_cpu_s).clip(0, _USED)


@dataclass(frozen=True)
class _Candidate:
    trouble: Trouble
    evidence: str
    scenario: Scenario
    share: Interval
    core_s: float | None = None
    """What it saves, unless that follows from the run times."""
    is_needed: bool = False
    change: Change | None = None
    detail: str = ""


class Findings:
    def __init__(self, run: Run, timeline: RunTimeline, simulator: Simulator | None) -> None:
        """Without clock times there is no simulator, and only gains in core time can be told."""
        self._engine, self._line, self._simulator = run.engine, timeline, simulator
        sites = run.stages.select("job", site="call_site")
        self._rows = timeline.rows.join(sites, on="job", how="left", maintain_order="left").with_columns(
            pl.col("cores").fill_null(1), pl.col("site").replace("", None).fill_null(_JOB)
        )
        self._core_s = self._values(_USED * pl.col("cores"))
        self._held_core_s = held_core_s(run, timeline)

    def ranked(
        self, failures: pl.DataFrame, machines: pl.DataFrame, requests: Sequence[SizedRequest], since: Comparison | None
    ) -> list[RunFinding]:
        candidates = [*self._failures(failures), *self._storage(since), *self._requests(requests)]
        candidates += [*self._machines(machines), *self._stragglers()]
        candidates += [*self._waits(self._simulator), *self._few_tasks(self._simulator)] if self._simulator else []
        found = [finding for each in candidates if (finding := self._priced(each))]
        return sorted(found, key=lambda each: (each.saves_s.median if each.saves_s else 0, each.saves_core_s))[::-1]

    def _priced(self, candidate: _Candidate) -> RunFinding | None:
        line, share, saves_s = self._line, candidate.share, None
        core_s = float(self._core_s @ np.broadcast_to(1 - candidate.scenario.run_time, len(self._core_s)))
        core_s = core_s if candidate.core_s is None else candidate.core_s
        if simulator := self._simulator:
            gain_s = max(simulator.gain_s(candidate.scenario), 0)
            error = max(abs(simulator.as_run_s / line.wall_s - 1), _MIN_ERROR)
            most_s = min(gain_s * share.high * (1 + error), line.wall_s)
            saves_s = Interval(gain_s * share.low / (1 + error), gain_s * share.median, most_s)
            if candidate.scenario.slots <= 1:  # An application holds its workers until it ends.
                core_s = max(core_s, gain_s / line.wall_s * (self._held_core_s or 0))
        core_s *= share.median
        saves_time = saves_s and saves_s.median >= max(MIN_GAIN * line.wall_s, _MIN_GAIN_S)
        saves_cores = core_s >= max(MIN_GAIN * (self._held_core_s or self._core_s.sum()), _MIN_GAIN_S)
        if not (saves_time or (saves_cores and not self._held_core_s) or candidate.is_needed):
            return None
        trouble = candidate.trouble
        text, settings = candidate.change or change_for(self._engine, trouble)
        return RunFinding(
            kind=trouble.kind,
            stage=trouble.stage,
            machine=trouble.machine,
            saves_s=saves_s,
            saves_core_s=core_s,
            evidence=candidate.evidence,
            change=text,
            settings=dict(settings),
            detail=candidate.detail,
        )

    def _values(self, value: pl.Expr, where: pl.Expr | None = None, otherwise: float = 1.0) -> Floats:
        value = value if where is None else pl.when(where).then(value)
        return self._rows.with_columns(_=value.cast(float).fill_nan(None).fill_null(otherwise))["_"].to_numpy()

    def _costliest(self, where: pl.Expr, cost_s: pl.Expr) -> Iterator[tuple[pl.Expr, pl.DataFrame]]:
        """The places in the code where such attempts cost most, each with those attempts, the costliest first."""
        rows = self._rows.with_columns(cost_s=cost_s).filter(where).sort("cost_s", descending=True, maintain_order=True)
        sites = rows.group_by("site", maintain_order=True).agg(pl.sum("cost_s"), latest=pl.max("cost_s"))
        sites = sites.filter(pl.col("cost_s") >= MIN_GAIN * min(self._line.wall_s, float(self._rows["used_s"].sum())))
        for site in sites.sort("latest", descending=True, maintain_order=True)["site"].head(_STAGES_PRICED):
            yield where & (pl.col("site") == site), rows.filter(site=site)

    def _in_stages(self, rows: pl.DataFrame) -> str:
        others, words = rows["job"].n_unique() - 1, (self._engine.stage_word, self._engine.stages_word)
        return f" of it and {counted(others, *(f'other {word}' for word in words))}" if others else ""

    def _failures(self, failures: pl.DataFrame) -> Iterator[_Candidate]:
        for (name,), groups in failures.partition_by("kind", as_dict=True).items():
            kind, chosen = Failure(name), pl.col("failure") == name
            rows = self._rows.filter(chosen).sort(_USED.sum().over("job"), _USED, descending=True, maintain_order=True)
            if rows.is_empty():
                continue
            trouble = trouble_of(_FAILURE_KINDS.get(kind, FindingKind.FAILURES), rows, self._rows)
            evidence = f"{counted(len(rows), 'attempt')}{self._in_stages(rows)} {kind.words}"
            evidence += f" ({message})" if (message := groups["message"][0]) else ""
            evidence += f", after {format_span(float(rows['used_s'].sum()))} of task time"
            is_outside = kind in (Failure.LOST_NODE, Failure.PREEMPTED)
            outside = Change("run them on nodes that stay, or save their progress as they go") if is_outside else None
            yield _Candidate(
                trouble,
                evidence,
                Scenario(run_time=self._values(pl.lit(0), chosen & ~pl.col("is_final"))),
                _SURE,
                core_s=float(self._core_s @ self._values(chosen, otherwise=0)),
                is_needed=bool(groups["never_succeeded"].sum()) and not is_outside,
                change=Change(WHY_KILLED) if kind is Failure.KILLED else outside,
                detail="" if kind in _FAILURE_KINDS else kind.value.replace("_", " "),
            )

    def _storage(self, since: Comparison | None) -> Iterator[_Candidate]:
        # No storage takes no time, but a task that uses several cores hides part of its waits.
        wait_s, least, share = io_wait_s(self._rows, self._engine), IO_SHARE, Interval(0.3, 0.9, 2.0)
        evidence = "tasks waited {} of their {} for files or other tasks' output"
        if since and since.stages["extra_cpu_s"].count():
            waited = pl.col("extra_task_s") - pl.col("extra_cpu_s").clip(0)
            slower = since.stages.filter(waited > pl.col("extra_task_s") / 2, pl.col("extra_task_s") > 0)
            if self._engine.has_queue and (slower["cause"] == "slower_work").any():
                slower = slower.filter(~pl.col("cause").is_in(["more_work", "failures"]).fill_null(False))
                extra_s = _JOB.replace_strict(slower["stage"], slower["extra_task_s"], default=0)
                wait_s, least, share = extra_s * _USED / _USED.sum().over("job"), MIN_GAIN, _SURE._replace(low=0.5)
                evidence = "for the baseline's CPU time, tasks took {} longer, of {} in all"
        rows = self._rows.with_columns(wait_s=wait_s.fill_nan(None)).sort(pl.sum("wait_s").over("job"), descending=True)
        total_s, task_s = float(rows["wait_s"].sum()), float(rows["used_s"].sum())
        if total_s > least * task_s:
            evidence = evidence.format(format_span(total_s), format_span(task_s))
            scenario = Scenario(run_time=self._values(1 - wait_s / _USED))
            most = stage_in_words(rows["job"][0], self._engine.stage_word)
            yield _Candidate(Trouble(FindingKind.IO), f"{evidence}; most in {most}", scenario, share)

    def _requests(self, requests: Sequence[SizedRequest]) -> Iterator[_Candidate]:
        def sized(field: str, asked: str) -> pl.Expr:
            amounts = {each.stage: getattr(each, field) for each in requests}
            return pl.min_horizontal(_JOB.replace_strict(amounts, default=None, return_dtype=pl.Float64), asked)

        asked_bytes = pl.col("memory_limit_bytes")
        cores = self._values(sized("cpus", "cores"))
        memory = self._values(sized("memory_bytes", "memory_limit_bytes"), asked_bytes.is_not_null(), 0)
        run_time = slowdown(
            self._values(pl.min_horizontal(pl.col("cpu_s") / _USED, "cores"), pl.col("cpu_s") > 0, 0), cores
        )
        used_s = self._values(_USED)
        spared_s, byte_s = self._core_s - cores * used_s * run_time, self._values(asked_bytes * _USED, otherwise=0)
        memory_gain = 1 - float(memory @ used_s) / (byte_s.sum() or np.nan)
        shares = {"CPUs": spared_s.sum() / (self._core_s.sum() or np.nan), "memory": memory_gain}
        if spare := [f"{share:.0%} of the {what}" for what, share in shares.items() if share >= MIN_GAIN]:
            most = spared_s if shares["CPUs"] >= MIN_GAIN else byte_s - memory * used_s
            stage = self._rows.select("job", most=most).group_by("job").sum().sort("most", "job")["job"][-1]
            yield _Candidate(
                Trouble(FindingKind.OVER_REQUESTED, stage),
                f"the run's tasks can do without {' and '.join(spare)} that they reserved",
                Scenario(run_time=run_time, cores=cores, memory_bytes=memory),
                _SURE._replace(low=0.0),  # What held tasks back may have been a limit on their number.
                core_s=max(float(spared_s.sum()), 0),
                is_needed=memory_gain >= _MIN_MEMORY_GAIN,
            )

    def _machines(self, machines: pl.DataFrame) -> Iterator[_Candidate]:
        for machine, ratio, evidence in machines.select("machine", "slowdown", "evidence").head(_STAGES_PRICED).rows():
            mended = Scenario(run_time=self._values(pl.lit(1 / ratio), pl.col("machine") == machine))
            others = 1 - 1 / self._rows["machine"].drop_nulls().n_unique()
            left_out = replace(mended, slots=others, keeps_spare_slots=self._engine.has_queue)
            candidate = _Candidate(Trouble(FindingKind.SLOW_MACHINE, machine=machine), evidence, left_out, _LIKELY)
            if self._simulator and self._simulator.gain_s(left_out) < MIN_GAIN * self._line.wall_s:
                change = Change(f"have {machine} repaired or replaced; removing it without a replacement gains little")
                candidate = replace(candidate, scenario=mended, change=change)
            yield candidate

    def _stragglers(self) -> Iterator[_Candidate]:
        rows, slow = self._rows, SLOW & ~FAILED & (~ON_SLOW_MACHINE | (Cause.DATA_SKEW.value == CAUSE))
        is_skewed = CAUSE.eq_missing(Cause.DATA_SKEW.value)
        spills = metric(rows, "memory_spill_bytes") > 0
        pressed = pl.any_horizontal(
            spills,
            metric(rows, "memory_pressure") > 0,
            metric(rows, "gc_time_s") > pl.max_horizontal(0.15 * RAN, 5),
            metric(rows, "peak_memory_bytes") > 0.9 * pl.col("memory_limit_bytes"),
        )
        lacks_memory = (CAUSE.eq_missing(Cause.MEMORY.value) & pressed).fill_null(False)
        # A task that used more CPU time had more to do, and would take as long again.
        more_cpu_s = pl.col("cpu_s") - pl.col("cpu_s").filter(SUCCEEDED).median().over("job")
        has_more_work = (more_cpu_s > (RAN - TYPICAL) / 2).fill_null(False)
        is_unlucky = (
            ~is_skewed & CAUSE.ne_missing(Cause.MEMORY.value) & ~has_more_work & (RAN > _COPY_ENDS_AFTER * TYPICAL)
        )
        kinds = {FindingKind.DATA_SKEW: is_skewed, FindingKind.MEMORY: lacks_memory, FindingKind.STRAGGLERS: is_unlucky}
        for kind, where in kinds.items():
            for chosen, tasks in self._costliest(slow & where, RAN - TYPICAL):
                worst = tasks.row(0, named=True)
                evidence = (
                    f"{counted(len(tasks), 'task')}{self._in_stages(tasks)} ran up to {format_span(worst['ran_s'])}, "
                    f"against a median of {format_span(worst['typical_s'])}; task {worst['name']}: {worst['evidence']}"
                )
                if kind is FindingKind.STRAGGLERS:
                    scenario = Scenario(run_time=self._values(_COPY_ENDS_AFTER * TYPICAL / RAN, chosen))
                elif kind is FindingKind.MEMORY and not tasks.select(spills.any()).item():
                    scenario = Scenario(run_time=self._values(TYPICAL / RAN, chosen))
                else:
                    scenario = Scenario(pieces=self._values((RAN / TYPICAL).ceil().clip(1, 1000), chosen))
                share = _LIKELY if worst["cause"] else _UNSURE
                yield _Candidate(trouble_of(kind, tasks, rows), evidence, scenario, share)

    def _waits(self, simulator: Simulator) -> Iterator[_Candidate]:
        line, (starts, lengths) = self._line, self._line.gaps
        if line.idle_s > MIN_GAIN * line.wall_s:
            evidence = f"no task ran for {format_span(line.idle_s)}, of which {format_span(lengths.max())} in one piece"
            after = line.rows["job"][int(line.start.searchsorted(starts[lengths.argmax()])) :].first()
            evidence += f" before {stage_in_words(str(after), self._engine.stage_word)}" if after else " at the end"
            yield _Candidate(
                Trouble(FindingKind.IDLE), evidence, Scenario(without_idle=True), _LIKELY._replace(low=0.2)
            )
        if not line.has_queue or np.isnan(line.submit).all():
            return
        if simulator.outside_queue_s > _MIN_QUEUE_S:
            evidence = (
                f"tasks waited up to {format_span(simulator.outside_queue_s)} in the queue while none of them ran"
            )
            scenario = Scenario(without_outside_queue=True)
            yield _Candidate(Trouble(FindingKind.QUEUEING), evidence, scenario, _UNSURE, detail="with no task running")
        most = int(line.in_use(np.ones(len(line.start)), line.start).max())
        evidence = (
            f"tasks queued for {format_span(np.nansum(line.start - line.submit))}, and at most {most:,} ran at once"
        )
        trouble = Trouble(FindingKind.QUEUEING, slots=2 * most)
        change = self._engine.change_for(trouble) or Change("let twice as many tasks run at once")
        yield _Candidate(trouble, evidence, TWICE_SLOTS, _SURE._replace(low=0.5), change=change)

    def _few_tasks(self, simulator: Simulator) -> Iterator[_Candidate]:
        """Where tasks take turns on the run's own workers, a stage of few leaves the other cores idle."""
        slots = pl.lit((simulator.slots / simulator.cores).round())
        # Without a record of the workers, only a stage with more tasks shows that there were more slots.
        slots_known = slots if self._held_core_s else slots.clip(None, pl.len().over("job").max())
        self._rows = rows = self._rows.with_columns(slots=slots_known)
        has_data = SUCCEEDED & ~pl.col("is_empty")
        pieces = pl.col("slots") // has_data.sum().over("job")
        is_long = ~SLOW & (pl.max_horizontal(metric(rows, WARM_UP), _SHORTEST_SPLIT_S) < RAN)
        is_long &= RAN.filter(has_data).median().over("job") > _SHORTEST_SPLIT_S
        for chosen, tasks in self._costliest(has_data & is_long & (pieces >= 2) & (not self._engine.has_queue), RAN):
            stage, count = rows.filter(job=tasks["job"][0]), int(tasks["slots"][0])
            busy, empty = stage.select(has_data.sum().alias("busy"), pl.col("is_empty").sum()).row(0)
            evidence = f"{counted(busy, 'task')} for {count:,} slots ran up to {format_span(tasks['ran_s'][0])}"
            evidence += f", as {empty:,} of its {busy + empty:,} partitions are empty" if empty else ""
            if others := tasks["job"].n_unique() - 1:
                evidence += f", and likewise in {others:,} more from the same code"
            kind = FindingKind.DATA_SKEW if empty >= busy else FindingKind.TOO_FEW_TASKS
            trouble = replace(trouble_of(kind, tasks, rows), slots=count)
            scenario = Scenario(pieces=self._values(pieces, chosen))
            yield _Candidate(trouble, evidence, scenario, _LIKELY, detail="empty partitions" * (empty >= busy))


def held_core_s(run: Run, timeline: RunTimeline) -> float | None:
    """By the run's own workers, whether busy or not."""
    end = timeline.origin + timeline.wall_s
    alive_s = pl.col("removed").fill_null(end).clip(None, end) - pl.col("added").fill_null(timeline.origin)
    return float(run.workers.select((pl.col("cores") * alive_s.clip(0)).sum()).item()) or None
