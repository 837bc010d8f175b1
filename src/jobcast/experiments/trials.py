"""Replays of one task set under the paper's conditions, each run once however many experiments need it."""

from dataclasses import replace

import polars as pl

from jobcast.runtime.progress import Progress
from jobcast.stragglers.replay import Recording, play
from jobcast.stragglers.scores import job_scores, outcomes
from jobcast.stragglers.settings import Settings, Threshold

PAPER = Settings(model="agatha", threshold=Threshold(percentile=90), min_delay_s=0, explain=False)


class Trials:
    def __init__(self, recording: Recording, seed: int, progress: Progress) -> None:
        self.recording = recording
        self.seed = seed
        self._progress = progress
        self._flags: list[tuple[Settings, pl.DataFrame]] = []

    def flags(self, settings: Settings) -> pl.DataFrame:
        for known, flags in self._flags:
            if settings in (known, replace(known, explain=False)):
                return flags
        flags = play(self.recording, replace(settings, seed=self.seed), progress=self._progress).flags
        self._flags.append((settings, flags))
        return flags

    def attempts(self, settings: Settings) -> pl.DataFrame:
        return outcomes(self.recording, self.flags(settings), settings.threshold)

    def rates(self, settings: Settings) -> dict[str, float | None]:
        return job_scores(self.attempts(settings)).select("tpr", "fpr", "time_to_flag").mean().row(0, named=True)
