"""What holds jobs back, in a form that fits any scheduler: pools of limited size, and the jobs' claims on them.

A partition's CPUs, the GPUs of one type, the CPUs that a QOS allows one account and an array's throttle are all pools.
A job can start once every pool that it claims has room for it, for as long as it will run.
"""

from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

POOL_SCHEMA = pl.Schema(
    {
        "pool": pl.String,  # Unique, and fit for a sentence: "CPUs in partition short".
        "size": pl.Float64,  # Without nodes that are down or drained.
        "policy": pl.Boolean,  # A limit on a user, account, QOS or array, as opposed to hardware.
    }
)
CLAIM_SCHEMA = pl.Schema({"job": pl.String, "pool": pl.String, "amount": pl.Float64})
CLOSURE_SCHEMA = pl.Schema({"pool": pl.String, "start": pl.Float64, "end": pl.Float64, "amount": pl.Float64})


@dataclass(frozen=True)
class Constraints:
    pools: pl.DataFrame
    claims: pl.DataFrame  # Of running, pending and hypothetical jobs alike.
    closures: pl.DataFrame  # Reservations: that much of the pool is closed to these jobs between two epoch times.
    unsure: pl.Series  # Jobs that may not be in the way for long: those that can be preempted, or are only guessed.
    hides_jobs: bool  # Then the claims are only guessed from the nodes' load.


class Room(NamedTuple):
    """When enough nodes will have room for a job, if all that run there use their time limits."""

    free_s: float = 0
    unplanned_s: float = 0  # The same, if it may not delay what the scheduler has planned for them.
