"""A replay as tables and as a page."""

import polars as pl

from jobcast.core.durations import format_duration
from jobcast.core.flags import Cause
from jobcast.core.replays import Replay
from jobcast.core.text import counted
from jobcast.reports.table import Table
from jobcast.stragglers.evaluation.scores import FIGURES, worst_jobs

JOBS_DRAWN = 8
FLAGS_LISTED = 50
SAVINGS_NOTE = (
    "Simulated: the cut in completion time, then the extra work, had every flag been acted on. A fresh duration is "
    "drawn from the job's own; as long again is the worst case."
)


def headline(replay: Replay) -> str:
    jobs = len(replay.jobs)
    return f"{counted(replay.task_count, 'task')} in {counted(jobs, 'job')}, threshold {replay.threshold}"


def post_mortem_note(replay: Replay) -> str:
    jobs = replay.post_mortem.jobs
    found = f"{counted(int(jobs['stragglers'].sum()), 'straggler')} in {counted(len(jobs), 'job')}"
    return f"With hindsight, it had {found}. For where its time went and what to change, run jobcast explain."


def of_first_model(replay: Replay, table: pl.DataFrame) -> pl.DataFrame:
    return table.filter(model=replay.scores["model"][0])


def score_table(replay: Replay) -> Table:
    rows = [
        [row["model"], f"{row['jobs']:,}", *("-" if row[name] is None else f"{row[name]:.3f}" for name in FIGURES)]
        for row in replay.scores.iter_rows(named=True)
    ]
    return Table(["model", "jobs", *FIGURES], rows)


def score_note(replay: Replay) -> str:
    if (clock := replay.scores["best_clock"][0]) is None:
        return "No job has both stragglers and other finished tasks, so there is nothing to score."
    against = "each job's 90th percentile" if replay.threshold == "auto" else "the threshold"
    return f"Scored against {against}. The best fixed timeout has an early_score of {clock:.3f} (best_clock)."


def savings_table(replay: Replay) -> Table:
    rows = [
        [model, action, *(f"{row['cut']:z.1%} for {row['extra_work']:+.1%}" for row in group.iter_rows(named=True))]
        for (model, action), group in replay.savings.partition_by("model", "action", as_dict=True).items()
    ]
    return Table(["model", "action", *replay.savings["assumption"].unique(maintain_order=True)], rows, left=(0, 1))


def flag_table(replay: Replay, max_rows: int) -> Table:
    """The first model's flags on the tasks that ran longest past their threshold, from each job in turn."""
    attempts = of_first_model(replay, replay.tasks).filter(pl.col("flag_age_s").is_not_null())
    ran = pl.col("last_seen") - pl.col("start")
    flags = (
        of_first_model(replay, replay.flags)
        .join(attempts, on=["job", "task"], maintain_order="left")
        .sort(ran - pl.col("threshold_s"), descending=True, nulls_last=True, maintain_order=True)
        .sort(pl.int_range(pl.len()).over("job"), maintain_order=True)
        .head(max_rows)
        .with_columns(ran=ran)
    )
    rows = [
        [
            flag["job"],
            flag["task"],
            format_duration(flag["age_s"]),
            format_duration(flag["ran"]) + ("+" if flag["end"] is None else ""),
            f"{Cause(flag['cause']).label}: {flag['evidence']}" if flag["cause"] else flag["evidence"],
            flag["advice"],
        ]
        for flag in flags.iter_rows(named=True)
    ]
    return Table(["job", "task", "flagged at", "ran", "why", "advice"], rows, left=(0, 1, 4, 5))


def with_advice_below(flags: Table) -> Table:
    """A flag table for a terminal, which has no room for the advice beside the evidence."""
    rows = []
    for *cells, advice in flags.rows:
        rows += [cells, [""] * (len(cells) - 1) + [f"  advice: {advice}"]]
    return Table(flags.headings[:-1], rows, flags.left[:-1])


def finish_note(replay: Replay) -> str | None:
    if replay.finishes.is_empty():
        return None
    error, naive, covered = replay.finishes.select(pl.col("error", "naive_error", "covered").mean()).row(0)
    return (
        f"Finish forecasts were off by {error:.1%} of a job's length, against {naive:.1%} for extrapolating from the "
        f"share done. Their 90% intervals held {covered:.0%} of the time."
    )


def replay_page(replay: Replay) -> str:
    """A self-contained HTML page."""
    from jobcast.reports import task_plots
    from jobcast.reports.page import render

    tasks, flags = of_first_model(replay, replay.tasks), of_first_model(replay, replay.flags)
    held = set(tasks["job"].unique())
    costliest = [name for name in replay.post_mortem.jobs["job"] if name in held]
    drawn = list(dict.fromkeys([*costliest, *worst_jobs(tasks, JOBS_DRAWN)]))[:JOBS_DRAWN]
    jobs = [
        {
            "name": name,
            "timeline": task_plots.timeline(tasks.filter(job=name)),
            "causes": task_plots.radar({"flags": task_plots.cause_weights(flags.filter(job=name))}, name),
            "finish": task_plots.finish(replay.finishes.filter(job=name)),
        }
        for name in drawn
    ]
    return render(
        "replay.html",
        replay=replay,
        headline=headline(replay),
        post_mortem_note=post_mortem_note(replay),
        scores=score_table(replay),
        score_note=score_note(replay),
        figures=FIGURES,
        savings=savings_table(replay),
        savings_note=SAVINGS_NOTE,
        flags=flag_table(replay, FLAGS_LISTED),
        flag_count=replay.scores["flags"][0],
        finish_note=finish_note(replay),
        jobs=jobs,
    )
