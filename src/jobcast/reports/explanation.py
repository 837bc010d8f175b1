"""The analysis of a run in words and tables, for a terminal or a page."""

import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import polars as pl

from jobcast.core.durations import format_span
from jobcast.core.explanations import SAME_START_S, Explanation, RunFinding, stage_in_words
from jobcast.core.failures import Failure
from jobcast.core.flags import Cause
from jobcast.core.text import counted, format_bytes
from jobcast.reports.table import Table

_PARTS = {"idle": "with no task running", "retries": "in attempts that failed"}
_ROWS_LISTED, _STAGES_DRAWN, _BINS = 200, 40, 250


class Story:
    def __init__(self, run: Explanation) -> None:
        self.run, (self._word, self._words) = run, run.stage_words
        self._hidden = "queued_s" if run.usage["held_core_s"] else ""  # On a run's own workers, taking turns is usual.
        # Nextflow's names carry their whole path of subworkflows, of which as little is shown as tells them apart.
        names = run.stages["stage"]
        tails = [names.str.extract(f"((?:[^:]*:){{0,{depth}}}[^:]*)$") for depth in range(8)]
        shortest = pl.select(pl.coalesce(*(pl.when(each.is_unique()).then(each) for each in tails), names)).to_series()
        self._short: dict[str | None, str] = dict(zip(names, shortest, strict=True))

    def name(self, text: str | None) -> str:
        """Of a stage, or of a task that is named after one."""
        stage, space, rest = (text or "").partition(" ")
        return self._short.get(text) or self._short.get(stage, stage) + space + rest

    def headline(self) -> str:
        run = self.run
        size = f"{counted(int(run.usage['tasks'] or 0), 'task')} in {counted(len(run.stages), *run.stage_words)}"
        return f"{size} took {format_span(run.wall_s) if run.wall_s else 'an unknown time'}; {run.outcome}."

    def facts(self) -> dict[str, str]:
        """What the first screen tells, under its labels."""
        told = {"Baseline": self._baseline(), "Critical path": self._path(), "Tasks": self._tasks()}
        told |= {"Failures": self._failures(), "Stragglers": self._stragglers(), "Slots": self._slots()}
        return {label: text for label, parts in told.items() if (text := " ".join(parts).strip())}

    def verdict(self) -> str:
        if self.run.findings:
            return "Changes worth most, each simulated alone"
        is_well = self.run.outcome == "it succeeded" and self.run.wall_s
        return f"{'This run is healthy: no' if is_well else 'No'} change was found that would gain 2% or more."

    def changes(self) -> list[dict[str, str]]:
        return [self._change(each) for each in self.run.findings]

    def stages(self, most: int = _ROWS_LISTED * 5) -> Table:
        columns: dict[str, tuple[str, Callable[[Any], str]]] = {
            "tasks": ("tasks", "{:,}".format),
            "failed": ("failed", "{:,}".format),
            "span_s": ("took", format_span),
            "critical_s": ("on the path", format_span),
            "task_s": ("task time", format_span),
            "queued_s": ("queued", format_span),
            "median_s": ("median", format_span),
            "longest_s": ("longest", format_span),
            "cpu_efficiency": ("CPU used", "{:.0%}".format),
            "memory_efficiency": ("memory used", "{:.0%}".format),
        }
        stages = self.run.stages
        shown = {name: each for name, each in columns.items() if stages[name].sum() and name != self._hidden}
        rows = [
            [self.name(row["stage"]), *(_or_dash(form, row[name]) for name, (_, form) in shown.items())]
            for row in stages.head(most).iter_rows(named=True)
        ]
        return Table([self._word, *(heading for heading, _ in shown.values())], rows)

    def legend(self) -> str:
        """Why the columns of `stages` may seem to disagree with each other, or with the stragglers' median."""
        told = []
        if "queueing" in self.run.critical_path["kind"]:
            told.append('"took" counts from the first start, while "on the path" includes queueing.')
        if self.run.usage["failed"]:
            told.append('"median" includes failed attempts.')
        return " ".join(told)

    def details(self, most: int = _ROWS_LISTED) -> Iterator[tuple[str, Table, int]]:
        """Each table under its title, with the number of rows that it leaves out."""
        run, word = self.run, self._word
        if run.comparison and len(slower := run.comparison.stages.drop_nulls("cause")):
            rows = [
                [self.name(stage), format_span(task_s), _or_dash(format_span, queued_s), cause.replace("_", " ")]
                for stage, task_s, queued_s, _, cause in slower.rows()
            ]
            headings = [word, "more task time", "more queueing", "through"]
            yield "Slower than the baseline", Table(headings, rows[:most], (0, 3)), len(rows) - most
        if len(run.failures):
            rows = [
                [
                    *(self.name(row["stage"]), f"{row['attempts']:,}", format_span(row["task_s"])),
                    f"{Failure(row['kind']).words}: {row['message'] or 'no message'}",
                    "; ".join(map(self._task, row["tasks"][: 1 if most < _ROWS_LISTED else 3])),
                ]
                for row in run.failures.head(most).iter_rows(named=True)
            ]
            headings = [word, "attempts", "cost", "how", "such as"]
            yield "Failures", Table(headings, rows, (0, 3, 4)), len(run.failures) - most
        if len(run.stragglers):
            rows = [
                [
                    self.name(row["name"] if row["stage"] in row["name"] else f"{row['stage']} task {row['name']}"),
                    *(row["machine"] or "-", format_span(row["ran_s"]), format_span(row["typical_s"])),
                    (f"{Cause(row['cause']).label}: " if row["cause"] else "")
                    + "; ".join(
                        list(dict.fromkeys([row["evidence"], *row["metrics"]]))[: 1 if most < _ROWS_LISTED else 4]
                    ),
                ]
                for row in run.stragglers.head(most).iter_rows(named=True)
            ]
            yield (
                "Stragglers",
                Table(["task", "machine", "ran", "median of successes", "why"], rows, (0, 1, 4)),
                len(run.stragglers) - most,
            )
        if run.requests:
            has_starts = any(each.starts_sooner_s is not None for each in run.requests)
            rows = [
                [
                    *(self.name(each.stage), _or_dash(str, each.cpus), _or_dash(format_bytes, each.memory_bytes)),
                    *(_or_dash(format_span, each.limit_s), _or_dash(_chance, each.risk)),
                    *[_or_dash(_sooner, each.starts_sooner_s)] * has_starts,
                ]
                for each in run.requests[:most]
            ]
            headings = [word, "CPUs", "memory", "time", "risk of overrun", *["would start"] * has_starts]
            yield "Requests for each task", Table(headings, rows), len(run.requests) - most

    def _place(self, stage: str) -> str:
        return stage_in_words(self.name(stage), self._word)

    def _task(self, task: dict[str, str | None]) -> str:
        return (
            "task " * (task["name"] or "").isdigit()
            + self.name(task["name"])
            + (f" in {task['folder']}" if task["folder"] else "")
        )

    def _baseline(self) -> Iterator[str]:
        run = self.run
        if since := run.comparison:
            then = f"The baseline took {format_span(since.baseline_wall_s)}." if since.baseline_wall_s else ""
            yield f"The two runs are alike. {then}" if since.alike else then
            for what, was_s, now_s in (
                ("Task", since.baseline_task_s, run.usage["task_s"]),
                ("CPU", since.baseline_cpu_s, run.usage["cpu_s"]),
            ):
                if was_s and now_s:
                    change = f"{format_span(abs(now_s - was_s))} {'more' if now_s > was_s else 'less'}"
                    yield f"{what} time went from {format_span(was_s)} to {format_span(now_s)} ({change})."
            for stage, cause in since.stages.drop_nulls("cause").select("stage", "cause").head(1).rows():
                yield f"Most was lost in {self._place(stage)}, through {cause.replace('_', ' ')}."

    def _path(self) -> Iterator[str]:
        run = self.run
        parts = run.critical_path.group_by("kind").agg(pl.sum("seconds")).sort("seconds", "kind", descending=True)
        if told := [f"{format_span(each)} {_PARTS.get(kind, kind)}" for kind, each in parts.rows() if each >= 0.05]:
            yield f"{', '.join(told)}. Dependencies are {run.dependencies}."
            on_path = dict(parts.rows()).get("idle", 0)
            if run.idle_s and run.wall_s and run.idle_s - on_path > 0.02 * run.wall_s:
                yield f"With the queueing, no task ran for {format_span(run.idle_s)}."
            if len(run.stages) > 1 and self._hidden:
                stage, span_s = run.stages.sort("span_s", "stage").select("stage", "span_s").row(-1)
                yield f"The longest {self._word} is {self.name(stage)}, at {format_span(span_s)}."

    def _tasks(self) -> Iterator[str]:
        usage = self.run.usage
        times = {"task_s": "Ran for {}", "queued_s": "queued for {}", "io_wait_s": "probably waited {} for I/O"}
        times["gc_s"] = "collected garbage for {}"
        times.pop(self._hidden, None)
        least_s = 0.005 * (usage["task_s"] or 0)
        told = [text.format(format_span(each)) for name, text in times.items() if (each := usage[name] or 0) > least_s]
        told += [f"spilled {format_bytes(size)} to disk"] if (size := usage["spill_bytes"]) else []
        yield ", ".join(told) + "." if told else ""
        names = {"cpu_efficiency": "CPU", "gpu_efficiency": "GPU", "memory_efficiency": "memory"}
        if used := [f"{share:.0%} of the {what}" for name, what in names.items() if (share := usage[name]) is not None]:
            yield f"They used {' and '.join(used)} that they reserved."
        if held_s := usage["held_core_s"]:
            yield f"The workers' cores stood idle {(usage['idle_core_s'] or 0) / held_s:.0%} of the time."

    def _failures(self) -> Iterator[str]:
        usage = {name: amount or 0 for name, amount in self.run.usage.items()}
        if usage["failed"]:
            yield f"{usage['failed']:,} of {counted(int(usage['attempts']), 'attempt')} failed, and used"
            yield f"{format_span(usage['failed_s'])} of {format_span(usage['task_s'])}:"
            kinds = self.run.failures.group_by("kind", "message").agg(pl.sum("attempts"))
            worst = kinds.sort("attempts", "message", descending=True).head(3).rows()
            told = (
                f"{count:,} {Failure(kind).words}" + f" ({message})" * bool(message) for kind, message, count in worst
            )
            yield ", ".join(told) + "."

    def _stragglers(self) -> Iterator[str]:
        run = self.run
        extra_s = (run.stragglers["ran_s"] - run.stragglers["typical_s"]).sum()
        count = len(run.stragglers)
        yield (
            f"{counted(count, 'task')} took {format_span(float(extra_s))} more than the median." if count else "None."
        )
        if (machines := run.slow_machines) is not None:
            yield f"Slow machines: {'; '.join(machines['evidence'])}." if len(machines) else "No machine is slow."
        yield from (f"{remark[0].upper()}{remark[1:]}." for remark in run.remarks)

    def _slots(self) -> Iterator[str]:
        if lengths := {name: format_span(each) for name, each in self.run.simulated_s.items()}:
            yield "It would take {half_slots} with half as many, and {twice_slots} with twice as many.".format(
                **lengths
            )

    def _change(self, finding: RunFinding) -> dict[str, str]:
        gains, saves_s = [], finding.saves_s
        if saves_s and saves_s.median >= 0.05:
            gains.append(f"{format_span(saves_s.median)} ({format_span(saves_s.low)} to {format_span(saves_s.high)})")
        if finding.saves_core_s >= 1:
            gains.append(f"{format_span(finding.saves_core_s)} of core time")
        title = finding.kind.label.capitalize() + f" ({finding.detail})" * bool(finding.detail)
        place = finding.machine or (finding.stage and f"in {self._place(finding.stage)}")
        code = self.run.stages.filter(stage=finding.stage or "").select("title", "call_site").rows()
        evidence = re.sub(r"\w+(:\w+)+", lambda name: self.name(name[0]), finding.evidence)
        return {
            "title": f"{title} {place}:" if place else f"{title}:",
            "gain": f"a fix saves {' and '.join(gains)}" if gains else "a fix would not shorten this run",
            "why": evidence,
            "where": "; ".join(each for each in code[0] if each and each != finding.stage) if code else "",
            "change": finding.change,
            "settings": "\n".join(f"{name}={value}" for name, value in finding.settings.items()),
        }


