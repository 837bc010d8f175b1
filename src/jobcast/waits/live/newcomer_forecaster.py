"""Forecasts for hypothetical jobs at one moment of a live queue, for a server that is asked about thousands.

All the work that grows with the queue is done once, and none needs the history.
"""

import threading
from collections.abc import Sequence

import numpy as np
import polars as pl

from jobcast.core.backtests import Moment, Target
from jobcast.core.constraints import Constraints
from jobcast.core.forecasts import Distributions, Indices
from jobcast.waits.asks import MOMENTS
from jobcast.waits.features.default import WaitObserver
from jobcast.waits.features.newcomer import Line, NewcomerObserver
from jobcast.waits.features.runs import run_features
from jobcast.waits.live.queue import SavedQueue
from jobcast.waits.live.queue_forecaster import WaitForecasts, forecast_runs, forecast_waits
from jobcast.waits.live.training import Trained
from jobcast.waits.queue.bundles import MOST_EXACT_JOBS
from jobcast.waits.queue.newcomers import Newcomer
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.stated import StatedBookings, StatedPlan
from jobcast.waits.queue.time_left import time_left_s

_ANONYMOUS, _PERSONAL = MOMENTS.index(Moment.HYPOTHETICAL), MOMENTS.index(Moment.SUBMISSION)


class NewcomerForecaster:
    """Threads may share one, and take turns. `constraints` keep the pools that bind no job yet."""

    def __init__(self, trained: Trained, saved: SavedQueue, constraints: Constraints | None) -> None:
        self._trained, self._groups = trained, saved.groups
        self._state = state = QueueState.restored(saved.state)
        priorities = np.frombuffer(saved.priorities)
        self._line = line = Line(state, priorities)
        is_short = len(line.lineup.jobs) <= MOST_EXACT_JOBS
        self._observer = WaitObserver(state, priorities) if is_short else NewcomerObserver(state, line)
        ids = pl.Series(saved.ids, dtype=pl.String)
        self._stated = constraints and StatedBookings(
            constraints, ids, state.now, line.lineup.running_count, line.left_s, line.by_priority
        )
        self._turn = threading.Lock()

    def forecast(
        self, jobs: Sequence[Newcomer], claims: Sequence[dict[str, float]]
    ) -> tuple[WaitForecasts, Distributions]:
        """The wait and finish of each job, if it alone were submitted now. Claims are amounts by stated pool."""
        state, observer = self._state, self._observer
        for_waits, for_runs, plans = [], [], []
        with self._turn:
            for job, own_claims in zip(jobs, claims, strict=True):
                number = state.imagine(self._groups.request(job, state.now))
                rows = np.array([number])
                left_s, favour = time_left_s(state, rows)[:, 0], state.order_scores(rows)[0]
                turn = self._line.turn(number, favour)
                if isinstance(observer, WaitObserver):
                    for_waits.append(observer(rows)[0])
                else:
                    for_waits.append(observer.describe(number, left_s, favour, turn))
                for_runs.append(run_features(state, rows)[0])
                if self._stated:
                    plans.append(self._stated.plan(own_claims, left_s, turn))
        moments, plan = _moments(jobs), StatedPlan(*np.array(plans).T) if plans else None
        waits = forecast_waits(self._trained, np.array(for_waits), moments, plan, is_new=True)
        finishes = forecast_runs(self._trained, Target.FINISH, np.array(for_runs), moments, waits.remaining)
        return waits, finishes

    def run_time(self, job: Newcomer) -> Distributions:
        state = self._state
        with self._turn:
            features = run_features(state, np.array([state.imagine(self._groups.request(job, state.now))]))
        return forecast_runs(self._trained, Target.RUN, features, _moments([job]), None)


def _moments(jobs: Sequence[Newcomer]) -> Indices:
    return np.array([_ANONYMOUS if job.user is None else _PERSONAL for job in jobs])
