"""The events of watched jobs, each kept once. A holder is the name of the token that posted them."""

import hashlib
import secrets
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import NamedTuple

import sqlalchemy as sa

from jobcast.store.database import Database, in_chunks
from jobcast.store.tables import watched_events, watched_jobs

_LOCK_CLASS = int.from_bytes(b"jobw")
_ROW_OVERHEAD_BYTES = 100


@dataclass
class StoredJob:
    id: str  # Random, so that a job that is deleted and posted again is a new one to every process.
    holder: str
    run: str
    job: str
    heard_at: float  # By the service's clock. The other times are on the events' own.
    title: str | None = None
    expected: int | None = None
    latest: float | None = None
    seen_until: float | None = None
    events: int = 0
    size_bytes: int = 0
    is_full: bool = False


class EventLine(NamedTuple):
    time: float
    text: str

    @property
    def size_bytes(self) -> int:
        return len(self.text) + _ROW_OVERHEAD_BYTES


class WatchedTransaction:
    """One transaction on one holder's jobs. The holder's other writers wait for it."""

    def __init__(self, connection: sa.Connection, holder: str) -> None:
        self._connection, self._holder = connection, holder

    def jobs(self, run: str, names: Sequence[str], now: float) -> list[StoredJob]:
        """Those that are not there yet are added."""
        query = watched_jobs.select().filter_by(holder=self._holder, run=run)
        queries = (query.where(watched_jobs.c.job.in_(chunk)) for chunk in in_chunks(names))
        found = {job.job: job for query in queries for job in _jobs(self._connection, query)}
        new = [StoredJob(secrets.token_hex(8), self._holder, run, name, now) for name in names if name not in found]
        if new:
            self._connection.execute(watched_jobs.insert(), [asdict(job) for job in new])
        return [*found.values(), *new]

    def earlier_runs(self, name: str, labelled: str) -> list[StoredJob]:
        query = watched_jobs.select().filter_by(holder=self._holder, job=name)
        return _jobs(self._connection, query.where(watched_jobs.c.run.startswith(labelled)))

    def count(self, job: StoredJob, opening: str) -> int:
        """Of the lines that begin so."""
        query = sa.select(sa.func.count()).select_from(watched_events).filter_by(job_id=job.id)
        return self._connection.scalar(query.where(watched_events.c.line.startswith(opening))) or 0

    def texts(self, job: StoredJob, *, except_opening: str) -> list[str]:
        """In the order in which they came."""
        columns = watched_events.c
        query = sa.select(columns.line).filter_by(job_id=job.id).where(~columns.line.startswith(except_opening))
        return list(self._connection.scalars(query.order_by(columns.number)))

    def unseen(self, job: StoredJob, lines: Sequence[EventLine]) -> list[EventLine]:
        by_digest = {_digest(line): line for line in lines}
        query = sa.select(watched_events.c.digest).filter_by(job_id=job.id)
        for chunk in in_chunks(list(by_digest) if job.events else []):
            for digest in self._connection.scalars(query.where(watched_events.c.digest.in_(chunk))):
                del by_digest[digest]
        return list(by_digest.values())

    def save(self, job: StoredJob, lines: Sequence[EventLine]) -> None:
        rows = [
            {"job_id": job.id, "number": number, "digest": _digest(line), "time": line.time, "line": line.text}
            for number, line in enumerate(lines, job.events)
        ]
        if rows:
            self._connection.execute(watched_events.insert(), rows)
        job.events += len(lines)
        job.size_bytes += sum(line.size_bytes for line in lines)
        self._connection.execute(watched_jobs.update().filter_by(id=job.id), asdict(job))

    def keep_only(self, *, heard_since: float, max_jobs: int, max_bytes: int) -> int:
        """Delete the jobs that were heard from longest ago, and say how many."""
        columns = watched_jobs.c
        query = sa.select(columns.id, columns.heard_at, columns.size_bytes).filter_by(holder=self._holder)
        rows = self._connection.execute(query.order_by(columns.heard_at.desc(), columns.id)).all()
        total_bytes, doomed = 0, []
        for place, row in enumerate(rows):
            total_bytes += row.size_bytes
            if row.heard_at < heard_since or place >= max_jobs or total_bytes > max_bytes:
                doomed.append(row.id)
        for chunk in in_chunks(doomed):
            self._connection.execute(watched_events.delete().where(watched_events.c.job_id.in_(chunk)))
            self._connection.execute(watched_jobs.delete().where(columns.id.in_(chunk)))
        return len(doomed)


@contextmanager
def transaction_of(database: Database, holder: str) -> Iterator[WatchedTransaction]:
    with database.writing() as connection:
        if not database.is_sqlite:
            connection.execute(
                sa.text(f"SELECT pg_advisory_xact_lock({_LOCK_CLASS}, {zlib.crc32(holder.encode()) >> 1})")
            )
        yield WatchedTransaction(connection, holder)


def holders_with_jobs_before(database: Database, heard_at: float) -> list[str]:
    query = sa.select(watched_jobs.c.holder).where(watched_jobs.c.heard_at < heard_at).distinct()
    with database.reading() as connection:
        return list(connection.scalars(query))


def jobs_of(database: Database, holder: str, heard_since: float, only_id: str | None = None) -> list[StoredJob]:
    """The one that was heard from last comes first."""
    columns = watched_jobs.c
    query = watched_jobs.select().filter_by(holder=holder).where(columns.heard_at >= heard_since)
    query = query if only_id is None else query.filter_by(id=only_id)
    with database.reading() as connection:
        return _jobs(connection, query.order_by(columns.heard_at.desc(), columns.job, columns.id))


def lines_of(database: Database, job: StoredJob, first: int) -> list[EventLine]:
    """In the order in which they came, up to the last that `job` counts. There are none if it was deleted since."""
    columns = watched_events.c
    query = sa.select(columns.time, columns.line).filter_by(job_id=job.id)
    query = query.where(columns.number.between(first, job.events - 1)).order_by(columns.number)
    with database.reading() as connection:
        return [EventLine(*row) for row in connection.execute(query)]


def _jobs(connection: sa.Connection, query: sa.Executable) -> list[StoredJob]:
    return [StoredJob(**row) for row in connection.execute(query).mappings()]


def _digest(line: EventLine) -> bytes:
    return hashlib.blake2b(line.text.encode(), digest_size=16).digest()
