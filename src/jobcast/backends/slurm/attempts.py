"""What Slurm's times mean, which is the same in its text and its JSON."""

import polars as pl

from jobcast.backends.slurm.fields import NO_VALUE
from jobcast.core.jobs import JobState


def real_times(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep only the starts that happened.

    Besides the job's own columns, `rows` has `machine`, the node list, and `allocated`, any other sign of nodes.
    """
    times = pl.col("submit", "eligible", "start", "end")
    start, end, state, machine = map(pl.col, ("start", "end", "state", "machine"))
    rows = rows.with_columns(pl.when(times.is_between(0, NO_VALUE, closed="none")).then(times))
    # A job that is cancelled while it waits gets the time of the cancellation as both start and end.
    withdrawn = (start == end) & state.is_in([JobState.CANCELLED, JobState.DEADLINE, JobState.UNKNOWN]).fill_null(True)
    has_nodes = machine.is_not_null() | pl.col("allocated")
    unassigned = machine.str.starts_with("None assig")
    never_ran = (state == JobState.PENDING.value) | unassigned | (withdrawn & ~has_nodes)
    return rows.with_columns(
        start=pl.when(~never_ran.fill_null(False)).then(start),
        machine=pl.when(~unassigned).then(machine),
    ).drop("allocated")
