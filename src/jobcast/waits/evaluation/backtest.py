"""The event-driven evaluation: learn through a warm-up, then forecast every job from what was known at the time."""

from dataclasses import dataclass

import numpy as np

from jobcast.core.backtests import Moment, Target
from jobcast.core.forecasts import Distributions, Floats
from jobcast.core.progress import Progress
from jobcast.runtime.workers import ONE_CORE, Workers
from jobcast.waits.asks import Asks, asks_at, merge
from jobcast.waits.models.protocol import Model
from jobcast.waits.models.table import FINISH_MODELS, MODELS
from jobcast.waits.past import Features
from jobcast.waits.queue.timeline import Timeline
from jobcast.waits.rehearsal import Rehearsal, new_stretches, outcomes_of, rehearse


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
    def rehearsed(part: Target, part_name: str) -> tuple[Model, Rehearsal, Features]:
        model = MODELS[part][part_name](moment, seed)
        asks = merge(scored, model.lessons(timeline))
        rehearsal, lessons = rehearse(model, part, timeline, asks, progress, workers)
        return model, rehearsal, lessons.features[asks["scored"]]

    if target is Target.FINISH:
        wait_name, run_name = FINISH_MODELS[name]
        waits = None if moment is Moment.RUNNING else rehearsed(Target.WAIT, wait_name)[1]
        model, runs, features = rehearsed(Target.RUN, run_name)
        rehearsal = runs.after(waits)
    else:
        model, rehearsal, features = rehearsed(target, name)
    forecasts = rehearsal.calibrated(timeline, new_stretches()) if model.is_calibrated else rehearsal.raw
    outcomes = outcomes_of(timeline, rehearsal.asks, target)
    actual_s = np.where(np.isfinite(outcomes.ends_at), outcomes.ends_at, np.nan) - outcomes.begins_at
    # To the millisecond, as they are written to files, so that scores of the file agree with these.
    rounded = Distributions(forecasts.quantiles_s.round(3))
    return Trial(rehearsal.asks, rounded, actual_s, model, features, int(rehearsal.guessed.sum()))
