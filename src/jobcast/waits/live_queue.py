"""The state of a queue now, rebuilt from a table of its recent and present jobs."""

import numpy as np
import polars as pl

from jobcast.records.backtests import Moment
from jobcast.records.constraints import Constraints
from jobcast.records.forecasts import Indices
from jobcast.records.jobs import job_table
from jobcast.waits.asks import MOMENTS
from jobcast.waits.features.default import WaitObserver
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.stated import StatedPlan, StatedPools
from jobcast.waits.queue.timeline import NO_GROUP, Kind, timeline_of


def known_at(jobs: pl.DataFrame, now: float) -> pl.DataFrame:
    """The scheduler's clock may run a little ahead of ours, so what it has reported is moved back to `now`."""
    return jobs.with_columns(pl.col("submit", "eligible", "start", "end").clip(upper_bound=now))


class LiveQueue:
    def __init__(
        self,
        jobs: pl.DataFrame,
        now: float,
        requests: pl.DataFrame | None = None,
        constraints: Constraints | None = None,
    ) -> None:
        """`requests` are hypothetical jobs. They get rows after those of `jobs`, and no events."""
        requests = job_table(
            pl.DataFrame() if requests is None else requests.drop("start", "end", "eligible", strict=False)
        )
        requests = requests.with_columns(submit=pl.lit(now, pl.Float64), held=True)
        table = pl.concat([known_at(job_table(jobs), now), requests])
        timeline = timeline_of(table)
        self.state = QueueState(timeline)
        self.state.advance(len(timeline.events), now)
        self.hypothetical: Indices = np.arange(len(jobs), len(table))
        self._ids = table["job"]
        priorities = np.full(len(self.state.jobs), np.nan)
        if "priority" in jobs.columns:
            priorities[: len(jobs)] = jobs["priority"].cast(pl.Float64).to_numpy()
        self.observer = WaitObserver(self.state, priorities)
        live = np.concatenate([self.state.running, self.state.pending, self.hypothetical])
        self._pools = StatedPools(constraints, self._ids, live, now) if constraints else None

    def rows_of(self, ids: pl.Series, among: Indices) -> Indices:
        """The row of each id, or -1."""
        rows = pl.DataFrame({"job": self._ids.gather(among), "row": among}).unique("job", keep="last")
        found = ids.rename("job").to_frame().join(rows, on="job", how="left", maintain_order="left")
        return found["row"].fill_null(-1).to_numpy(writable=True)

    def moments(self, rows: Indices) -> Indices:
        jobs = self.state.jobs[rows]
        cases = {
            Moment.RUNNING: ~np.isnan(jobs["started_at"]),
            Moment.WAITING: jobs["submitted"],
            Moment.HYPOTHETICAL: jobs["groups"][:, Kind.USER] == NO_GROUP,
        }
        return np.select(list(cases.values()), list(map(MOMENTS.index, cases)), MOMENTS.index(Moment.SUBMISSION))

    def stated_plan(self, wanted: Indices) -> StatedPlan | None:
        if self._pools is None:
            return None
        lineup = self.state.lineup(wanted)
        by_priority = self.observer.by_priority(lineup, self.state.order_scores(lineup.jobs[lineup.running_count :]))
        return self._pools.plan(lineup, self.state.time_left_s(lineup.jobs), by_priority)
