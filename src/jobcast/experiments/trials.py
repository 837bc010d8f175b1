"""Replays of one task set under the paper's conditions, each run once however many experiments need it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice

import polars as pl

from jobcast.core.progress import Progress
from jobcast.runtime.workers import Workers
from jobcast.stragglers.evaluation.replay import play
from jobcast.stragglers.evaluation.scores import exact_mean, job_scores, outcomes
from jobcast.stragglers.recording import Recording
from jobcast.stragglers.settings import MonitorSettings, Threshold

PAPER = MonitorSettings(model="agatha", threshold=Threshold(percentile=90), min_delay_s=0, explain=False)


class Trials:
    def __init__(self, recording: Recording, seed: int, workers: Workers, progress: Progress) -> None:
        self.recording = recording
        self.seed = seed
        self.workers = workers
        self._progress = progress
        self._flags: list[tuple[MonitorSettings, pl.DataFrame]] = []

    def prepare(self, runs: Iterable[MonitorSettings]) -> list[MonitorSettings]:
        """Replay side by side those of these runs that are new, and return them all."""
        runs = list(runs)
        new = [settings for settings in runs if self._known(settings) is None]
        jobs = [replace(self.recording, jobs=[job]) for job in self.recording.jobs]
        results = self.workers.results(
            [partial(flags_of, job, replace(settings, seed=self.seed)) for settings in new for job in jobs]
        )
        for done, settings in enumerate(new):
            self._progress("Replaying", done, len(new))
            self._flags.append((settings, pl.concat(islice(results, len(jobs)))))
        self._progress("Replaying", len(new), len(new))
        return runs

    def flags(self, settings: MonitorSettings) -> pl.DataFrame:
        self.prepare([settings])
        flags = self._known(settings)
        assert flags is not None
        return flags

    def attempts(self, settings: MonitorSettings) -> pl.DataFrame:
        return outcomes(self.recording, self.flags(settings), settings.threshold)

    def rates(self, settings: MonitorSettings) -> dict[str, float | None]:
        scores = job_scores(self.attempts(settings))
        return {name: exact_mean(scores[name]) for name in ("tpr", "fpr", "time_to_flag")}

    def _known(self, settings: MonitorSettings) -> pl.DataFrame | None:
        return next((flags for known, flags in self._flags if settings in (known, replace(known, explain=False))), None)


def flags_of(recording: Recording, settings: MonitorSettings) -> pl.DataFrame:
    return play(recording, settings).flags
