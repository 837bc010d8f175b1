"""The state of a queue now, rebuilt from a table of its recent and present jobs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from jobcast.core.backtests import Moment
from jobcast.core.constraints import Constraints
from jobcast.core.forecasts import Indices
from jobcast.core.jobs import job_table
from jobcast.waits.asks import MOMENTS
from jobcast.waits.features.default import WaitObserver
from jobcast.waits.queue.newcomers import GroupNumbers
from jobcast.waits.queue.state import QueueState, SavedState
from jobcast.waits.queue.stated import StatedPlan, StatedPools
from jobcast.waits.queue.time_left import time_left_s
from jobcast.waits.queue.timeline import NO_GROUP, Kind, timeline_of


def known_at(jobs: pl.DataFrame, now: float) -> pl.DataFrame:
    """The scheduler's clock may run a little ahead of ours, so what it has reported is moved back to `now`."""
    return jobs.with_columns(pl.col("submit", "eligible", "start", "end").clip(upper_bound=now))


@dataclass(frozen=True)
class SavedQueue:
    """What forecasts for newcomers need of a live queue. The last two are by the state's numbers."""

    state: SavedState
    groups: GroupNumbers
    ids: list[str]
    priorities: bytes


class LiveQueue:
    def __init__(self, jobs: pl.DataFrame, now: float) -> None:
        self._jobs = known_at(job_table(jobs), now)
        self._timeline = timeline_of(self._jobs, is_live=True)
        self.state = QueueState(self._timeline)
        self.state.advance(len(self._timeline.events), now)
        priorities = np.full(len(self.state.jobs), np.nan)
        if "priority" in jobs.columns:
            priorities[: len(jobs)] = jobs["priority"].cast(pl.Float64).to_numpy()
        self._priorities = priorities
        self.observer = WaitObserver(self.state, priorities)
        present = np.concatenate([self.state.running, self.state.pending])
        self._present = pl.DataFrame({"job": jobs["job"].gather(present), "row": present})

    def saved(self) -> SavedQueue:
        state, present = self.state.saved(), self._present
        priorities = np.full(len(state.jobs) // self.state.jobs.itemsize, np.nan)
        priorities[: present.height] = self._priorities[present["row"].to_numpy()]
        groups = GroupNumbers.of(self._timeline, self._jobs)
        return SavedQueue(state, groups, present["job"].to_list(), priorities.tobytes())

    def rows_of(self, ids: pl.Series) -> Indices:
        """The row of each running or pending job, and -1 for any other id."""
        present = self._present.unique("job", keep="last")
        found = ids.rename("job").to_frame().join(present, on="job", how="left", maintain_order="left")
        return found["row"].fill_null(-1).to_numpy(writable=True)

    def imagine(self, requests: pl.DataFrame) -> Iterator[Indices]:
        """Each request in turn, as the row of a job submitted now."""
        fresh = job_table(requests.drop("eligible", "start", "end", strict=False))
        for request in self._timeline.requests_like(fresh.with_columns(submit=pl.lit(self.state.now))):
            yield np.array([self.state.imagine(request)])

    def moments(self, rows: Indices) -> Indices:
        jobs = self.state.jobs[rows]
        cases = {
            Moment.RUNNING: ~np.isnan(jobs["started_at"]),
            Moment.WAITING: jobs["submitted"],
            Moment.HYPOTHETICAL: jobs["groups"][:, Kind.USER] == NO_GROUP,
        }
        return np.select(list(cases.values()), list(map(MOMENTS.index, cases)), MOMENTS.index(Moment.SUBMISSION))

    def stated_pools(self, constraints: Constraints, request_ids: pl.Series) -> StatedPools:
        return StatedPools(constraints, pl.concat([self._present["job"], request_ids]), self.state.now)

    def stated_plan(self, pools: StatedPools, wanted: Indices, request: int) -> StatedPlan:
        """If `wanted` is imagined, `request` is its place among the requests that the pools were made for."""
        lineup = self.state.lineup(wanted)
        slots = np.arange(len(lineup.jobs))
        slots[len(self._present) :] += request
        by_priority = self.observer.by_priority(lineup, self.state.order_scores(lineup.jobs[lineup.running_count :]))
        return pools.plan(lineup, slots, time_left_s(self.state, lineup.jobs), by_priority)
