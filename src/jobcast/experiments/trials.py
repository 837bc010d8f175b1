"""Replays of one task set under the paper's conditions, each run once however many experiments need it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice, product
from typing import Any

import polars as pl

from jobcast.core.progress import Progress
from jobcast.runtime.workers import Workers
from jobcast.stragglers.evaluation.replay import play
from jobcast.stragglers.evaluation.scores import exact_mean, job_scores, outcomes
from jobcast.stragglers.recording import Recording
from jobcast.stragglers.settings import MonitorSettings, Threshold

PAPER = MonitorSettings(model="agatha", threshold=Threshold(percentile=90), min_delay_s=0, explain=False)


@dataclass(frozen=True)
class TrialResult:
    settings: MonitorSettings
    flags: pl.DataFrame
    attempts: pl.DataFrame

    def rates(self, **labels: object) -> dict[str, object]:
        scores = job_scores(self.attempts)
        means = {name: exact_mean(scores[name]) for name in ("tpr", "fpr", "time_to_flag")}
        return {"model": self.settings.model, **labels, **means}


@dataclass(frozen=True)
class Trials:
    recording: Recording
    seed: int
    workers: Workers
    progress: Progress
    _done: list[TrialResult] = field(default_factory=list)

    def grid(self, **choices: Iterable[Any]) -> list[TrialResult]:
        """One for each combination of these settings. Those that are new are replayed side by side."""
        combinations = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
        wanted = [replace(PAPER, seed=self.seed, **combination) for combination in combinations]
        new = [settings for settings in wanted if not self._matching(settings)]
        jobs = [replace(self.recording, jobs=[job]) for job in self.recording.jobs]
        results = self.workers.results([partial(_flags, job, settings) for settings in new for job in jobs])
        for done, settings in enumerate(new, start=1):
            flags = pl.concat(islice(results, len(jobs)))
            self._done.append(TrialResult(settings, flags, outcomes(self.recording, flags, settings.threshold)))
            self.progress("Replaying", done, len(new))
        return [self._matching(settings)[0] for settings in wanted]

    def _matching(self, settings: MonitorSettings) -> list[TrialResult]:
        return [trial for trial in self._done if settings in (trial.settings, replace(trial.settings, explain=False))]


def _flags(recording: Recording, settings: MonitorSettings) -> pl.DataFrame:
    return play(recording, settings).flags
