"""The trained models, put to one moment of a live queue. Forecasts are in seconds from that moment."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from jobcast.core.backtests import Target
from jobcast.core.constraints import Constraints
from jobcast.core.errors import UsageError
from jobcast.core.forecasts import LEVELS, Distributions, Indices, Mask
from jobcast.core.reasons import Reason
from jobcast.waits.calibration import stretched
from jobcast.waits.features.runs import run_features
from jobcast.waits.live.overrule import overruled
from jobcast.waits.live.queue import LiveQueue, SavedQueue
from jobcast.waits.live.reasons import wait_reasons
from jobcast.waits.live.training import Trained
from jobcast.waits.past import Features
from jobcast.waits.queue.stated import StatedPlan
from jobcast.waits.rehearsal import calibration_groups

_NO_DISTRIBUTIONS = Distributions(np.empty((0, len(LEVELS))))


@dataclass(frozen=True)
class WaitForecasts:
    remaining: Distributions
    reasons: list[list[Reason]]
    from_plan: Mask  # There is too little history, so this is the plan with wide intervals.


class QueueForecaster:
    """Threads may share one, and take turns."""

    def __init__(self, trained: Trained, queue: LiveQueue, constraints: Constraints | None) -> None:
        self._trained = trained
        self._queue = queue
        self._constraints = constraints
        self._turn = threading.Lock()

    def saved_queue(self) -> SavedQueue:
        with self._turn:
            return self._queue.saved()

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
        queue = self._queue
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
        plan = StatedPlan(*np.concatenate(plans, axis=1)) if plans else None
        features, is_new = np.concatenate(described), len(request_ids) > 0
        return forecast_waits(self._trained, features, np.concatenate(moments), plan, is_new=is_new)

    def _runs(self, jobs: pl.DataFrame, target: Target, waits: Distributions | None) -> Distributions:
        if jobs.is_empty():
            return _NO_DISTRIBUTIONS
        return forecast_runs(self._trained, target, *self._describe_runs(jobs), waits)

    def _describe_runs(self, jobs: pl.DataFrame) -> tuple[Features, Indices]:
        queue = self._queue
        rows = queue.rows_of(jobs["job"])
        with self._turn:
            features, moments = run_features(queue.state, rows), queue.moments(rows)
            for place, row in zip(np.flatnonzero(rows < 0), queue.imagine(jobs.filter(rows < 0)), strict=True):
                features[place], moments[place] = run_features(queue.state, row)[0], queue.moments(row)[0]
        return features, moments


def forecast_waits(
    trained: Trained, features: Features, moments: Indices, plan: StatedPlan | None, *, is_new: bool
) -> WaitForecasts:
    model = trained.waits
    from_plan, uses_gpus = model.lacks_history(features), model.column(features, "gpus") > 0
    remaining = _stretched(trained, Target.WAIT, model.predict(features), moments, uses_gpus)
    if plan:
        remaining = overruled(remaining, plan, model.column(features, "priority_playout_s"), from_plan, is_new=is_new)
    return WaitForecasts(remaining, wait_reasons(features, plan), from_plan)


def forecast_runs(
    trained: Trained, target: Target, features: Features, moments: Indices, waits: Distributions | None
) -> Distributions:
    model = trained.runs
    raw, uses_gpus = model.predict(features), model.column(features, "gpus") > 0
    if waits is not None:
        return _stretched(trained, target, waits.plus(raw), moments, uses_gpus)
    return _stretched(trained, target, raw, moments, uses_gpus).at_most(model.longest_s(features))


def _stretched(
    trained: Trained, target: Target, raw: Distributions, moments: Indices, uses_gpus: Mask
) -> Distributions:
    return stretched(raw, trained.stretches[target][calibration_groups(moments, raw, uses_gpus)])
