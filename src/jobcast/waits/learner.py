"""Walk-forward evaluation, which is also how the models learn: each query is forecast from what was known before it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Self

import numpy as np

from jobcast.core.backtests import Moment, Target
from jobcast.core.forecasts import LEVELS, Distributions, Floats, Indices, Mask
from jobcast.core.progress import Progress, silent
from jobcast.runtime.workers import ONE_CORE, Workers
from jobcast.waits import sampling
from jobcast.waits.calibration import Calibration
from jobcast.waits.models.protocol import Model, News
from jobcast.waits.queries import WHILE_RUNNING, Features, features_of, note_outcomes, queries_now, rows_of
from jobcast.waits.queue.records import EVENT, Records
from jobcast.waits.queue.state import QueueState


@dataclass(frozen=True)
class QueryForecasts:
    """A row for each query, in seconds from its time. The wait of a running job is zero."""

    queries: Records
    distributions: dict[Target, Distributions]
    is_guess: Mask  # There was too little history to learn from.
    features: dict[Target, Features]  # Of those queries that each model was asked.


@dataclass
class Learner:
    """A model of waits, one of run times, or both, and the calibration of what they forecast."""

    seed: int
    models: dict[Target, Model]
    calibrations: dict[Target, Calibration] = field(default_factory=lambda: {one: Calibration(one) for one in Target})

    def forecast(self, state: QueueState, rows: Indices) -> QueryForecasts:
        """These jobs, now. Nothing is learned, and nothing changes."""
        return self._walk(queries_now(state, rows), state.jobs, partial(_described_now, state), None, silent)

    def advance(
        self,
        state: QueueState,
        events: Records,
        now: float,
        progress: Progress,
        scoring: tuple[Sequence[Moment], float] | None = None,
        workers: Workers = ONE_CORE,
    ) -> QueryForecasts:
        """Move the state through the events, and learn on the way. With `scoring`, every job from that time on is
        also forecast at those moments.
        """
        state.stated, before = None, state.without_snapshot()
        state.advance(events, now)
        moments, catch_up_until = scoring or ((), now)
        queries = sampling.in_order(
            sampling.training_queries(before, state.jobs, events, self.seed, catch_up_until),
            *(sampling.scored_queries(state.jobs, events, moment, catch_up_until, self.seed) for moment in moments),
        )

        def describe(model: Model, some: Records) -> Features:
            return features_of(some, model.describe, before, events, workers, progress)

        return self._walk(
            queries, state.jobs, describe, News(now, state.jobs, events, queries, catch_up_until, workers), progress
        )

    def learn_from_snapshot(self, served: QueueState, jobs: Records) -> None:
        """So that the models are trained and calibrated on what users are given. `jobs` are the real ones."""
        if served.has_snapshot() and len(queries := sampling.snapshot_queries(served, jobs, self.seed)):
            news = News(served.now, jobs, np.empty(0, EVENT), queries, served.now, ONE_CORE)
            self._walk(queries, jobs, partial(_described_now, served), news, silent)

    def _walk(
        self,
        queries: Records,
        jobs: Records,
        describe: Callable[[Model, Records], Features],
        news: News | None,
        progress: Progress,
    ) -> QueryForecasts:
        raws, features = {}, {}
        for target, model in self.models.items():
            is_asked = model.is_calibrated | (queries["weight"] == 0) | queries["is_scored"]
            rows = np.flatnonzero(is_asked & ((queries["moment"] != WHILE_RUNNING) | (target is Target.RUN)))
            own = queries[rows]
            features[target] = describe(model, own) if len(own) else np.empty((0, 0), np.float32)
            refits = model.learn(replace(news, queries=own), features[target]) if news else iter(())
            raws[target] = _Uncalibrated.made_by(model, features[target], refits, queries, rows, progress)
        if len(raws) > 1:
            raws[Target.FINISH] = raws[Target.WAIT].then(raws[Target.RUN])
        distributions = {}
        for target, raw in raws.items():
            forecast, calibration = raw.within_bounds(raw.quantiles_s), self.calibrations[target]
            if news:
                note_outcomes(calibration.open, jobs)
            if len(rows := np.flatnonzero(raw.is_calibrated)):
                forecast.quantiles_s[rows] = calibration.apply(queries[rows], forecast[rows], raw.is_guess[rows], jobs)
            distributions[target] = raw.within_bounds(forecast.quantiles_s)
        return QueryForecasts(queries, distributions, raw.is_guess, features)


@dataclass(frozen=True)
class _Uncalibrated:
    """A row for each query. Where the model was not asked, the duration is zero."""

    quantiles_s: Floats
    least_s: Floats
    most_s: Floats
    is_guess: Mask
    is_calibrated: Mask

    @classmethod
    def made_by(
        cls,
        model: Model,
        features: Features,
        refits: Iterator[float],
        queries: Records,
        rows: Indices,
        progress: Progress,
    ) -> Self:
        count, times, first = len(queries), queries["time"][rows], 0
        shape = count, len(LEVELS)
        made = cls(np.zeros(shape), np.zeros(shape), np.zeros(count), *np.zeros((2, count), bool))
        made.is_calibrated[rows] = model.is_calibrated
        for refit_at in chain(refits, [np.inf]):
            if (last := int(times.searchsorted(refit_at))) > first:
                some, batch = rows[first:last], features[first:last]
                made.quantiles_s[some] = model.predict(batch).quantiles_s
                made.least_s[some], made.most_s[some] = model.bounds_s(batch)
                made.is_guess[some] = model.lacks_history(batch)
                progress("Learning and forecasting", first := last, len(rows))
        return made

    def within_bounds(self, quantiles_s: Floats) -> Distributions:
        return Distributions(np.maximum(np.minimum(quantiles_s, self.most_s[:, None]), self.least_s))

    def then(self, run: Self) -> Self:
        """These waits, each followed by a run. Their sum is calibrated as a whole, and only once."""
        is_running, total = self.most_s == 0, run.within_bounds(run.quantiles_s)
        waits = self.within_bounds(self.quantiles_s)
        total.quantiles_s[~is_running] = waits[~is_running].plus(total[~is_running]).quantiles_s
        is_calibrated = run.is_calibrated & (self.is_calibrated | is_running)
        is_guess = np.where(is_running, run.is_guess, self.is_guess)
        return type(self)(
            total.quantiles_s, self.least_s + run.least_s, self.most_s + run.most_s, is_guess, is_calibrated
        )


def _described_now(state: QueueState, model: Model, queries: Records) -> Features:
    return model.describe(state, rows_of(queries, state.jobs))
