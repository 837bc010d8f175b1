"""The trained models, put to one moment of a live queue. Forecasts are in seconds from that moment."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from jobcast.calibration.online import stretched
from jobcast.errors import UsageError
from jobcast.records.backtests import Target
from jobcast.records.constraints import Constraints
from jobcast.records.forecasts import LEVELS, Distributions, Indices, Mask
from jobcast.waits.features.runs import run_features
from jobcast.waits.live_queue import LiveQueue
from jobcast.waits.overrule import overruled
from jobcast.waits.past import Features
from jobcast.waits.queue.stated import StatedPlan
from jobcast.waits.reasons import wait_reasons
from jobcast.waits.rehearsal import calibration_groups
from jobcast.waits.training import Trained

_NO_DISTRIBUTIONS = Distributions(np.empty((0, len(LEVELS))))


@dataclass(frozen=True)
class WaitForecasts:
    remaining: Distributions
    reasons: list[list[str]]
    from_plan: Mask  # There is too little history, so this is the plan with wide intervals.


class QueueForecaster:
    """Threads may share one, and take turns."""

    def __init__(self, trained: Trained, queue: LiveQueue, constraints: Constraints | None) -> None:
        self._trained = trained
        self._queue = queue
        self._constraints = constraints
        self._turn = threading.Lock()

    def waits(self, wanted: list[str]) -> WaitForecasts:
        """Forecast pending jobs, by id, in one pass."""
        ids = pl.Series(wanted, dtype=pl.String)
        rows = self._queue.rows_of(ids)
        if not (is_pending := np.isin(rows, self._queue.state.pending)).all():
            raise UsageError(f"job {wanted[int(is_pending.argmin())]} is not waiting in the queue")
        return self._waits([rows] if len(rows) else [], ids.clear(), self._constraints)

    def hypothetical_waits(self, requests: pl.DataFrame, constraints: Constraints | None = None) -> WaitForecasts:
        """Forecast each request as if it alone were submitted now. `constraints` then hold the requests' claims too."""
        return self._waits(self._queue.imagine(requests), requests["job"], constraints or self._constraints)

    def run_times(self, jobs: pl.DataFrame) -> Distributions:
        """The run time still to come of running, pending or hypothetical jobs."""
        return self._runs(jobs, Target.RUN, None)

    def finishes(self, jobs: pl.DataFrame, waits: Distributions | None = None) -> Distributions:
        """`waits` are those of the same jobs, unless they are running."""
        return self._runs(jobs, Target.FINISH, waits)

    def _waits(
        self, batches: Iterable[Indices], request_ids: pl.Series, constraints: Constraints | None
    ) -> WaitForecasts:
        queue, model = self._queue, self._trained.waits
        pools = constraints and queue.stated_pools(constraints, request_ids)
        described, moments, plans = [], [], []
        with self._turn:
            for request, rows in enumerate(batches):
                described.append(queue.observer(rows))
                moments.append(queue.moments(rows))
                if pools:
                    plans.append(queue.stated_plan(pools, rows, request))
        if not described:
            return WaitForecasts(_NO_DISTRIBUTIONS, [], np.empty(0, bool))
        features = np.concatenate(described)
        from_plan = model.lacks_history(features)
        uses_gpus = model.column(features, "gpus") > 0
        remaining = self._stretched(Target.WAIT, model.predict(features), np.concatenate(moments), uses_gpus)
        plan = StatedPlan(*np.concatenate(plans, axis=1)) if plans else None
        if plan:
            simulated_s = model.column(features, "priority_playout_s")
            remaining = overruled(remaining, plan, simulated_s, from_plan, is_new=len(request_ids) > 0)
        return WaitForecasts(remaining, wait_reasons(features, plan), from_plan)

    def _runs(self, jobs: pl.DataFrame, target: Target, waits: Distributions | None) -> Distributions:
        if jobs.is_empty():
            return _NO_DISTRIBUTIONS
        model = self._trained.runs
        features, moments = self._describe_runs(jobs)
        raw, uses_gpus = model.predict(features), model.column(features, "gpus") > 0
        if waits is not None:
            return self._stretched(target, waits.plus(raw), moments, uses_gpus)
        return self._stretched(target, raw, moments, uses_gpus).at_most(model.longest_s(features))

    def _describe_runs(self, jobs: pl.DataFrame) -> tuple[Features, Indices]:
        queue = self._queue
        rows = queue.rows_of(jobs["job"])
        with self._turn:
            features, moments = run_features(queue.state, rows), queue.moments(rows)
            for place, row in zip(np.flatnonzero(rows < 0), queue.imagine(jobs.filter(rows < 0)), strict=True):
                features[place], moments[place] = run_features(queue.state, row)[0], queue.moments(row)[0]
        return features, moments

    def _stretched(self, target: Target, raw: Distributions, moments: Indices, uses_gpus: Mask) -> Distributions:
        return stretched(raw, self._trained.stretches[target][calibration_groups(moments, raw, uses_gpus)])
