"""Planning within the pools that a live scheduler states: its real sizes, limits and reservations."""

from typing import NamedTuple

import numpy as np
import polars as pl

from jobcast.core.constraints import Constraints
from jobcast.core.forecasts import Floats, Indices, Mask
from jobcast.waits.queue.backfill import Demand, plan_waits_s
from jobcast.waits.queue.bookings import FIRST_IN_LINE, ON_EMPTY_MACHINE, Bookings
from jobcast.waits.queue.state import Lineup
from jobcast.waits.queue.time_left import EXPECTED, LIMIT

NOTABLE_DELAY_S = 5
_NEVER_S = 365 * 86400.0


class StatedPlan(NamedTuple):
    """Seconds to the start of each wanted job."""

    expected_s: Floats
    on_limits_s: Floats
    on_hardware_s: Floats  # As `expected_s`, if no policy held any job back.
    alone_s: Floats  # The same, and if no other job were pending.
    earliest_s: Floats  # On an empty machine, where only reservations are in the way.

    @property
    def is_held_by_policy(self) -> Mask:
        return self.expected_s > 2 * self.on_hardware_s + NOTABLE_DELAY_S


class StatedPools:
    def __init__(self, constraints: Constraints, job_ids: pl.Series, now: float) -> None:
        """A job's slot is its place in `job_ids`."""
        pools = constraints.pools.with_row_index("number")
        slots = job_ids.rename("job").to_frame().with_row_index("slot")
        claims = constraints.claims.join(slots, on="job").join(pools, on="pool").sort("slot", "number")
        column = claims.select(pl.int_range(pl.len()).over("slot")).to_series().to_numpy()
        self._pools = np.zeros((len(job_ids), column.max(initial=0) + 1), np.int64)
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

    def demands(self, slots: Indices) -> tuple[Demand, Demand | None]:
        """Of these jobs, and the same as if no policy held any job back, unless none does."""
        demand = Demand(self._pools[slots], self._amounts[slots], self._sizes, self._closures)
        hardware = demand._replace(sizes=np.where(self._is_policy, np.inf, self._sizes))
        return demand, hardware if self._is_policy.any() else None

    def plan(self, lineup: Lineup, slots: Indices, left_s: Floats, by_priority: Indices) -> StatedPlan:
        running_count, wanted = lineup.running_count, lineup.wanted_places
        demand, hardware = self.demands(slots)
        order = by_priority[: np.flatnonzero(np.isin(by_priority, wanted))[-1] + 1]

        def waits_s(demand: Demand, row: int) -> Floats:
            by_place_s = np.empty(len(slots))
            by_place_s[order] = plan_waits_s(demand, left_s[row], running_count, order)
            return by_place_s[wanted]

        expected_s = waits_s(demand, EXPECTED)
        on_hardware_s = waits_s(hardware, EXPECTED) if hardware else expected_s
        alone_s = plan_waits_s(hardware or demand, left_s[EXPECTED], running_count, wanted, alone=True)
        earliest_s = plan_waits_s(demand, left_s[LIMIT], 0, wanted, alone=True)
        return StatedPlan(expected_s, waits_s(demand, LIMIT), on_hardware_s, alone_s, earliest_s)


class StatedBookings:
    """The plans of `StatedPools`, made once for any number of newcomers."""

    def __init__(
        self,
        constraints: Constraints,
        job_ids: pl.Series,
        now: float,
        running_count: int,
        left_s: Floats,
        by_priority: Indices,
    ) -> None:
        demand, hardware = StatedPools(constraints, job_ids, now).demands(np.arange(len(job_ids)))
        self._numbers = {name: number for number, name in enumerate(constraints.pools["pool"])}
        self._expected = Bookings(demand, left_s[EXPECTED], running_count, by_priority)
        self._on_limits = Bookings(demand, left_s[LIMIT], running_count, by_priority)
        self._on_hardware = hardware and Bookings(hardware, left_s[EXPECTED], running_count, by_priority)

    def plan(self, claims: dict[str, float], left_s: Floats, turn: int) -> tuple[float, ...]:
        """The fields of a `StatedPlan`. A pool that is not known has no other claims, and so has room."""
        known = {self._numbers[name]: amount for name, amount in claims.items() if name in self._numbers}
        own = np.fromiter(known, np.int64), np.fromiter(known.values(), np.float64)
        limit_s, run_s = left_s[LIMIT], left_s[EXPECTED]
        expected_s = self._expected.wait_s(*own, run_s, turn)
        return (
            expected_s,
            self._on_limits.wait_s(*own, limit_s, turn),
            self._on_hardware.wait_s(*own, run_s, turn) if self._on_hardware else expected_s,
            (self._on_hardware or self._expected).wait_s(*own, run_s, FIRST_IN_LINE),
            self._on_limits.wait_s(*own, limit_s, ON_EMPTY_MACHINE),
        )
