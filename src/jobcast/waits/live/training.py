"""Fitting and calibrating the default models for live use, by the backtest's own steps."""

from dataclasses import dataclass

import numpy as np

from jobcast.core.backtests import Moment, Target
from jobcast.core.forecasts import Floats
from jobcast.core.progress import Progress
from jobcast.waits.asks import MOMENTS, Asks, merge
from jobcast.waits.models.default import DefaultWaits
from jobcast.waits.models.run_times import DefaultRunTimes
from jobcast.waits.past import Past
from jobcast.waits.queue.timeline import END, SUBMIT, Timeline
from jobcast.waits.rehearsal import new_stretches, rehearse

SEED = 0
_MOST_LESSONS = 20_000  # Fewer than a backtest takes, since a user is waiting, on a shared machine.
_FEWEST_LESSONS = 2000
_MOST_JOBS_SIMULATED = 15_000_000
_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Trained:
    waits: DefaultWaits
    runs: DefaultRunTimes
    stretches: dict[Target, Floats]


def untrained() -> Trained:
    models = DefaultWaits(Moment.SUBMISSION, SEED), DefaultRunTimes(Moment.SUBMISSION, SEED)
    return Trained(*models, {target: new_stretches() for target in Target})


def train(timeline: Timeline, now: float, progress: Progress) -> Trained:
    """Fit on the earlier lessons, calibrate on the latest ones, and then fit on all of them."""
    trained = untrained()
    lessons = _spread_sample(timeline, trained, now)
    runs = lessons[Target.RUN]
    held_out = np.concatenate([lessons[Target.WAIT], runs[runs["moment"] == MOMENTS.index(Moment.RUNNING)]])
    if not len(held_out):
        return trained
    held_out = merge(held_out[held_out["time"] >= np.quantile(held_out["time"], 1 - _HELD_OUT_SHARE)], [])
    running = held_out["moment"] == MOMENTS.index(Moment.RUNNING)
    rehearsals = {}
    for target, model, scored in (
        (Target.WAIT, trained.waits, held_out[~running]),
        (Target.RUN, trained.runs, held_out),
    ):
        model.refit_share = np.inf
        if len(asks := merge(scored, [lessons[target]])):
            rehearsals[target], seen = rehearse(model, target, timeline, asks, progress)
            model.learn(Past(seen, now))
    for rehearsal in (*rehearsals.values(), rehearsals[Target.RUN].after(rehearsals.get(Target.WAIT))):
        rehearsal.calibrated(timeline, trained.stretches[rehearsal.target], now)
    return trained


def _spread_sample(timeline: Timeline, trained: Trained, now: float) -> dict[Target, Asks]:
    """On a busy cluster the latest lessons would cover only hours, so take them from all over the history."""
    samples = {}
    for target, model in ((Target.WAIT, trained.waits), (Target.RUN, trained.runs)):
        asks = np.concatenate(model.lessons(timeline))
        asks = asks[asks["time"] < now]
        lots = np.random.default_rng(SEED).random(len(timeline.requests))[asks["job"]]
        count = _affordable_count(timeline, asks) if target is Target.WAIT else _MOST_LESSONS
        samples[target] = asks[lots * len(asks) < count]
    return samples


def _affordable_count(timeline: Timeline, asks: Asks) -> float:
    """A wait's features cost as much as the queue is long."""
    changes = timeline.events["change"]
    present = np.cumsum((changes == SUBMIT).astype(int) - (changes == END))
    mean_present = present[np.maximum(asks["events_seen"] - 1, 0)].mean() if len(asks) else 0
    return float(np.clip(_MOST_JOBS_SIMULATED / (mean_present + 1), _FEWEST_LESSONS, _MOST_LESSONS))
