"""Section 5.8 of the Agatha paper: tasks predicted and explained per second of CPU time, training included."""

import time
from dataclasses import dataclass, replace

import numpy as np

from jobcast.experiments.trials import PAPER
from jobcast.stragglers.evaluation.replay import play
from jobcast.stragglers.predictors.base import Checkpoint, FinishedJob, Predictor, SelfExplaining
from jobcast.stragglers.predictors.paper import OnlinePredictor
from jobcast.stragglers.predictors.registry import MODELS
from jobcast.stragglers.recording import Recording
from jobcast.stragglers.rows import Mask
from jobcast.stragglers.settings import MonitorSettings
from jobcast.stragglers.watcher import explain


@dataclass
class Costs:
    predictions: int = 0
    predicting_s: float = 0.0
    explanations: int = 0
    explaining_s: float = 0.0

    def rates(self) -> dict[str, float | None]:
        return {
            "predictions_per_s": self.predictions / self.predicting_s if self.predictions else None,
            "explanations_per_s": self.explanations / self.explaining_s if self.explaining_s else None,
        }


class _Timed:
    """Algorithm 2 retrains for every straggler, so a predictor that uses it is timed on one straggler per job."""

    def __init__(self, predictor: Predictor, costs: Costs) -> None:
        self._predictor = predictor
        self._costs = costs
        self._explaining = True

    def stragglers(self, checkpoint: Checkpoint) -> Mask:
        began_s = time.thread_time()
        stragglers = self._predictor.stragglers(checkpoint)
        self._costs.predicting_s += time.thread_time() - began_s
        if not (isinstance(self._predictor, OnlinePredictor) and self._predictor.waiting):
            self._costs.predictions += len(stragglers)
        rows = np.flatnonzero(stragglers & ~checkpoint.job.running.flagged)
        if len(rows) and self._explaining:
            if isinstance(self._predictor, SelfExplaining):
                rows, self._explaining = rows[:1], False
            began_s = time.thread_time()
            self._costs.explanations += len(explain(checkpoint, self._predictor, rows))
            self._costs.explaining_s += time.thread_time() - began_s
        return stragglers


def measure_costs(recording: Recording, model: str) -> Costs:
    """A prediction is one running task at one checkpoint, once a method has stopped waiting for tasks to train on."""
    settings = replace(PAPER, model=model)
    play(recording.sample(1), settings)  # Imports and compiled code are loaded before the clock starts.
    costs = Costs()

    def build(settings: MonitorSettings, finished: FinishedJob | None) -> Predictor:
        began_s = time.thread_time()
        predictor = MODELS[model].build(settings, finished)
        costs.predicting_s += time.thread_time() - began_s
        return _Timed(predictor, costs)

    play(recording, settings, model=replace(MODELS[model], build=build))
    return costs
