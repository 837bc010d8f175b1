"""The background step for one system: forecast the whole queue and publish a snapshot."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from jobcast.core.columns import conform
from jobcast.core.durations import DAY_S, MINUTE_S
from jobcast.core.forecasts import LEVELS
from jobcast.core.statuses import TrackRecord
from jobcast.login_node.session import hidden_jobs_note
from jobcast.service.archive.states import UNNAMED_QUEUE, latest_state
from jobcast.service.background import queue_statistics
from jobcast.service.background.track_record import keep_forecasts, track_record
from jobcast.service.published import PUBLISHED, PublishedSnapshot
from jobcast.store.store import Blob, Store
from jobcast.store.sync import RECENT_REACH
from jobcast.waits.answers.context import ForecastContext
from jobcast.waits.answers.saved_forecaster import SavedForecaster
from jobcast.waits.answers.starts import Starts, forecast_ends, forecast_starts
from jobcast.waits.cluster.habits import Habits
from jobcast.waits.cluster.hidden import IS_STAND_IN
from jobcast.waits.cluster.review import IS_PENDING, IS_RUNNING
from jobcast.waits.cluster.state import ClusterState
from jobcast.waits.forecaster import Forecaster
from jobcast.waits.statistics import WINDOWS_S

MAX_ENDED_JOBS = 20_000
UNTRAINED_NOTE = (
    "The first models are still being trained. Until then, forecasts are a backfill plan with wide intervals."
)
_CHEAP_S = 2
_SLOW_TO_LEARN_JOBS = 5000
Result = TypeVar("Result")


@dataclass
class _Costly(Generic[Result]):
    """Work that is done at every refresh where it is cheap, and otherwise takes at most a tenth of the time."""

    kept_s: float = 0
    result: Result | None = None
    due: float = 0

    def get(self, work: Callable[[], Result]) -> Result:
        if self.result is None or time.monotonic() >= self.due:
            began = time.thread_time()
            self.result = work()
            cost_s = time.thread_time() - began
            self.due = time.monotonic() + max(10 * cost_s, self.kept_s) * (cost_s > _CHEAP_S)
        return self.result


@dataclass
class Refresher:
    store: Store
    system: str
    model: str = "default"
    _saved: SavedForecaster | None = None
    _track_record: _Costly[list[TrackRecord]] = field(default_factory=_Costly)
    _older_jobs: _Costly[pl.DataFrame] = field(default_factory=lambda: _Costly(10 * MINUTE_S))
    _judged: pl.DataFrame | None = None

    def refresh(self, stale_after_s: float = math.inf) -> PublishedSnapshot | None:
        """Forecasts of a queue that is already stale stay out of the track record, as nobody could have used them."""
        store, system = self.store, self.system
        saved, self._saved = self._saved or SavedForecaster(store, system, self.model), None  # Lost if this fails.
        if (state := latest_state(store, system, saved.forecaster.now)) is None:
            return None
        if saved.forecaster.now == -math.inf and state.jobs.height > _SLOW_TO_LEARN_JOBS:
            untrained = Forecaster()
            untrained.observe(ClusterState(state.cluster))
            self._publish(ForecastContext(state, untrained, (UNTRAINED_NOTE,)), stale_after_s)
        published = self._publish(ForecastContext(state, saved.observe(state)), stale_after_s)
        self._saved = saved
        return published

    def _publish(self, context: ForecastContext, stale_after_s: float) -> PublishedSnapshot:
        store, system, state = self.store, self.system, context.snapshot
        pending, starts = self.forecast_pending(context, keep=time.time() - state.now <= stale_after_s)
        running = state.queue.filter(IS_RUNNING, ~IS_STAND_IN)
        jobs = _with_forecasts(context, pl.concat([pending, running], how="diagonal"), starts)
        published = PublishedSnapshot(
            state.cluster,
            None if UNTRAINED_NOTE in context.notes else context.forecaster.fitted_at or state.now,
            queue_statistics.total_cpus(state, None),
            context.notes + (hidden_jobs_note(state.cluster),) * state.cluster.hides_jobs,
            queue_statistics.queue_statuses(state, self._eight_weeks(state)),
            self._track_record.get(lambda: track_record(store, system, state.now)),
            context.forecaster.to_bytes(only_to_forecast=True),
            Habits.of(state.jobs, state.now),
            pl.concat([_in_public_words(jobs), conform(_ended_lately(state), jobs.schema)], rechunk=True),
        )
        store.save_blob(system, PUBLISHED, Blob(published.to_bytes(), time.time()))
        return published

    def forecast_pending(self, context: ForecastContext, *, keep: bool) -> tuple[pl.DataFrame, Starts]:
        """The waiting jobs in the order of the queue, and their starts."""
        pending = context.snapshot.queue.filter(IS_PENDING, ~IS_STAND_IN)
        in_order = pl.col("held"), -pl.col("priority"), pl.col("submit")
        # Without priorities the forecasts rest on a learned order, which a place by submission would contradict.
        position = pl.when(pl.col("priority").filter(~pl.col("held")).count() > 0).then(pl.int_range(pl.len()) + 1)
        pending = pending.sort(in_order, nulls_last=True, maintain_order=True).with_columns(position=position)
        starts = forecast_starts(context, pending["job"].to_list())
        if keep:
            rows = pending.with_row_index("row")
            new = rows if self._judged is None else rows.join(self._judged, on=("job", "submit"), how="anti")
            keep_forecasts(self.store, self.system, context.snapshot.now, new, starts.remaining[new["row"].to_list()])
            self._judged = pending.filter(~pl.col("held")).select("job", "submit")
        return pending, starts

    def _eight_weeks(self, state: ClusterState) -> pl.DataFrame:
        """The forecasts of a busy system rest on fewer jobs than its statistics cover."""
        columns, since = queue_statistics.COLUMNS, state.now - max(WINDOWS_S)
        recent = state.real_jobs.select(columns)
        if recent["end"].count() < RECENT_REACH.jobs // 2:
            return recent
        # Jobs that ended in the very first second may be only partly among the recent ones.
        edge = recent.select(pl.col("end").min()).item()
        older = self._older_jobs.get(lambda: self.store.jobs(self.system, since, math.inf, columns))
        older = older.filter(pl.col("end") <= edge).with_columns(pl.col("queue").fill_null(UNNAMED_QUEUE))
        return pl.concat([older, recent.filter((pl.col("end") > edge).fill_null(True))])


def _with_forecasts(context: ForecastContext, jobs: pl.DataFrame, starts: Starts) -> pl.DataFrame:
    """`jobs` are the pending ones, as in `starts`, and then the running ones."""
    others, quantiles = jobs.height - len(starts.remaining), pl.Array(pl.Float64, len(LEVELS))
    start_s = np.concatenate([starts.remaining.quantiles_s, np.full((others, len(LEVELS)), np.nan)])
    worded = context.snapshot.cluster.settings.worded
    reasons = [[worded(reason.words(public=True)) for reason in of_job] for of_job in starts.reasons]
    return jobs.with_columns(
        start_s=pl.Series(start_s, dtype=quantiles),
        finish_s=pl.Series(forecast_ends(context, jobs, starts).quantiles_s, dtype=quantiles),
        reasons=pl.Series([*map("\n".join, reasons), *[""] * others], dtype=pl.String),
        drop_chance=pl.Series(starts.drop_chances + [None] * others, dtype=pl.Float64),
        from_plan=pl.Series(starts.from_plan + [False] * others, dtype=pl.Boolean),
    )


def _in_public_words(jobs: pl.DataFrame) -> pl.DataFrame:
    # A known code is a single word. Anything else may be an administrator's note.
    code = pl.when(pl.col("explanation").is_not_null()).then(pl.col("reason").str.extract(r"^(\w+)(?:,|$)"))
    return jobs.with_columns(words="public_words", reason=code)


def _ended_lately(state: ClusterState) -> pl.DataFrame:
    live = state.queue.filter(pl.col("end").is_null())
    ended = state.real_jobs.filter(pl.col("end") > state.now - DAY_S).join(live, on="job", how="anti")
    return ended.sort("end", "submit").unique("job", keep="last", maintain_order=True).tail(MAX_ENDED_JOBS)
