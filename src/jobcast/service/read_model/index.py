"""One snapshot, indexed for answering."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from jobcast.core.cluster import Cluster
from jobcast.core.forecasts import LEVELS, MEDIAN_COLUMN, Distributions, Floats
from jobcast.core.jobs import short_id
from jobcast.core.requests import Request
from jobcast.service.published import PublishedSnapshot
from jobcast.service.read_model.privacy import OWNERS_ONLY_NOTE, Viewer
from jobcast.service.read_model.views import ServedJob
from jobcast.waits.answers.job_answers import QueueForecasts, StartForecast
from jobcast.waits.answers.outlook import Outlook
from jobcast.waits.cluster.fit import Placement, place_everywhere
from jobcast.waits.cluster.state import ClusterState
from jobcast.waits.forecaster import Forecaster

_SHOWN = (
    *("job", "queue", "state", "standing", "position", "submit", "cpus", "nodes", "gpus", "limit_s", "start", "end"),
    *("estimate", "words", "reasons", "from_plan", "user", "is_public"),
)
_OVERDUE_SPREADS_S = (120, 3600)


class IndexedSnapshot:
    """`cluster` is the snapshot's own, with what is private marked. Jobs that a viewer may not see do not exist."""

    def __init__(self, system: str, published: PublishedSnapshot, cluster: Cluster) -> None:
        self.system = system
        self.published = published
        self.as_of = cluster.now
        site = ClusterState(cluster)
        self.index = site.index
        self.owners_only = "jobs" in cluster.settings.private
        self.notes = (*published.notes, *[OWNERS_ONLY_NOTE] * self.owners_only)
        hidden = [name for name, partition in cluster.partitions.items() if partition.hidden]
        self.queues = {queue.name: queue for queue in published.queues if queue.name not in hidden}
        is_public = pl.col("queue").is_in(hidden).fill_null(False).not_() & (not self.owners_only)
        self._jobs = jobs = published.jobs.with_columns(is_public=is_public)
        waiting = jobs.head(published.queues[0].counts.waiting)
        self._waiting = waiting.select("job", "queue", "user", "is_public").with_row_index("row")
        self._shown = jobs.select(_SHOWN)
        self._rows: dict[str, int] = {}
        for ids in jobs.select(short_id(pl.col("job")).alias("short"), "job").reverse():
            self._rows.update(zip(ids.to_list(), range(jobs.height - 1, -1, -1), strict=True))
        self._starts_s: Floats = jobs["start_s"].to_numpy()
        self._limits_s: Floats = jobs["limit_s"].to_numpy()
        self._finishes_s: Floats = jobs["finish_s"].to_numpy()
        self.outlook = Outlook(site, Forecaster.from_bytes(published.forecaster, site), all_habits=published.habits)
        # The first question loads the trees and the compiled loops, which no reader should wait for.
        if fitting := [one for one in place_everywhere(self.index, Request()) if isinstance(one, Placement)]:
            self.outlook.forecaster.forecast_request(Request(), fitting[:1])

    def waiting(self, viewer: Viewer) -> pl.DataFrame:
        """The `job`, `queue` and `row` of each, in order."""
        return self._waiting.filter(_is_visible(viewer))

    def job(self, job: str, viewer: Viewer, now: float) -> ServedJob | None:
        if (row := self._rows.get(job)) is None:
            return None
        values = self._shown.row(row)
        owner, is_public = values[-2:]
        is_own = owner is not None and owner == viewer.user
        return self._status(row, values, now) if is_own or (is_public and not viewer.only_own) else None

    def jobs_at(self, rows: Sequence[int], now: float) -> tuple[ServedJob, ...]:
        found = self._shown[list(rows)].rows() if rows else []
        return tuple(self._status(row, values, now) for row, values in zip(rows, found, strict=True))

    def forecasts(self, viewer: Viewer, now: float, notes: tuple[str, ...]) -> QueueForecasts:
        is_own = _is_visible(Viewer(viewer.user, True))
        jobs = self._jobs.filter(_is_visible(viewer)).with_columns(pl.when(is_own).then(pl.col("name", "user")))

        def starts(ids: list[str]) -> list[StartForecast]:
            rows = [self._rows[job] for job in ids]
            found = zip(self.jobs_at(rows, now), self._jobs["drop_chance"].gather(rows), strict=True)
            return [StartForecast(job.start, job.reasons, job.from_plan, chance) for job, chance in found]

        def ends(chosen: pl.DataFrame) -> Distributions:
            rows = [self._rows[job] for job in chosen["job"]]
            return Distributions(self._finishes_from(now, rows))

        return QueueForecasts(self.published.cluster.settings, now, jobs, jobs.clear(), starts, ends, notes=notes)

    def _status(self, row: int, values: tuple[Any, ...], now: float) -> ServedJob:
        job, queue, state, standing, position, submit, cpus, nodes, gpus, limit_s, *later = values
        started, ended, estimate, why, reasons, from_plan, *_ = later
        return ServedJob(
            *(self.system, job, queue, state, standing, position, submit, cpus, nodes, gpus),
            limit_s=None if limit_s == math.inf else limit_s,
            time=now,
            started=started,
            ended=ended,
            scheduler_start=estimate,
            start=_known(np.maximum(self._starts_s[row : row + 1] - (now - self.as_of), 0)),
            finish=_known(self._finishes_from(now, slice(row, row + 1))),
            why=why,
            reasons=tuple(reasons.split("\n")) if reasons else (),
            from_plan=bool(from_plan),
        )

    def _finishes_from(self, now: float, rows: slice | list[int]) -> Floats:
        """A job that has outlived its forecast, for all that is known, may go on for as long again as it is overdue."""
        left_s = self._finishes_s[rows] - (now - self.as_of)
        overdue_s = -left_s[:, MEDIAN_COLUMN, None]
        spread_s = np.where(overdue_s > 0, np.fmin(overdue_s, self._limits_s[rows, None]).clip(*_OVERDUE_SPREADS_S), 0)
        return np.maximum(left_s, LEVELS * spread_s)


def _known(quantiles_s: Floats) -> Distributions | None:
    return Distributions(quantiles_s) if math.isfinite(quantiles_s[0, -1]) else None


def _is_visible(viewer: Viewer) -> pl.Expr:
    is_own = (pl.col("user") == pl.lit(viewer.user, pl.String)).fill_null(False)
    return is_own if viewer.only_own else is_own | pl.col("is_public")
