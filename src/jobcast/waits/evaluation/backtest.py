"""The event-driven evaluation: learn through a warm-up, then forecast every job from what was known at the time."""

from dataclasses import dataclass

import numpy as np

from jobcast.records.backtests import Moment, Target
from jobcast.records.forecasts import Distributions, Floats
from jobcast.runtime.progress import Progress
from jobcast.runtime.workers import ONE_CORE, Workers
from jobcast.waits.asks import Asks, asks_at, merge
from jobcast.waits.models.boosted import Boosted
from jobcast.waits.models.protocol import Model
from jobcast.waits.models.table import FINISH_MODELS, MODELS
from jobcast.waits.past import Features
from jobcast.waits.queue.timeline import Timeline
from jobcast.waits.rehearsal import calibrated, new_stretches, outcomes_of, rehearse


@dataclass(frozen=True)
class Trial:
    """One model's forecasts, a row per ask."""

    asks: Asks
    forecasts: Distributions
    actual_s: Floats  # NaN if the job never started, or the log ends too soon.
    model: Model
    features: Features
    guessed_count: int


def asks_after_warmup(timeline: Timeline, moment: Moment, warmup_s: float, seed: int) -> Asks:
    """The warm-up counts from the submission of the first job that started."""
    queued_at = timeline.requests["queued_at"]
    first_at = queued_at[np.isfinite(timeline.started_at)].min(initial=np.inf)
    asks = asks_at(timeline, moment, seed)
    return np.compress(queued_at[asks["job"]] >= first_at + warmup_s, asks)


def try_model(
    timeline: Timeline,
    scored: Asks,
    target: Target,
    moment: Moment,
    name: str,
    seed: int,
    progress: Progress,
    workers: Workers = ONE_CORE,
) -> Trial:
    if target is not Target.FINISH:
        parts = {target: name}
    else:
        wait_model, run_model = FINISH_MODELS[name]
        parts = (
            {Target.RUN: run_model} if moment is Moment.RUNNING else {Target.WAIT: wait_model, Target.RUN: run_model}
        )
    raws, guessed = [], np.zeros(len(scored), bool)
    for part, part_name in parts.items():
        model = MODELS[part][part_name](moment, seed)
        asks = merge(scored, model.lessons(timeline))
        rehearsal = rehearse(model, part, timeline, asks, progress, workers)
        raws.append(rehearsal.raw)
        guessed |= rehearsal.guessed
    forecasts = raws[0].plus(raws[1]) if len(raws) > 1 else raws[0]
    features = rehearsal.lessons.features[asks["scored"]]
    if isinstance(model, Boosted):
        forecasts = calibrated(forecasts, target, timeline, rehearsal.asks, new_stretches())
        if len(raws) == 1:
            forecasts = forecasts.at_most(model.longest_s(features))
    outcomes = outcomes_of(timeline, rehearsal.asks, target)
    actual_s = np.where(np.isfinite(outcomes.ends_at), outcomes.ends_at, np.nan) - outcomes.begins_at
    # To the millisecond, as they are written to files, so that scores of the file agree with these.
    return Trial(
        rehearsal.asks, Distributions(forecasts.quantiles_s.round(3)), actual_s, model, features, int(guessed.sum())
    )
