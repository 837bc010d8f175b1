"""The jobs and saved models of any number of named systems."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl
import sqlalchemy as sa

from jobcast.core.errors import UsageError
from jobcast.core.jobs import JOB_SCHEMA
from jobcast.store import tables
from jobcast.store.bulk import read_jobs, upsert_jobs
from jobcast.store.database import Database, in_chunks
from jobcast.store.schema import migrate


class Span(NamedTuple):
    since: float
    until: float


@dataclass(frozen=True)
class Blob:
    data: bytes
    saved_at: float


class SystemTransaction:
    """One transaction on one system. It sees its own writes, and the system's other writers wait for it."""

    def __init__(self, connection: sa.Connection, system: str) -> None:
        self._connection = connection
        self._system_id = lock_system(connection, system)
        self._jobs = sa.select(*(tables.jobs.c[name] for name in JOB_SCHEMA)).filter_by(system_id=self._system_id)

    def add_jobs(self, jobs: pl.DataFrame, *, fetched: Span | None = None, overwrite: bool = False) -> None:
        """As `Store.add_jobs`. With `overwrite`, a row is taken as it is, even if that moves its job back."""
        if jobs["job"].has_nulls() or jobs["submit"].has_nulls():
            raise UsageError("a job cannot be stored without an id and a time of submission")
        upsert_jobs(self._connection, self._system_id, jobs, overwrite=overwrite)
        if fetched:
            _add_span(self._connection, self._system_id, fetched)

    def remove_jobs(self, jobs: pl.DataFrame) -> None:
        if keys := jobs.select(gone="job", at="submit").to_dicts():
            same = {"system_id": self._system_id, "job": sa.bindparam("gone"), "submit": sa.bindparam("at")}
            self._connection.execute(tables.jobs.delete().filter_by(**same), keys)

    def job_count(self) -> int:
        query = sa.select(sa.func.count()).where(tables.jobs.c.system_id == self._system_id)
        return self._connection.execute(query).scalar_one()

    def latest_submit(self) -> float:
        query = sa.select(sa.func.max(tables.jobs.c.submit)).where(tables.jobs.c.system_id == self._system_id)
        latest = self._connection.scalar(query)
        return -math.inf if latest is None else float(latest)

    def open_jobs(self) -> pl.DataFrame:
        return read_jobs(self._connection, self._jobs.where(tables.jobs.c.end.is_(None)))

    def attempts_of(self, ids: Sequence[str]) -> pl.DataFrame:
        queries = (self._jobs.where(tables.jobs.c.job.in_(chunk)) for chunk in in_chunks(ids))
        found = (read_jobs(self._connection, query) for query in queries)
        return pl.concat([pl.DataFrame(schema=JOB_SCHEMA), *found])

    def blob(self, name: str) -> Blob | None:
        return _blob(self._connection, self._system_id, name)

    def save_blob(self, name: str, blob: Blob) -> None:
        _save_blob(self._connection, self._system_id, name, blob)


