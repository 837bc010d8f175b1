"""The pools that a live scheduler states: its real sizes, limits and reservations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from jobcast.core.constraints import Constraints, Room
from jobcast.core.durations import DAY_S
from jobcast.core.forecasts import Floats, Indices, Mask
from jobcast.waits.queue.backfill import Demand
from jobcast.waits.queue.records import HYPOTHETICAL_ROW

_NEVER_S = 365.0 * DAY_S


@dataclass(frozen=True)
class StatedPools:
    """Row i of `pools` and `amounts` is what the job in the state's row `rows[i]` claims."""

    names: list[str]
    sizes: Floats
    is_policy: Mask
    reservations: Floats
    rows: Indices  # Sorted, so the hypothetical job comes first.
    pools: Indices
    amounts: Floats
    unsure_rows: Indices
    hides_jobs: bool
    room: Room  # For the hypothetical job.

    @classmethod
    def of(cls, constraints: Constraints, rows: Indices, ids: pl.Series, now: float) -> Self:
        """`rows` and `ids` are those of the jobs that are present, sorted by row."""
        pools = constraints.pools.with_row_index("number")
        slots = ids.to_frame().with_row_index("slot", offset=1)
        claims = constraints.claims.join(slots, on="job").join(pools, on="pool").sort("slot", "number")
        column = claims.select(pl.int_range(pl.len()).over("slot")).to_series().to_numpy()
        numbers = np.zeros((len(ids) + 1, column.max(initial=0) + 1), np.int64)
        amounts = np.zeros(numbers.shape)
        numbers[claims["slot"].to_numpy(), column] = claims["number"].to_numpy()
        amounts[claims["slot"].to_numpy(), column] = claims["amount"].to_numpy()
        spans = constraints.closures.join(pools, on="pool").select(
            pl.col("number").cast(pl.Float64),
            pl.col("start") - now,
            (pl.col("end") - now).fill_null(_NEVER_S).clip(upper_bound=_NEVER_S),
            "amount",
        )
        reservations = np.array(spans.filter(pl.col("start") < pl.col("end")).to_numpy(), order="C")
        # One more pool than there are, since a claim of nothing needs one even where there is none.
        sizes, is_policy = np.append(pools["size"].to_numpy(), np.inf), np.append(pools["policy"].to_numpy(), False)
        names, unsure = pools["pool"].to_list(), rows[ids.is_in(constraints.unsure.implode()).to_numpy()]
        rows = np.append(HYPOTHETICAL_ROW, rows)
        return cls(
            names, sizes, is_policy, reservations, rows, numbers, amounts, unsure, constraints.hides_jobs, Room()
        )

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def supposing(self, claims: dict[str, float], room: Room) -> Self:
        """With the hypothetical job's claims. A pool that is not known has no other claims, and so has room."""
        known = sorted((self._numbers[name], amount) for name, amount in claims.items() if name in self._numbers)
        more = (0, 0), (0, max(len(known) - self.pools.shape[1], 0))
        pools, amounts = np.pad(self.pools, more), np.pad(self.amounts, more)
        for column, (number, amount) in enumerate(known):
            pools[0, column], amounts[0, column] = number, min(amount, self.sizes[number])
        return replace(self, pools=pools, amounts=amounts, room=room)

    def demand(self, rows: Indices) -> Demand:
        """Without the claims on limits that cannot bind. Most users are far from theirs."""
        slots = self.rows.searchsorted(rows)
        pools, amounts = self.pools[slots], self.amounts[slots]
        can_bind = ~self.is_policy | (np.bincount(pools.ravel(), amounts.ravel(), len(self.sizes)) > self.sizes)
        return Demand(pools, amounts, self.sizes, self.reservations).within(can_bind)
