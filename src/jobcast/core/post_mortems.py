"""What was slow in a finished run, why, and what to change. All of it is hindsight."""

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
