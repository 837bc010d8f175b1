"""Taking one model through recorded history: it forecasts each ask, and learns each outcome only once it is known."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from jobcast.core.backtests import Moment, Target
from jobcast.core.durations import HOUR_S
from jobcast.core.forecasts import LEVELS, LONG_S, Distributions, Floats, Indices, Mask
from jobcast.core.outcomes import Outcomes
from jobcast.core.progress import Progress
from jobcast.runtime.workers import ONE_CORE, Workers
from jobcast.waits.asks import MOMENTS, Asks
from jobcast.waits.calibration import calibrate, unstretched
from jobcast.waits.models.boosted import Boosted
from jobcast.waits.models.protocol import Model
from jobcast.waits.observing import observe
from jobcast.waits.past import Features, Lessons, Past
from jobcast.waits.queue.timeline import Timeline
from jobcast.waits.refits import Refits

_TICK_S = HOUR_S  # How often a model is offered the chance to learn.
_FEWEST_ASKS_PER_STRETCH = 5000
_STRETCHES_PER_WORKER = 4
_MOST_STRETCHES = 32  # Each is sent the whole timeline.


@dataclass(frozen=True)
class Rehearsal:
    """A row for each scored ask."""

    target: Target
    asks: Asks
    raw: Distributions
    guessed: Mask
    longest_s: Floats

    def at(self, moment: Moment) -> Self:
        rows = self.asks["moment"] == MOMENTS.index(moment)
        return type(self)(self.target, self.asks[rows], self.raw[rows], self.guessed[rows], self.longest_s[rows])

    def after(self, waits: "Rehearsal | None") -> Self:
        """These run times as finishes. `waits` has a row for each ask about a job that is not yet running."""
        finishes = replace(self, target=Target.FINISH)
        if waits is None:
            return finishes
        queued = self.asks["moment"] != MOMENTS.index(Moment.RUNNING)
        quantiles_s, guessed = self.raw.quantiles_s.copy(), self.guessed.copy()
        quantiles_s[queued] = waits.raw.plus(self.raw[queued]).quantiles_s
        guessed[queued] |= waits.guessed
        longest_s = np.where(queued, np.inf, self.longest_s)
        return replace(finishes, raw=Distributions(quantiles_s), guessed=guessed, longest_s=longest_s)

    def calibrated(self, timeline: Timeline, stretches: Floats, until: float = -np.inf) -> Distributions:
        """`stretches` are updated in place."""
        groups = calibration_groups(self.asks["moment"], self.raw, timeline.requests["gpus"][self.asks["job"]] > 0)
        outcomes = outcomes_of(timeline, self.asks, self.target)
        return calibrate(self.raw, groups, outcomes, stretches, until).at_most(self.longest_s)


def rehearse(
    model: Model, target: Target, timeline: Timeline, asks: Asks, progress: Progress, workers: Workers = ONE_CORE
) -> tuple[Rehearsal, Lessons]:
    features = _observed(model, timeline, asks, progress, workers)
    lessons = Lessons(features, outcomes_of(timeline, asks, target), asks["lesson"])
    scored = np.flatnonzero(asks["scored"])
    quantiles_s = np.empty((len(scored), len(LEVELS)))
    ticks, firsts = np.unique(asks["time"][scored] // _TICK_S * _TICK_S, return_index=True)
    learn = model.learn
    if isinstance(model, Boosted) and workers.count > 1:
        learn = Refits(model, [Past(lessons, tick) for tick in ticks.tolist()], workers).learn
    guessed, done = np.zeros(len(scored), bool), 0
    for tick, first in [*zip(ticks.tolist(), firsts.tolist(), strict=True), (None, len(scored))]:
        if tick is not None and not model.is_due(Past(lessons, tick)):
            continue
        if first > done:
            batch = features[scored[done:first]]
            quantiles_s[done:first] = model.predict(batch).quantiles_s
            guessed[done:first] = model.lacks_history(batch)
        done = first
        progress("Learning and forecasting", done, len(scored))
        if tick is not None:
            learn(Past(lessons, tick))
    longest_s = model.longest_s(features)[scored]
    return Rehearsal(target, asks[scored], Distributions(quantiles_s), guessed, longest_s), lessons


def _observed(model: Model, timeline: Timeline, asks: Asks, progress: Progress, workers: Workers) -> Features:
    """Workers take a stretch of the asks each. Reaching its start is quick, since no job is described on the way."""
    count = min(len(asks) // _FEWEST_ASKS_PER_STRETCH, _STRETCHES_PER_WORKER * workers.count, _MOST_STRETCHES)
    if count < 2 or workers.count == 1:
        return observe(timeline, asks, model.observer, progress)
    parts = []
    for part in workers.results(
        [partial(observe, timeline, some, model.observer) for some in np.array_split(asks, count)]
    ):
        parts.append(part)
        progress("Replaying the queue", len(parts), count)
    return np.concatenate(parts)


def outcomes_of(timeline: Timeline, asks: Asks, target: Target) -> Outcomes:
    asked_at = np.ascontiguousarray(asks["time"])
    started_at, ended_at = timeline.started_at[asks["job"]], timeline.ended_at[asks["job"]]
    return Outcomes(
        asked_at,
        begins_at=np.maximum(asked_at, started_at) if target is Target.RUN else asked_at,
        ends_at=started_at if target is Target.WAIT else np.where(np.isfinite(started_at), ended_at, np.inf),
        withdrawn_at=np.where(np.isfinite(started_at), np.inf, ended_at),
    )


def calibration_groups(moments: Indices, raw: Distributions, uses_gpus: Mask) -> Indices:
    """Each moment, short and long forecasts, and jobs with and without GPUs keep their promise separately."""
    return (moments.astype(np.int64) * 2 + (raw.median() > LONG_S)) * 2 + uses_gpus


def new_stretches() -> Floats:
    return unstretched(4 * len(Moment))
