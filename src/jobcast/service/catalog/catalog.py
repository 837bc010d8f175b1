"""All that routes may read.

All comes from the bulletins in memory, so nothing waits for the database, trains, or forecasts a queued job. Only
`answer_jobs`, `answer_request`, and `offers` at locations that are not `is_quick`, take long enough to need a thread.
With an `owner`, other people's jobs do not exist.
"""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from jobcast.core.answers import JobsAnswer, OffersAnswer
from jobcast.core.durations import format_duration
from jobcast.core.errors import JobcastError, UnavailableError, UsageError
from jobcast.core.requests import Request
from jobcast.core.statuses import QueueStatus, SystemStatus, TrackRecord
from jobcast.service.bulletin import BULLETIN, Bulletin
from jobcast.service.catalog import offers
from jobcast.service.catalog.edition import Edition
from jobcast.service.catalog.views import JobPage, Location, QueueOffer, Readiness, ServedJob
from jobcast.service.settings import Settings
from jobcast.store.database import DamagedDatabaseError, DatabaseUnavailableError
from jobcast.store.store import Store
from jobcast.waits.answers import job_answers
from jobcast.waits.answers.outlook import View

NO_DATABASE = "the database does not answer"
_MOST_QUICK_QUEUES = 8

log = logging.getLogger(__name__)


class NotFoundError(JobcastError):
    """There is no such system, queue or job, or it is somebody else's."""


