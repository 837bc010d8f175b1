"""The result of replaying a task set."""

from dataclasses import dataclass

import polars as pl

from jobcast.core.flags import FLAG_SCHEMA

STRAGGLER_SCHEMA = pl.Schema(
    dict.fromkeys(("job", "task", "machine", "state"), pl.String())
    | dict.fromkeys(("start", "ran_s", "excess_s", "tail_s"), pl.Float64())
    | {name: FLAG_SCHEMA[name] for name in ("cause", "evidence", "advice", "causes")}
)
SLOW_JOB_SCHEMA = pl.Schema(
    {"job": pl.String(), "tasks": pl.Int64(), "stragglers": pl.Int64()}
    | dict.fromkeys(("start", "end", "typical_s", "slowest_s", "excess_s", "delay_s", "lost_s"), pl.Float64())
    | dict.fromkeys(("task", "cause", "evidence", "advice", "query", "call_site"), pl.String())
    | {"settings": pl.List(pl.String())}
)


@dataclass(frozen=True)
class PostMortem:
    """What was slow and why, in hindsight."""

    jobs: pl.DataFrame
    """The jobs that had stragglers, the costliest first.

    `delay_s` is how much sooner the job would have ended had they taken `typical_s`, and `excess_s` their task time
    beyond that. `cause` and `evidence` are those of `task`, which stands for the rest. Only an application's jobs
    have `lost_s`, the time that the delay cost, `query`, `call_site`, and the `settings` to try, each as `name=value`.
    """
    stragglers: pl.DataFrame
    """Each attempt that straggled, with its causes. Its `tail_s` is how long it ran after its job should have ended.

    Of a trace too large to hold, there is only the one that stands for each job.
    """
    application_s: float | None = None
    """How long the applications ran, in all."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Replay:
    """A replay's flags and scores.

    Every frame but `jobs` and `finishes` has a `model` column. Times are seconds on the trace's clock.

    Of a trace too large to hold, `flags` and `tasks` cover only the worst jobs, and a note says so.
    """

    source: str
    threshold: str
    task_count: int
    post_mortem: PostMortem
    """What was slow and why, in hindsight. The rest tells what a live watch would have made of the run."""
    scores: pl.DataFrame
    """By model: `jobs` scored, `tpr`, `fpr`, `f1`, `early_f1`, `time_to_flag`, `early_score`, `best_clock`, `flags`."""
    flags: pl.DataFrame
    """The first flag of each task, with its chance, time left, causes, evidence and advice."""
    tasks: pl.DataFrame
    """Every attempt, with its job's `threshold_s`, when it was `last_seen` running, whether it was a `straggler` and
    was `scored`, and its `flag_age_s` if flagged."""
    jobs: pl.DataFrame
    """Each job at the end: its counts of tasks, and whether it was `too_small` to compare."""
    savings: pl.DataFrame
    """The `cut` in completion time and the `extra_work`, had every flag led to a backup copy or a relaunch."""
    finishes: pl.DataFrame
    """Forecasts of each job's `finish` with their 90% intervals and errors, where its number of tasks was known."""
    notes: tuple[str, ...]
    """What was left out, and what used hindsight."""
