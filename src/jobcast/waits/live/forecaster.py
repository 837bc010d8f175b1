"""Forecasts for a live queue, from the same state and the same models as in a backtest."""

import json
import zlib
from typing import Self

import polars as pl
from lightgbm.basic import LightGBMError

from jobcast.core.constraints import Constraints
from jobcast.core.errors import JobcastError
from jobcast.core.progress import Progress, silent
from jobcast.waits.live import training
from jobcast.waits.live.newcomer_forecaster import NewcomerForecaster
from jobcast.waits.live.queue import LiveQueue, SavedQueue, known_at
from jobcast.waits.live.queue_forecaster import QueueForecaster
from jobcast.waits.queue.timeline import timeline_of

FORMAT_VERSION = 1
"""Raise it when a feature, a bin or a calibration group changes its meaning."""


class Forecaster:
    """`jobs` is recent history with the present queue, and forecasts are in seconds from `now`.

    `jobs` may have a `priority` column for pending jobs, where higher starts first.
    """

    def __init__(self, trained: training.Trained, trained_at: float) -> None:
        self._trained = trained
        self.trained_at = trained_at

    @classmethod
    def train(cls, jobs: pl.DataFrame, now: float, progress: Progress = silent) -> Self:
        return cls(training.train(timeline_of(known_at(jobs, now)), now, progress), now)

    @classmethod
    def untrained(cls, now: float) -> Self:
        """It answers from the backfill plan, and says so."""
        return cls(training.untrained(), now)

    def compiled(self) -> Self:
        """As `Boosted.compiled`."""
        waits, runs = self._trained.waits.compiled(), self._trained.runs.compiled()
        return type(self)(training.Trained(waits, runs, self._trained.stretches), self.trained_at)

    def to_bytes(self) -> bytes:
        saved = {
            "version": FORMAT_VERSION,
            "trained_at": self.trained_at,
            "waits": self._trained.waits.as_data(),
            "runs": self._trained.runs.as_data(),
            "stretches": {target: values.tolist() for target, values in self._trained.stretches.items()},
        }
        return zlib.compress(json.dumps(saved).encode())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        trained = training.untrained()
        try:
            saved = json.loads(zlib.decompress(data))
            if saved["version"] != FORMAT_VERSION:
                raise JobcastError(f"the saved model has format {saved['version']}, not {FORMAT_VERSION}")
            trained.waits.load(saved["waits"])
            trained.runs.load(saved["runs"])
            for target, values in trained.stretches.items():
                values[:] = saved["stretches"][target]
            return cls(trained, float(saved["trained_at"]))
        except (zlib.error, ValueError, KeyError, TypeError, LightGBMError) as error:
            raise JobcastError(f"the saved model is damaged: {error}") from error

    def prepared(self, jobs: pl.DataFrame, now: float, constraints: Constraints | None = None) -> QueueForecaster:
        """Replay the history once, to ask many questions about that moment."""
        return QueueForecaster(self._trained, LiveQueue(jobs, now), constraints)

    def for_newcomers(self, queue: SavedQueue, constraints: Constraints | None) -> NewcomerForecaster:
        return NewcomerForecaster(self._trained, queue, constraints)