class Catalog:
    def __init__(self, settings: Settings, store: Store, clock: Callable[[], float] = time.time) -> None:
        self._settings = settings
        self._store = store
        self._clock = clock
        self._editions: dict[str, Edition | None] = dict.fromkeys(sorted(settings.systems))
        self._tried_at: dict[str, float] = {}
        self._has_database = False
        self.reload()

    def reload(self) -> None:
        """Take up new bulletins. While the database is away, the last ones go on being served."""
        try:
            published = self._store.blob_times(BULLETIN)
            systems = sorted(filter(self._settings.serves, {*published, *self._editions}))
            self._editions = {system: self._editions.get(system) for system in systems}
            for system in self._editions:
                self._editions[system] = self._latest(system, published.get(system))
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
        return [self.system(system) for system in self._editions]

    def system(self, system: str) -> SystemStatus:
        if system not in self._editions:
            raise NotFoundError(f"there is no system {system[:100]!r}")
        title = self._settings.system(system).title or system
        if (edition := self._editions[system]) is None:
            return SystemStatus(system, title, None, True, None)
        bulletin = edition.bulletin
        total_cpus = round(bulletin.total_cpus) if bulletin.total_cpus else None
        counts, stale = bulletin.queues[0].counts, self._is_stale(edition)
        return SystemStatus(
            system, title, edition.as_of, stale, counts, total_cpus, bulletin.trained_at, bulletin.notes
        )

    def queues(self, system: str) -> list[QueueStatus]:
        return self._edition(system).bulletin.queues[1:]

    def queue(self, system: str, queue: str | None) -> QueueStatus:
        """With None for the queue, the whole system."""
        if (found := self._edition(system).queues.get(queue)) is None:
            raise NotFoundError(f"there is no queue {(queue or '')[:100]!r} on {system}")
        return found

    def waiting(
        self,
        system: str,
        *,
        queue: str | None = None,
        search: str = "",
        owner: str | None = None,
        offset: int = 0,
        limit: int = 100,
    ) -> JobPage:
        """In the order of the queue. The search is in ids and the names of queues."""
        edition = self._edition(system)
        jobs = edition.waiting
        if queue is not None:
            jobs = jobs.filter(queue=self.queue(system, queue).name)
        if owner is not None:
            jobs = jobs.filter(user=_encodable(owner))
        if text := _encodable(search).strip().lower():
            jobs = jobs.filter(
                pl.any_horizontal(pl.col("job", "queue").str.to_lowercase().str.contains(text, literal=True))
            )
        rows = jobs["row"].slice(min(offset, jobs.height), min(limit, jobs.height)).to_list()
        return JobPage(jobs.height, offset, edition.jobs_at(rows, self._now(edition)))

    def job(self, system: str, job: str, *, owner: str | None = None) -> ServedJob:
        """One that is waiting, is running, or ended in the last day."""
        edition = self._edition(system)
        if (found := edition.job(job, owner, self._now(edition))) is None:
            raise NotFoundError(f"there is no job {job[:100]!r} on {system}")
        return found

    def track_record(self, system: str) -> list[TrackRecord]:
        edition = self._edition(system)
        return [record for record in edition.bulletin.track_record if record.queue in edition.queues]

    def is_quick(self, locations: Sequence[Location]) -> bool:
        def queue_count(location: Location) -> int:
            edition = self._editions.get(location.system)
            return len(edition.queues) - 1 if edition and location.queue is None else 1

        return sum(map(queue_count, locations or map(Location, self._editions))) <= _MOST_QUICK_QUEUES

    def offers(self, request: Request, locations: Sequence[Location] = ()) -> list[QueueOffer]:
        """In the order of the locations, which are by default all queues. What fails for one fails for that alone."""
        found: list[QueueOffer] = []
        for location in locations or [Location(system) for system in self._editions]:
            try:
                found += self._offers_at(location, request)
            except (NotFoundError, UnavailableError, UsageError) as error:
                found.append(QueueOffer(location.system, location.queue, self._clock(), unavailable=str(error)))
        return found

    def answer_jobs(
        self, system: str, ids: Sequence[str], view: View, *, finishes: bool = False, owner: str | None = None
    ) -> JobsAnswer:
        """Without ids, for all of the owner's pending jobs."""
        edition = self._edition(system)
        owner = owner and _encodable(owner)
        ids = list(map(_encodable, ids)) or (job_answers.pending_ids(edition.bulletin.cluster, owner) if owner else [])
        answer = job_answers.answer_finishes if finishes else job_answers.answer_starts
        try:
            return answer(edition.forecasts(owner, self._now(edition), self._notes(edition)), ids, view)
        except JobcastError as error:
            raise NotFoundError(str(error)) from None

    def answer_request(self, system: str, request: Request, view: View, groups: Sequence[str] = ()) -> OffersAnswer:
        edition = self._edition(system)
        answer = offers.answer_request(edition, request, view, groups, self._now(edition))
        return replace(answer, notes=(*self._notes(edition), *answer.notes))

    def _latest(self, system: str, published_at: float | None) -> Edition | None:
        edition = self._editions.get(system)
        if published_at is None or published_at == self._tried_at.get(system):
            return edition
        if (saved := self._store.blob(system, BULLETIN)) is None:
            return edition
        self._tried_at[system] = saved.saved_at
        try:
            return Edition(system, Bulletin.from_bytes(saved.data))
        except JobcastError as error:
            log.warning("a bulletin cannot be read", extra={"system": system, "cause": str(error)})
        except Exception:  # It must not keep the other systems from being served.
            log.exception("a bulletin cannot be read", extra={"system": system})
        return edition

    def _edition(self, system: str) -> Edition:
        if (edition := self._editions.get(system)) is None:
            raise UnavailableError(f"there are no forecasts for {self.system(system).name} yet")
        return edition

    def _now(self, edition: Edition) -> float:
        return max(self._clock(), edition.as_of)

    def _is_stale(self, edition: Edition) -> bool:
        return self._clock() - edition.as_of > self._settings.system(edition.system).stale_after_s

    def _notes(self, edition: Edition) -> tuple[str, ...]:
        stale = f"This system was last heard from {format_duration(self._now(edition) - edition.as_of)} ago."
        return (*edition.bulletin.notes, *[stale] * self._is_stale(edition))

    def _offers_at(self, location: Location, request: Request) -> list[QueueOffer]:
        edition = self._edition(location.system)
        names = [location.queue] if location.queue is not None else request.partitions or filter(None, edition.queues)
        request = replace(request, partitions=tuple(self.queue(location.system, name).name or "" for name in names))
        return offers.queue_offers(edition, request, self._now(edition), stale=self._is_stale(edition))


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
