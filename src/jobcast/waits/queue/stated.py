"""Planning within the pools that a live scheduler states: its real sizes, limits and reservations."""

from typing import NamedTuple

import numpy as np
import polars as pl

from jobcast.records.constraints import Constraints
from jobcast.records.forecasts import Floats, Indices
from jobcast.waits.queue.backfill import Demand, plan_waits_s
from jobcast.waits.queue.state import EXPECTED, LIMIT, Lineup

_NEVER_S = 365 * 86400.0


class StatedPlan(NamedTuple):
    """Seconds to the start of each wanted job."""

    expected_s: Floats
    on_limits_s: Floats
    on_hardware_s: Floats  # As `expected_s`, if no policy held any job back.
    earliest_s: Floats  # On an empty machine, where only reservations are in the way.


class StatedPools:
    def __init__(self, constraints: Constraints, job_ids: pl.Series, live: Indices, now: float) -> None:
        """`live` are the rows of `job_ids` that run, wait or are hypothetical. Older rows may have the same ids."""
        pools = constraints.pools.with_row_index("number")
        rows = pl.DataFrame({"job": job_ids.gather(live), "row": live}).with_row_index("slot")
        claims = constraints.claims.join(rows, on="job").join(pools, on="pool").sort("slot", "number")
        column = claims.select(pl.int_range(pl.len()).over("slot")).to_series().to_numpy()
        self._slots = np.zeros(len(job_ids), np.int64)
        self._slots[live] = np.arange(len(live))
        self._pools = np.zeros((len(live), column.max(initial=0) + 1), np.int64)
        self._amounts = np.zeros(self._pools.shape)
        self._pools[claims["slot"].to_numpy(), column] = claims["number"].to_numpy()
        self._amounts[claims["slot"].to_numpy(), column] = claims["amount"].to_numpy()
        self._sizes = np.append(pools["size"].to_numpy(), np.inf)
        self._is_policy = np.append(pools["policy"].to_numpy(), False)
        closures = constraints.closures.join(pools, on="pool").select(
            pl.col("number").cast(pl.Float64),
            pl.col("start") - now,
            (pl.col("end") - now).fill_null(_NEVER_S).clip(upper_bound=_NEVER_S),
            "amount",
        )
        self._closures = np.array(closures.filter(pl.col("start") < pl.col("end")).to_numpy(), order="C")

    def plan(self, lineup: Lineup, left_s: Floats, by_priority: Indices) -> StatedPlan:
        slots, running_count, wanted = self._slots[lineup.jobs], lineup.running_count, lineup.wanted_places
        demand = Demand(self._pools[slots], self._amounts[slots], self._sizes, self._closures)
        order = by_priority[: np.flatnonzero(np.isin(by_priority, wanted))[-1] + 1]

        def waits_s(demand: Demand, row: int) -> Floats:
            by_place_s = np.empty(len(slots))
            by_place_s[order] = plan_waits_s(demand, left_s[row], running_count, order)
            return by_place_s[wanted]

        expected_s = on_hardware_s = waits_s(demand, EXPECTED)
        if self._is_policy.any():
            on_hardware_s = waits_s(demand._replace(sizes=np.where(self._is_policy, np.inf, self._sizes)), EXPECTED)
        earliest_s = plan_waits_s(demand, left_s[LIMIT], 0, wanted, alone=True)
        return StatedPlan(expected_s, waits_s(demand, LIMIT), on_hardware_s, earliest_s)
