"""The result of replaying a task set."""

from dataclasses import dataclass

import polars as pl

from jobcast.core.post_mortems import PostMortem


@dataclass(frozen=True)
class Replay:
    """Every frame but `jobs` and `finishes` has a `model` column. Times are seconds on the trace's clock.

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
