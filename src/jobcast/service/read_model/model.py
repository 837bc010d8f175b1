"""All that routes may read.

All comes from the snapshots in memory, so nothing waits for the database, trains, or forecasts a queued job. Only
`answer_jobs`, `answer_request` and `offers` take long enough to need a thread.
A job that the `viewer` may not see looks like one that does not exist.
"""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from jobcast.core.answers import JobsAnswer, OffersAnswer
from jobcast.core.durations import format_duration
from jobcast.core.errors import JobcastError, UnavailableError, UsageError
from jobcast.core.forecasts import Distributions
from jobcast.core.replies import JobForecast, WaitingJobs
from jobcast.core.requests import Request
from jobcast.core.statuses import QueueStatus, SystemStatus, TrackRecord
from jobcast.service.published import PUBLISHED, PublishedSnapshot
from jobcast.service.read_model.index import IndexedSnapshot
from jobcast.service.read_model.privacy import ANONYMOUS, Viewer, with_privacy
from jobcast.service.read_model.views import Location, Readiness
from jobcast.service.settings import ServiceSettings
from jobcast.store.database import DamagedDatabaseError, DatabaseUnavailableError
from jobcast.store.store import Store
from jobcast.waits.answers import job_answers, offers
from jobcast.waits.answers.offers import QueueOffer
from jobcast.waits.answers.options import ForecastOptions

NO_DATABASE = "the database does not answer"
USUAL_OPTIONS = ForecastOptions()

log = logging.getLogger(__name__)


class NotFoundError(JobcastError):
    """There is no such system, queue or job, or it is somebody else's."""


