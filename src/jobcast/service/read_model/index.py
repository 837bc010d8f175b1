"""One snapshot, indexed for answering."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from jobcast.core.forecasts import Distributions, Floats
from jobcast.service.published import PublishedSnapshot
from jobcast.service.read_model.views import ServedJob
from jobcast.service.what_ifs import WhatIfs
from jobcast.waits.answers.job_answers import QueueForecasts
from jobcast.waits.answers.starts import Starts
from jobcast.waits.cluster.index import ClusterIndex

_SHOWN = (
    *("job", "queue", "state", "standing", "position", "submit", "cpus", "nodes", "gpus", "limit_s", "start", "end"),
    *("estimate", "words", "reasons", "from_plan", "user"),
)


class IndexedSnapshot:
    def __init__(self, system: str, published: PublishedSnapshot) -> None:
        self.system = system
        self.published = published
        self.as_of = published.cluster.now
        self.layout = ClusterIndex(published.cluster)
        self.queues = {queue.name: queue for queue in published.queues}
        jobs = published.jobs
        self.waiting = (
            jobs.select("job", "queue", "user").with_row_index("row").head(published.queues[0].counts.waiting)
        )
        self._shown = jobs.select(_SHOWN)
        self._rows = dict(zip(jobs["job"].reverse().to_list(), range(jobs.height - 1, -1, -1), strict=True))
        self._starts_s: Floats = jobs["start_s"].to_numpy()
        self._finishes_s: Floats = jobs["finish_s"].to_numpy()
        self.prospects = WhatIfs(self.layout, published.outlook)

    def job(self, job: str, owner: str | None, now: float) -> ServedJob | None:
        if (row := self._rows.get(job)) is None:
            return None
        values = self._shown.row(row)
        return self._status(row, values, now) if owner in (None, values[-1]) else None

    def jobs_at(self, rows: Sequence[int], now: float) -> tuple[ServedJob, ...]:
        found = self._shown[list(rows)].rows() if rows else []
        return tuple(self._status(row, values, now) for row, values in zip(rows, found, strict=True))

    def forecasts(self, owner: str | None, now: float, notes: tuple[str, ...]) -> QueueForecasts:
        jobs = self.published.jobs if owner is None else self.published.jobs.filter(user=owner)

        def at(quantiles_s: Floats, ids: Sequence[str]) -> Distributions:
            return Distributions(np.maximum(quantiles_s[[self._rows[job] for job in ids]] - (now - self.as_of), 0))

        def starts(ids: list[str]) -> Starts:
            found = self.jobs_at([self._rows[job] for job in ids], now)
            return Starts(at(self._starts_s, ids), [job.reasons for job in found], [job.from_plan for job in found])

        def ends(chosen: pl.DataFrame) -> Distributions:
            return at(self._finishes_s, chosen["job"].to_list())

        return QueueForecasts(self.system, now, jobs, jobs.clear(), starts, ends, notes=notes)

    def _status(self, row: int, values: tuple[Any, ...], now: float) -> ServedJob:
        job, queue, state, standing, position, submit, cpus, nodes, gpus, limit_s, *later = values
        started, ended, estimate, why, reasons, from_plan, _ = later
        return ServedJob(
            *(self.system, job, now, queue, state, standing, position, submit, cpus, nodes, gpus),
            limit_s=None if limit_s == math.inf else limit_s,
            started=started,
            ended=ended,
            scheduler_start=estimate,
            start=self._from(now, self._starts_s, row),
            finish=self._from(now, self._finishes_s, row),
            why=why,
            reasons=tuple(reasons.split("\n")) if reasons else (),
            from_plan=bool(from_plan),
        )

    def _from(self, now: float, quantiles_s: Floats, row: int) -> Distributions | None:
        if not math.isfinite(quantiles_s[row, -1]):
            return None
        return Distributions(np.maximum(quantiles_s[row : row + 1] - (now - self.as_of), 0))