def as_json(run: Explanation) -> dict[str, object]:
    plain = {each.name: getattr(run, each.name) for each in fields(run) if each.name not in ("timeline", "stage_words")}
    plain["findings"] = [asdict(each) | {"saves_s": each.saves_s and each.saves_s._asdict()} for each in run.findings]
    for each in plain["findings"]:
        del each["detail"]
    plain["requests"] = list(map(asdict, run.requests))
    plain["comparison"] = run.comparison and vars(run.comparison) | {"stages": run.comparison.stages.to_dicts()}
    return {name: value.to_dicts() if isinstance(value, pl.DataFrame) else value for name, value in plain.items()}


def explanation_page(run: Explanation) -> str:
    """A self-contained HTML page."""
    from jobcast.reports.page import render

    story = Story(run)
    return render("explanation.html", run=run, story=story, lanes=_lanes(story), bins=_BINS, span=format_span)


def _lanes(story: Story) -> list[dict[str, Any]]:
    """The timeline: for the whole run and its main stages, how many tasks ran in each bin, and the critical path."""
    run = story.run
    if not run.wall_s:
        return []
    weight = pl.col("task_s") / pl.col("task_s").sum() + pl.col("critical_s") / run.wall_s
    drawn = run.stages.top_k(_STAGES_DRAWN, by=weight).sort("start_s", "stage")["stage"]
    scale, lanes = _BINS / run.wall_s, []
    for stage in (None, *drawn):
        tasks, path = (each.filter(stage=stage) if stage else each for each in (run.timeline, run.critical_path))
        # The task time up to each bin's edge, whose steps are the mean numbers of running tasks.
        edges = np.arange(_BINS + 1) / scale
        since = [np.sort(tasks[name].to_numpy()) for name in ("start_s", "end_s")]
        started, ended = (
            edges * each.searchsorted(edges) - np.append(0, each.cumsum())[each.searchsorted(edges)] for each in since
        )
        running = np.diff(started - ended) * scale
        heights = np.where(running > 1e-6, 1.5 + 8.5 * running / max(running.max(), 1e-9), 0)
        parts = path.group_by("kind", bin=(pl.col("start_s") * scale * 2).floor(), maintain_order=True)
        marks = parts.agg(pl.col("start_s").first() * scale, pl.sum("seconds") * scale).drop("bin")
        outline = "".join(f"V{10 - height:.1f}h1" for height in heights)
        lanes.append({"name": story.name(stage) or "all tasks", "outline": outline, "path": marks.rows()})
    return lanes


def _or_dash(form: Callable[[Any], str], value: object) -> str:
    return "-" if value is None else form(value)


def _chance(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"{share:.1%}"


def _sooner(seconds: float) -> str:
    return (
        "no sooner"
        if abs(seconds) < SAME_START_S
        else f"{format_span(abs(seconds))} {'sooner' if seconds > 0 else 'later'}"
    )