class ReadModel:
    def __init__(self, settings: ServiceSettings, store: Store, clock: Callable[[], float] = time.time) -> None:
        self._settings = settings
        self._store = store
        self._clock = clock
        self._snapshots: dict[str, IndexedSnapshot | None] = dict.fromkeys(sorted(settings.systems))
        self._tried_at: dict[str, float] = {}
        self._has_database = False
        self.reload()

    def reload(self) -> None:
        """Take up new snapshots. While the database is away, the last ones go on being served."""
        try:
            published = self._store.blob_times(PUBLISHED)
            systems = sorted(filter(self._settings.serves, {*published, *self._snapshots}))
            self._snapshots = {system: self._snapshots.get(system) for system in systems}
            for system in self._snapshots:
                self._snapshots[system] = self._latest(system, published.get(system))
        except (DatabaseUnavailableError, DamagedDatabaseError) as error:
            if self._has_database:
                log.error(NO_DATABASE, extra={"cause": str(error)})
            self._has_database = False
        else:
            self._has_database = True

    def readiness(self) -> Readiness:
        """A quiet feed is a problem to report, but no reason to turn readers and agents away."""
        problems = [
            f"{one.name} has no forecasts yet" if one.as_of is None else f"{one.name} is stale"
            for one in self.systems()
            if one.stale
        ]
        return Readiness(self._has_database, (*[NO_DATABASE] * (not self._has_database), *problems))

    def systems(self) -> list[SystemStatus]:
        return [self.system(system) for system in self._snapshots]

    def system(self, system: str) -> SystemStatus:
        if system not in self._snapshots:
            raise NotFoundError(f"there is no system {system[:100]!r}")
        title = self._settings.system(system).title or system
        if (snapshot := self._snapshots[system]) is None:
            return SystemStatus(system, title, None, True, None)
        published = snapshot.published
        total_cpus = round(published.total_cpus) if published.total_cpus else None
        counts, stale = published.queues[0].counts, self._is_stale(snapshot)
        return SystemStatus(
            system, title, snapshot.as_of, stale, counts, total_cpus, published.trained_at, snapshot.notes
        )

    def queues(self, system: str) -> list[QueueStatus]:
        return [*self._snapshot(system).queues.values()][1:]

    def queue(self, system: str, queue: str | None) -> QueueStatus:
        """With None for the queue, the whole system."""
        if (found := self._snapshot(system).queues.get(queue)) is None:
            raise NotFoundError(f"there is no queue {(queue or '')[:100]!r} on {system}")
        return found

    def waiting(
        self,
        system: str,
        options: ForecastOptions = USUAL_OPTIONS,
        *,
        queue: str | None = None,
        search: str = "",
        viewer: Viewer = ANONYMOUS,
        offset: int = 0,
        limit: int = 100,
    ) -> WaitingJobs:
        """In the order of the queue. The search is in ids and the names of queues."""
        snapshot = self._snapshot(system)
        jobs = snapshot.waiting(viewer)
        if queue is not None:
            jobs = jobs.filter(queue=self.queue(system, queue).name)
        if text := search.encode(errors="replace").decode().strip().lower():
            jobs = jobs.filter(
                pl.any_horizontal(pl.col("job", "queue").str.to_lowercase().str.contains(text, literal=True))
            )
        rows = jobs["row"].slice(min(offset, jobs.height), min(limit, jobs.height)).to_list()
        now = self._now(snapshot)
        return WaitingJobs(jobs.height, offset, tuple(snapshot.job(row, now, options) for row in rows))

    def job(
        self, system: str, job: str, options: ForecastOptions = USUAL_OPTIONS, *, viewer: Viewer = ANONYMOUS
    ) -> JobForecast:
        """One that is waiting, is running, or ended in the last day."""
        snapshot = self._snapshot(system)
        return snapshot.job(_row_of(snapshot, job, viewer), self._now(snapshot), options)

    def wait(self, system: str, job: str, *, viewer: Viewer = ANONYMOUS) -> Distributions | None:
        """The whole distribution behind the job's `start`, in seconds from now."""
        snapshot = self._snapshot(system)
        return snapshot.wait(_row_of(snapshot, job, viewer), self._now(snapshot))

    def is_for_owners_only(self, system: str) -> bool:
        return self._snapshot(system).owners_only

    def track_record(self, system: str) -> list[TrackRecord]:
        snapshot = self._snapshot(system)
        return [record for record in snapshot.published.track_record if record.queue in snapshot.queues]

    def offers(self, request: Request, locations: Sequence[Location] = ()) -> list[QueueOffer]:
        """In the order of the locations, which are by default all queues. What fails for one fails for that alone."""
        found: list[QueueOffer] = []
        for location in locations or [Location(system) for system in self._snapshots]:
            try:
                found += self._offers_at(location, request)
            except (NotFoundError, UnavailableError, UsageError) as error:
                found.append(QueueOffer(location.system, location.queue, self._clock(), unavailable=str(error)))
        return found

    def answer_jobs(
        self,
        system: str,
        ids: Sequence[str],
        view: ForecastOptions,
        *,
        finishes: bool = False,
        viewer: Viewer = ANONYMOUS,
    ) -> JobsAnswer:
        """Without ids, for all of the viewer's own pending jobs, and for `finishes` the running ones too."""
        snapshot = self._snapshot(system)
        if not ids and viewer.user:
            ids = job_answers.select_ids(snapshot.published.cluster, [viewer.user], running=finishes)
        answer = job_answers.answer_finishes if finishes else job_answers.answer_starts
        try:
            return answer(snapshot.forecasts(viewer, self._now(snapshot), self._notes(snapshot)), ids, view)
        except JobcastError as error:
            raise NotFoundError(str(error)) from None

    def answer_request(
        self, system: str, request: Request, view: ForecastOptions, groups: Sequence[str] = ()
    ) -> OffersAnswer:
        snapshot = self._snapshot(system)
        for name in (name for part in (request, *request.other_parts) for name in part.partitions):
            if name not in snapshot.queues:  # It may be a hidden one.
                known = ", ".join(filter(None, snapshot.queues))
                term = snapshot.index.cluster.settings.worded("partition")
                raise UsageError(f"there is no {term} {name[:100]!r}; {system} has {known}")
        answer = offers.answer_request(snapshot.context, request, view, groups, now=self._now(snapshot), public=True)
        return replace(answer, notes=(*self._notes(snapshot), *answer.notes))

    def _latest(self, system: str, published_at: float | None) -> IndexedSnapshot | None:
        snapshot = self._snapshots.get(system)
        if published_at is None or published_at == self._tried_at.get(system):
            return snapshot
        if (saved := self._store.blob(system, PUBLISHED)) is None:
            return snapshot
        self._tried_at[system] = saved.saved_at
        try:
            published = PublishedSnapshot.from_bytes(saved.data)
            cluster = with_privacy(published.cluster, system, self._settings)
            return IndexedSnapshot(system, published, cluster, self._settings.system(system).stale_after_s)
        except JobcastError as error:
            log.warning("a snapshot cannot be read", extra={"system": system, "cause": str(error)})
        except Exception:  # It must not keep the other systems from being served.
            log.exception("a snapshot cannot be read", extra={"system": system})
        return snapshot

    def _snapshot(self, system: str) -> IndexedSnapshot:
        if (snapshot := self._snapshots.get(system)) is None:
            raise UnavailableError(f"there are no forecasts for {self.system(system).name} yet")
        return snapshot

    def _now(self, snapshot: IndexedSnapshot) -> float:
        return max(self._clock(), snapshot.as_of)

    def _is_stale(self, snapshot: IndexedSnapshot) -> bool:
        return self._clock() > snapshot.stale_at

    def _notes(self, snapshot: IndexedSnapshot) -> tuple[str, ...]:
        quiet = format_duration(self._now(snapshot) - snapshot.as_of)
        stale = f"This system was last heard from {quiet} ago, so the jobs in its queue have no forecasts."
        return (*snapshot.notes, *[stale] * self._is_stale(snapshot))

    def _offers_at(self, location: Location, request: Request) -> list[QueueOffer]:
        snapshot = self._snapshot(location.system)
        names = [location.queue] if location.queue is not None else request.partitions
        request = replace(request, partitions=tuple(self.queue(location.system, name).name or "" for name in names))
        for name in (name for part in request.other_parts for name in part.partitions):
            self.queue(location.system, name)  # It may be a hidden one.
        found = offers.queue_offers(snapshot.context, request, self._now(snapshot), public=True)
        return [replace(offer, stale=True) for offer in found] if self._is_stale(snapshot) else found


def _row_of(snapshot: IndexedSnapshot, job: str, viewer: Viewer) -> int:
    if (row := snapshot.row_of(job, viewer)) is None:
        hint = ", or it is not yours; only its owner, once signed in, sees a job" if snapshot.owners_only else ""
        raise NotFoundError(f"there is no job {job[:100]!r} on {snapshot.system}{hint}")
    return row
