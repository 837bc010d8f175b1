"""One snapshot, indexed for answering."""

import math

import numpy as np
import polars as pl

from jobcast.core.cluster import Cluster
from jobcast.core.forecasts import LEVELS, MEDIAN_COLUMN, Distributions, Floats
from jobcast.core.jobs import SUBMISSION, short_id
from jobcast.core.replies import JobForecast, wait_until
from jobcast.core.requests import Request
from jobcast.service.published import PublishedSnapshot
from jobcast.service.read_model.privacy import OWNERS_ONLY_NOTE, Viewer
from jobcast.waits.answers.context import ForecastContext
from jobcast.waits.answers.job_answers import QueueForecasts, StartForecast
from jobcast.waits.answers.options import ForecastOptions
from jobcast.waits.cluster.fit import Placement, place_everywhere
from jobcast.waits.cluster.state import ClusterState
from jobcast.waits.forecaster import Forecaster

_FACTS = (  # Under the names of the fields of `JobForecast`.
    *("job", "queue", "state", "standing", "position", "submit", "cpus", "nodes", "gpus"),
    pl.col("limit_s").replace(math.inf, None),
    pl.col("start", "end").name.suffix("ed"),
    pl.col("estimate").alias("scheduler_start"),
    pl.col("words").alias("why"),
    pl.col("from_plan").fill_null(False),
)
_OVERDUE_SPREADS_S = (120, 3600)


class IndexedSnapshot:
    """`cluster` is the snapshot's own, with what is private marked. Jobs that a viewer may not see do not exist."""

    def __init__(self, system: str, published: PublishedSnapshot, cluster: Cluster, stale_after_s: float) -> None:
        self.system = system
        self.published = published
        self.as_of = cluster.now
        self.stale_at = cluster.now + stale_after_s
        snapshot = ClusterState(cluster)
        self.index = snapshot.index
        self.owners_only = "jobs" in cluster.settings.private
        self.notes = (*published.notes, *[OWNERS_ONLY_NOTE] * self.owners_only)
        hidden = [name for name, partition in cluster.partitions.items() if partition.hidden]
        self.queues = {queue.name: queue for queue in published.queues if queue.name not in hidden}
        is_public = pl.col("queue").is_in(hidden).fill_null(False).not_() & (not self.owners_only)
        self._jobs = jobs = published.jobs.with_columns(is_public=is_public)
        waiting = jobs.head(published.queues[0].counts.waiting)
        self._waiting = waiting.select("job", "queue", "user", "is_public").with_row_index("row")
        self._shown = jobs.select(_FACTS)
        self._users, self._is_public, self._all_reasons = jobs.select("user", "is_public", "reasons")
        self._rows: dict[str, int] = {}
        for ids in jobs.select(SUBMISSION.alias("array"), short_id(pl.col("job")).alias("short"), "job").reverse():
            self._rows.update(zip(ids.to_list(), range(jobs.height - 1, -1, -1), strict=True))
        self._starts_s: Floats = jobs["start_s"].to_numpy()
        self._limits_s: Floats = jobs["limit_s"].to_numpy()
        self._finishes_s: Floats = jobs["finish_s"].to_numpy()
        self.context = ForecastContext(
            snapshot, Forecaster.from_bytes(published.forecaster, snapshot), all_habits=published.habits
        )
        # The first question loads the trees and the compiled loops, which no reader should wait for.
        if fitting := [one for one in place_everywhere(self.index, Request()) if isinstance(one, Placement)]:
            self.context.forecaster.forecast_request(Request(), fitting[:1])

    def waiting(self, viewer: Viewer) -> pl.DataFrame:
        """The `job`, `queue` and `row` of each, in order."""
        return self._waiting.filter(_is_visible(viewer))

    def row_of(self, job: str, viewer: Viewer) -> int | None:
        if (row := self._rows.get(job)) is None:
            return None
        is_own = viewer.user is not None and self._users[row] == viewer.user
        return row if is_own or (self._is_public[row] and not viewer.only_own) else None

    def job(self, row: int, now: float, options: ForecastOptions) -> JobForecast:
        start, stale = options.time_forecast(now, self.wait(row, now)), now > self.stale_at
        return JobForecast(
            system=self.system,
            **self._shown.row(row, named=True),
            reasons=() if stale else self._reasons(row),
            as_of=self.as_of,
            stale=stale,
            confidence=options.confidence,
            wait=wait_until(start, now),
            start=start,
            finish=options.time_forecast(now, self._finishes(now, slice(row, row + 1))),
        )

    def wait(self, row: int, now: float) -> Distributions | None:
        left_s = np.maximum(self._starts_s[row : row + 1] - self._age_s(now), 0)
        return Distributions(left_s) if math.isfinite(left_s[0, -1]) else None

    def forecasts(self, viewer: Viewer, now: float, notes: tuple[str, ...]) -> QueueForecasts:
        is_own = _is_visible(Viewer(viewer.user, True))
        jobs = self._jobs.filter(_is_visible(viewer)).with_columns(pl.when(is_own).then(pl.col("name", "user")))

        def start(row: int) -> StartForecast:
            from_plan, drop_chance = self._jobs["from_plan"][row], self._jobs["drop_chance"][row]
            return StartForecast(self.wait(row, now), self._reasons(row), bool(from_plan), drop_chance)

        def starts(ids: list[str]) -> list[StartForecast]:
            return [StartForecast() if now > self.stale_at else start(self._rows[job]) for job in ids]

        def ends(chosen: pl.DataFrame) -> Distributions:
            return self._finishes(now, [self._rows[job] for job in chosen["job"]])

        return QueueForecasts(self.published.cluster.settings, now, jobs, jobs.clear(), starts, ends, notes=notes)

    def _reasons(self, row: int) -> tuple[str, ...]:
        return tuple(filter(None, (self._all_reasons[row] or "").split("\n")))

    def _finishes(self, now: float, rows: slice | list[int]) -> Distributions:
        """A job that has outlived its forecast, for all that is known, may go on for as long again as it is overdue."""
        left_s = self._finishes_s[rows] - self._age_s(now)
        overdue_s = -left_s[:, MEDIAN_COLUMN, None]
        spread_s = np.where(overdue_s > 0, np.fmin(overdue_s, self._limits_s[rows, None]).clip(*_OVERDUE_SPREADS_S), 0)
        return Distributions(np.maximum(left_s, LEVELS * spread_s))

    def _age_s(self, now: float) -> float:
        """NaN withdraws the forecasts of a stale snapshot. Counted down, they would all come to say "now"."""
        return math.nan if now > self.stale_at else now - self.as_of


def _is_visible(viewer: Viewer) -> pl.Expr:
    is_own = (pl.col("user") == pl.lit(viewer.user, pl.String)).fill_null(False)
    return is_own if viewer.only_own else is_own | pl.col("is_public")
