"""A system's forecaster, kept in the store between one look at the queue and the next."""

from collections.abc import Collection
from contextlib import suppress

import polars as pl

from jobcast.core.durations import HOUR_S
from jobcast.core.errors import JobcastError
from jobcast.core.progress import Progress, silent
from jobcast.store.store import Blob, Span, Store
from jobcast.store.sync import RECENT_REACH, history_for
from jobcast.waits.cluster.state import ClusterState
from jobcast.waits.forecaster import CLOCK_SLACK_S, Forecaster

_LATE_S = HOUR_S
_SAVED_BYTES_PER_S = 50_000
"""A large forecaster is saved less often, to spare a shared file system. The next update makes up for it."""


class SavedForecaster:
    def __init__(self, store: Store, system: str, model: str = "default") -> None:
        self._store, self._system, self._model = store, system, model
        self._blob_name = "forecaster" if model == "default" else f"forecaster {model}"
        self.forecaster = Forecaster(model=model)
        self._save_due = 0.0
        if saved := store.blob(system, self._blob_name):
            with suppress(JobcastError):  # Another release saved it, so it is built again from the stored history.
                self.forecaster = Forecaster.from_bytes(saved.data)
                self._save_due = saved.saved_at + len(saved.data) / _SAVED_BYTES_PER_S

    def history(self, now: float, users: Collection[str] | None) -> pl.DataFrame:
        """The jobs that the forecaster may have missed, and the recent ones of these users, or else of all."""
        store, system, known_until = self._store, self._system, self.forecaster.now
        known = Span(RECENT_REACH.since(store, system, now), known_until - _LATE_S)
        # An import, or the end of an outage of the accounting database, brings jobs that ended long ago.
        has_missed = known.since > known.until or store.ended_count(system, known) > self.forecaster.ended_count(
            known.since
        )
        if users is None or has_missed:
            return history_for(store, system, now, known_until)
        own = store.jobs(system, known.since, users=users).filter(pl.col("end") < known.until)
        return pl.concat([own, store.jobs(system, known.until)])

    def observe(self, snapshot: ClusterState, progress: Progress = silent) -> Forecaster:
        if snapshot.now < self.forecaster.now - CLOCK_SLACK_S:  # The clock was set back, or the history replaced.
            self.forecaster, self._save_due = Forecaster(model=self._model), 0.0
        fitted_at = self.forecaster.fitted_at
        self.forecaster.observe(snapshot, progress)
        if snapshot.now >= self._save_due or self.forecaster.fitted_at != fitted_at:
            data = self.forecaster.to_bytes()
            self._store.save_blob(self._system, self._blob_name, Blob(data, snapshot.now))
            self._save_due = snapshot.now + len(data) / _SAVED_BYTES_PER_S
        return self.forecaster
