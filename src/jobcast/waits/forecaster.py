"""The forecaster. A login node, the service and a backtest all run this one class, with the same defaults."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from os import PathLike
from typing import Self

import numpy as np
import polars as pl
import polars.selectors as cs

from jobcast.core.backtests import Moment, Target
from jobcast.core.cluster import Cluster
from jobcast.core.durations import HOUR_S, MINUTE_S
from jobcast.core.errors import UsageError
from jobcast.core.forecasts import Distributions, Floats, Indices, Mask
from jobcast.core.jobs import job_table
from jobcast.core.progress import Progress, silent
from jobcast.core.reasons import Reason
from jobcast.core.requests import Request
from jobcast.io.read import check_one_cluster
from jobcast.runtime.workers import Workers
from jobcast.waits import saving
from jobcast.waits.calibration import Calibration
from jobcast.waits.cluster.fit import Placement, check_request, place_everywhere
from jobcast.waits.cluster.state import ClusterState
from jobcast.waits.features.default import wait_features
from jobcast.waits.learner import Learner, QueryForecasts
from jobcast.waits.models.boosted import MIN_OUTCOMES
from jobcast.waits.models.protocol import Model
from jobcast.waits.models.table import MODELS, check_model
from jobcast.waits.queries import rows_of
from jobcast.waits.queue.records import ENDED, HYPOTHETICAL_ROW, OUTSIDE, PENDING
from jobcast.waits.queue.requests import JobRequest
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.timeline import Timeline
from jobcast.waits.reasons import wait_reasons

CLOCK_SLACK_S = MINUTE_S


@dataclass(frozen=True)
class JobDistributions:
    """A row for each job, in seconds from now. The wait and finish of a job that is held back are NaN."""

    wait: Distributions
    run: Distributions  # The run time still to come.
    finish: Distributions
    is_guess: Mask  # There is too little history, so this is a plan with wide intervals.
    reasons: list[list[Reason]]


class Forecaster:
    """Learns from a queue's jobs as they come, and forecasts waits, run times and finishes.

    `model` forecasts waits and `run_model` run times. They are named as in a backtest.
    """

    def __init__(self, *, model: str = "default", run_model: str = "default", seed: int = 0) -> None:
        check_model(Target.WAIT, model)
        check_model(Target.RUN, run_model)
        self.model, self.run_model, self.seed = model, run_model, seed
        self.snapshot: ClusterState | None = None
        self._timeline = self._served = Timeline()
        self._learner = self._new_learner([Target.WAIT, Target.RUN])
        self._turn = threading.RLock()  # A hypothetical job is written into the state.

    @property
    def now(self) -> float:
        """The time of the last update."""
        return self._timeline.state.now

    @property
    def models(self) -> dict[Target, Model]:
        return self._learner.models

    @property
    def fitted_at(self) -> float | None:
        """When the model of waits last learned, if it has."""
        return self.models[Target.WAIT].fitted_at

    def ended_count(self, since: float) -> int:
        """Of the jobs that it knows."""
        left_at = self._timeline.state.jobs["left_at"]
        return int(np.sum((left_at >= since) & np.isfinite(left_at)))

    def update(
        self, jobs: pl.DataFrame, now: float | datetime | None = None, *, snapshot: Cluster | None = None
    ) -> None:
        """Move on to `now`, learning from what has happened since the last update.

        `jobs` is a frame like `read_jobs(...).jobs`. It needs only the rows that are new or have changed, but others
        do no harm, and times after `now` are ignored. It may have the scheduler's `priority` and `estimate` of each
        pending job's start. A `snapshot` adds the cluster's queue, nodes, limits and reservations, and gives the time.
        Times are seconds since 1970, or datetimes, which are in UTC if they have no zone.
        """
        jobs = jobs.with_columns(
            cs.datetime().dt.epoch("us") / 1e6, cs.duration().dt.total_microseconds() / 1e6, cs.float().fill_nan(None)
        )
        if snapshot:
            self.observe(ClusterState(snapshot, job_table(jobs)))
        elif now is None:
            raise UsageError("an update needs the time, as now=, or a snapshot")
        else:
            self._update(jobs, _seconds(now), None, silent)

    def observe(self, snapshot: ClusterState, progress: Progress = silent) -> None:
        """As `update`, for a snapshot that is joined with its history already."""
        self._update(snapshot.real_jobs, snapshot.now, snapshot, progress)

    def predict(self, jobs: Sequence[str] | Request, confidence: float = 0.9) -> pl.DataFrame:
        """Forecast jobs by their ids, or a request as if it were submitted now, in each queue that would take it.

        The columns are seconds from the last update: `low`, `wait` and `high` still to wait, `run_low`, `run` and
        `run_high` still to run, and `finish_low`, `finish` and `finish_high`. `guess` is true where there was too
        little history to learn from. A job that is held back has no wait or finish.
        """
        if isinstance(jobs, Request):
            queues, found = self._predict_request(jobs)
            first = [pl.Series("job", [None] * len(queues), pl.String), pl.Series("queue", queues, pl.String)]
        else:
            ids = [jobs] if isinstance(jobs, str) else list(map(str, jobs))
            first, found = [pl.Series("job", ids, pl.String)], self.forecast(ids, explained=False)
        columns: dict[str, Floats] = {}
        for prefix, name, forecast in (
            ("", "wait", found.wait),
            ("run_", "run", found.run),
            ("finish_", "finish", found.finish),
        ):
            low_s, high_s = forecast.interval(confidence)
            columns |= {f"{prefix}low": low_s, name: forecast.median(), f"{prefix}high": high_s}
        seconds = (pl.Series(name, values, nan_to_null=True) for name, values in columns.items())
        return pl.DataFrame([*first, *seconds, pl.Series("guess", found.is_guess)])

    def forecast(
        self, ids: list[str], *, supposing: ClusterState | None = None, explained: bool = True
    ) -> JobDistributions:
        """Whole distributions, in one pass over the queue, or over one that is made from the last snapshot's."""
        with self._turn:
            timeline = self._as_served(supposing) if supposing else self._served
            return self._forecast(timeline.state, timeline.latest_rows(ids), explained)

    def forecast_request(self, request: Request, placements: Sequence[Placement]) -> JobDistributions:
        """A row for each placement, if the request alone were submitted there now."""
        return self._forecast_requests(request, [(JobRequest.placed(request, one), one) for one in placements])

    def save(self, path: str | PathLike[str]) -> None:
        """Write it to a file. The file names users and accounts, so only its owner may read it."""
        saving.write_privately(path, self.to_bytes())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a saved one, which goes on where it stopped.

        A cluster's nodes and hidden jobs come with the next snapshot.
        """
        with saving.reading(path) as data:
            return cls.from_bytes(data)

    def to_bytes(self, *, only_to_forecast: bool = False) -> bytes:
        """With `only_to_forecast`, it leaves out the training examples, and must not be updated."""
        with self._turn:
            models = {
                key.value: one.only_to_forecast() if only_to_forecast else one for key, one in self.models.items()
            }
            return saving.packed(
                settings=(self.model, self.run_model, self.seed),
                timeline=self._served if only_to_forecast else self._timeline,
                calibrations=self._learner.calibrations,
                **models,
            )

    @classmethod
    def from_bytes(cls, data: bytes, snapshot: ClusterState | None = None) -> Self:
        """`snapshot` is the one that it had last observed."""
        with saving.unpacked(data) as part:
            model, run_model, seed = part("settings", tuple[str, str, int])
            self = cls(model=model, run_model=run_model, seed=seed)
            self.snapshot, self._timeline = snapshot, part("timeline", Timeline)
            models = {target: part(target.value, type(one)) for target, one in self.models.items()}
            self._served, self._learner = (
                self._timeline,
                Learner(seed, models, part("calibrations", dict[Target, Calibration])),
            )
            return self

    def replay(
        self,
        jobs: pl.DataFrame,
        target: Target,
        moments: Sequence[Moment],
        since: float,
        workers: Workers,
        progress: Progress,
    ) -> tuple[pl.DataFrame, QueryForecasts]:
        """A whole log in one step, for a backtest. Gives the `job` and `submit` of each query, and the forecasts.

        They are what a new forecaster would give if it were updated at `since` and at each later submission.
        """
        timeline, now = self._timeline, jobs.select(pl.max_horizontal("submit", "start", "end").max()).item()
        self._learner = self._new_learner([Target.WAIT, Target.RUN] if target is Target.FINISH else [target])
        made = self._learner.advance(timeline.state, timeline.news(jobs, now), now, progress, (moments, since), workers)
        return timeline.keys[rows_of(made.queries, timeline.state.jobs)], made

    def _update(self, jobs: pl.DataFrame, now: float, snapshot: ClusterState | None, progress: Progress) -> None:
        if now < self.now - CLOCK_SLACK_S or not np.isfinite(now):
            raise UsageError(f"a forecaster cannot go from the time {self.now:.0f} to {now:.0f}; make a new one")
        if "cluster" in jobs.columns:
            check_one_cluster("the jobs", jobs["cluster"].unique(maintain_order=True))
        with self._turn:
            timeline, now = self._timeline, max(now, self.now)
            known_count = len(timeline.state.jobs)
            events = timeline.news(jobs, now, is_whole_queue=snapshot is not None)
            if np.sum(events["time"] < self.now - HOUR_S) > max(known_count, MIN_OUTCOMES):
                # Much history has come late, as after an import, and can be learned from only in its order.
                timeline.state.advance(events, now)
                events, self._learner = timeline.rewind(), self._new_learner(list(self.models))
            self._learner.advance(timeline.state, events, now, progress)
            timeline.forget()
            self.snapshot, self._served = snapshot, self._as_served(snapshot) if snapshot else timeline
            self._learner.learn_from_snapshot(self._served.state, timeline.state.jobs)

    def _as_served(self, snapshot: ClusterState) -> Timeline:
        """With the snapshot's pools, and with any jobs that are only supposed to be there, which teach nothing."""
        timeline = self._timeline
        if snapshot.is_supposed:
            timeline = timeline.copy()
            timeline.state.advance(timeline.news(snapshot.jobs, self.now, is_whole_queue=True), self.now)
        timeline.set_pools(snapshot.claims.constraints if snapshot.claims else None)
        return timeline

    def _forecast(self, state: QueueState, rows: Indices, explained: bool) -> JobDistributions:
        rows, places = np.unique(rows, return_inverse=True)
        stages = np.where(rows == HYPOTHETICAL_ROW, PENDING, state.jobs["stage"][rows])
        found = self._learner.forecast(state, rows)
        reasons: list[list[Reason]] = [[] for _ in rows]
        if explained and len(pending := np.flatnonzero(stages == PENDING)):
            is_default = self.models[Target.WAIT].describe is wait_features
            features = found.features[Target.WAIT] if is_default else wait_features(state, rows[pending])
            for place, own in zip(pending, wait_reasons(features), strict=True):
                reasons[place] = own
        for target, forecast in found.distributions.items():
            forecast.quantiles_s[stages == ENDED] = 0
            forecast.quantiles_s[(stages == OUTSIDE) & (target is not Target.RUN)] = np.nan
        wait, run, finish = (found.distributions[target][places] for target in Target)
        return JobDistributions(wait, run, finish, found.is_guess[places], [reasons[place] for place in places])

    def _forecast_requests(self, request: Request, jobs: list[tuple[JobRequest, Placement | None]]) -> JobDistributions:
        found = []
        with self._turn:
            state, snapshot = self._served.state, self.snapshot
            for job, place in jobs:
                stated = state.stated
                if stated and place and snapshot and snapshot.claims:
                    stated = stated.supposing(snapshot.claims.of(request, place), snapshot.room.of(request, place))
                found.append(self._forecast(replace(state, stated=stated), self._served.suppose(job), True))
        wait, run, finish = (
            Distributions(np.concatenate([getattr(one, target).quantiles_s for one in found])) for target in Target
        )
        return JobDistributions(
            wait, run, finish, np.array([one.is_guess[0] for one in found]), [one.reasons[0] for one in found]
        )

    def _predict_request(self, request: Request) -> tuple[list[str | None], JobDistributions]:
        if self.snapshot:
            check_request(self.snapshot.cluster, request)
            outcomes = place_everywhere(self.snapshot.index, request)
            if not (placements := [one for one in outcomes if isinstance(one, Placement)]):
                misfits = (f"{one.reason} ({one.partition})" for one in outcomes if not isinstance(one, Placement))
                raise UsageError(f"no queue would take it: {'; '.join(misfits)}")
            return [one.partition for one in placements], self.forecast_request(request, placements)
        if not (queues := list(request.partitions or self._timeline.recent_queues())):
            raise UsageError("the forecaster has seen no jobs yet; update it first")
        return queues, self._forecast_requests(request, [(JobRequest.unplaced(request, one), None) for one in queues])

    def _new_learner(self, targets: list[Target]) -> Learner:
        names = {Target.WAIT: self.model, Target.RUN: self.run_model}
        return Learner(self.seed, {target: MODELS[target][names[target]](self.seed) for target in targets})


def _seconds(time: float | datetime) -> float:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if isinstance(time, datetime) else time