class Store:
    """Opening one creates or migrates its schema. Each method is one transaction, and safe from any thread."""

    def __init__(self, location: str | Path) -> None:
        self.database = Database(location)
        try:
            migrate(self.database)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def systems(self) -> list[str]:
        return sorted(self.revisions())

    def add_jobs(self, system: str, jobs: pl.DataFrame, *, fetched: Span | None = None) -> None:
        """Add jobs or bring them up to date. With `fetched`, they include every job that ended in that span."""
        with self.changing(system) as change:
            change.add_jobs(jobs, fetched=fetched)

    @contextmanager
    def changing(self, system: str) -> Iterator[SystemTransaction]:
        """Store news of a system, all or nothing."""
        with self.database.writing() as connection:
            yield SystemTransaction(connection, system)
            systems = tables.systems
            connection.execute(systems.update().filter_by(name=system).values(revision=systems.c.revision + 1))

    def revisions(self) -> dict[str, int]:
        """For each system, a number that rises whenever news of it is stored."""
        with self.database.reading() as connection:
            return {row.name: row.revision for row in connection.execute(tables.systems.select())}

    def jobs(
        self,
        system: str,
        since: float = -math.inf,
        until: float = math.inf,
        columns: Collection[str] = JOB_SCHEMA,
        users: Collection[str] | None = None,
    ) -> pl.DataFrame:
        """The jobs that were queued or running at any moment between two times, in order of submission."""
        column = tables.jobs.c
        schema = pl.Schema({name: JOB_SCHEMA[name] for name in columns})
        query = sa.select(*(column[name] for name in schema))
        query = query.where(column.system_id == system_id_of(system), column.submit <= until)
        query = query if users is None else query.where(column.user.in_(users))
        # One condition joined by OR would not use the index.
        both = sa.union_all(query.where(column.end >= since), query.where(column.end.is_(None)))
        with self.database.reading() as connection:
            return read_jobs(connection, both, schema).sort(name for name in ("submit", "job") if name in schema)

    def since_for(self, system: str, jobs: int) -> float:
        """The time since which this many jobs have ended, or minus infinity if fewer have."""
        column = tables.jobs.c
        query = sa.select(column.end).where(column.system_id == system_id_of(system), column.end.is_not(None))
        with self.database.reading() as connection:
            end = connection.scalar(query.order_by(column.end.desc()).offset(jobs - 1).limit(1))
        return -math.inf if end is None else float(end)

    def ended_count(self, system: str, span: Span) -> int:
        column = tables.jobs.c
        query = sa.select(sa.func.count()).where(column.system_id == system_id_of(system), column.end.between(*span))
        with self.database.reading() as connection:
            return connection.execute(query).scalar_one()

    def gaps(self, system: str, wanted: Span) -> list[Span]:
        """The parts of `wanted` that have not been fetched, newest first."""
        column = tables.fetched_spans.c
        query = sa.select(column.since, column.until).where(column.system_id == system_id_of(system))
        with self.database.reading() as connection:
            spans = connection.execute(query.order_by(column.since.desc())).all()
        gaps, edge = [], wanted.until
        for since, until in spans:
            gaps.append(Span(max(until, wanted.since), edge))
            edge = min(edge, since)
        return [gap for gap in (*gaps, Span(wanted.since, edge)) if gap.since < gap.until]

    def forget_before(self, system: str, time: float) -> None:
        """Drop the jobs that ended before this time, with their first forecasts."""
        jobs, spans, forecasts = tables.jobs, tables.fetched_spans, tables.first_forecasts
        with self.database.writing() as connection:
            system_id = lock_system(connection, system)
            connection.execute(jobs.delete().where(jobs.c.system_id == system_id, jobs.c.end < time))
            of_job = sa.exists().where(*(jobs.c[key] == forecasts.c[key] for key in ("system_id", "job", "submit")))
            old = forecasts.delete().where(forecasts.c.system_id == system_id, forecasts.c.made_at < time)
            connection.execute(old.where(~of_job))
            older = (spans.c.system_id == system_id) & (spans.c.since < time)
            connection.execute(spans.delete().where(older, spans.c.until <= time))
            connection.execute(spans.update().where(older).values(since=time))

    def save_blob(self, system: str, name: str, blob: Blob) -> None:
        """On PostgreSQL it does not wait for the system's other writers, such as a long import."""
        with self.database.writing() as connection:
            _save_blob(connection, ensure_system(connection, system), name, blob)

    def blob(self, system: str, name: str) -> Blob | None:
        with self.database.reading() as connection:
            return _blob(connection, system_id_of(system), name)

    def blob_times(self, name: str) -> dict[str, float | None]:
        """For each system, when its blob of this name was saved."""
        systems, blobs = tables.systems, tables.blobs
        joined = systems.outerjoin(blobs, (blobs.c.system_id == systems.c.id) & (blobs.c.name == name))
        query = sa.select(systems.c.name, blobs.c.saved_at).select_from(joined)
        with self.database.reading() as connection:
            return {row.name: row.saved_at for row in connection.execute(query)}


def _blob(connection: sa.Connection, system_id: int | sa.ScalarSelect[int], name: str) -> Blob | None:
    column = tables.blobs.c
    query = sa.select(column.data, column.saved_at).where(column.system_id == system_id, column.name == name)
    row = connection.execute(query).first()
    return None if row is None else Blob(*row)


def _save_blob(connection: sa.Connection, system_id: int, name: str, blob: Blob) -> None:
    upsert = """
        INSERT INTO blobs (system_id, name, saved_at, data) VALUES (:system_id, :name, :saved_at, :data)
        ON CONFLICT (system_id, name) DO UPDATE SET saved_at = excluded.saved_at, data = excluded.data
    """
    row = {"system_id": system_id, "name": name, "saved_at": blob.saved_at, "data": blob.data}
    connection.execute(sa.text(upsert).bindparams(sa.bindparam("data", type_=sa.LargeBinary)), row)


def ensure_system(connection: sa.Connection, system: str) -> int:
    """As `lock_system`, but it need not wait."""
    return connection.scalar(sa.select(system_id_of(system))) or lock_system(connection, system)


def system_id_of(system: str) -> sa.ScalarSelect[int]:
    return sa.select(tables.systems.c.id).where(tables.systems.c.name == system).scalar_subquery()


def lock_system(connection: sa.Connection, system: str) -> int:
    """The id of a system, which is added if it is new. Its other writers wait until this transaction ends."""
    query = sa.select(tables.systems.c.id).where(tables.systems.c.name == system).with_for_update(key_share=True)
    if (system_id := connection.scalar(query)) is None:
        connection.execute(
            sa.text("INSERT INTO systems (name) VALUES (:name) ON CONFLICT DO NOTHING"), {"name": system}
        )
        system_id = connection.execute(query).scalar_one()
    return int(system_id)


def _add_span(connection: sa.Connection, system_id: int, span: Span) -> None:
    spans = tables.fetched_spans
    touching = sa.and_(spans.c.system_id == system_id, spans.c.since <= span.until, spans.c.until >= span.since)
    edges = [*span, *(edge for row in connection.execute(spans.select().where(touching)) for edge in row[1:])]
    connection.execute(spans.delete().where(touching))
    connection.execute(spans.insert(), {"system_id": system_id, "since": min(edges), "until": max(edges)})
