"""The jobs and saved models of any number of named systems."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl
import sqlalchemy as sa

from jobcast.errors import UsageError
from jobcast.records.jobs import JOB_SCHEMA
from jobcast.store import tables
from jobcast.store.bulk import read_jobs, upsert_jobs
from jobcast.store.database import Database
from jobcast.store.schema import migrate


class Span(NamedTuple):
    since: float
    until: float


@dataclass(frozen=True)
class Blob:
    data: bytes
    saved_at: float


class Store:
    """Opening one creates or migrates its schema. Each method is one transaction, and safe from any thread."""

    def __init__(self, location: str | Path, *, other_hosts: bool = False) -> None:
        self.database = Database(location, other_hosts=other_hosts)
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
        with self.database.reading() as connection:
            return sorted(connection.scalars(sa.select(tables.systems.c.name)))

    def add_jobs(self, system: str, jobs: pl.DataFrame, *, fetched: Span | None = None) -> None:
        """Add jobs or bring them up to date. With `fetched`, they include every job that ended in that span."""
        if jobs["job"].has_nulls() or jobs["submit"].has_nulls():
            raise UsageError("a job cannot be stored without an id and a time of submission")
        with self.database.writing() as connection:
            system_id = lock_system(connection, system)
            upsert_jobs(connection, system_id, jobs)
            if fetched:
                _add_span(connection, system_id, fetched)

    def jobs(self, system: str, since: float = -math.inf, until: float = math.inf) -> pl.DataFrame:
        """The jobs that were queued or running at any moment between two times, in order of submission."""
        column = tables.jobs.c
        query = sa.select(*(column[name] for name in JOB_SCHEMA))
        query = query.where(column.system_id == system_id_of(system), column.submit <= until)
        # One condition joined by OR would not use the index.
        both = sa.union_all(query.where(column.end >= since), query.where(column.end.is_(None)))
        with self.database.reading() as connection:
            return read_jobs(connection, both).sort("submit", "job")

    def since_for(self, system: str, jobs: int) -> float:
        """The time since which this many jobs have ended, or minus infinity if fewer have."""
        column = tables.jobs.c
        query = sa.select(column.end).where(column.system_id == system_id_of(system), column.end.is_not(None))
        with self.database.reading() as connection:
            end = connection.scalar(query.order_by(column.end.desc()).offset(jobs - 1).limit(1))
        return -math.inf if end is None else float(end)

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
        """Drop the jobs that ended before this time."""
        jobs, spans = tables.jobs, tables.fetched_spans
        with self.database.writing() as connection:
            system_id = lock_system(connection, system)
            connection.execute(jobs.delete().where(jobs.c.system_id == system_id, jobs.c.end < time))
            older = (spans.c.system_id == system_id) & (spans.c.since < time)
            connection.execute(spans.delete().where(older, spans.c.until <= time))
            connection.execute(spans.update().where(older).values(since=time))

    def save_blob(self, system: str, name: str, blob: Blob) -> None:
        blobs = tables.blobs
        with self.database.writing() as connection:
            system_id = lock_system(connection, system)
            connection.execute(blobs.delete().where(blobs.c.system_id == system_id, blobs.c.name == name))
            row = {"system_id": system_id, "name": name, "saved_at": blob.saved_at, "data": blob.data}
            connection.execute(blobs.insert(), row)

    def blob(self, system: str, name: str) -> Blob | None:
        column = tables.blobs.c
        query = sa.select(column.data, column.saved_at)
        with self.database.reading() as connection:
            row = connection.execute(query.where(column.system_id == system_id_of(system), column.name == name)).first()
        return None if row is None else Blob(*row)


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
