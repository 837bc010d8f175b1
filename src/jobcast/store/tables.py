"""The tables as they are after the newest migration."""

from typing import Any

import polars as pl
import sqlalchemy as sa

from jobcast.core.jobs import JOB_SCHEMA

SCHEMA_VERSION = "0003"
"""The newest migration. It is repeated here so that opening a current database does not import Alembic."""

metadata = sa.MetaData()


def _system_column() -> sa.Column[int]:
    return sa.Column("system_id", sa.Integer, sa.ForeignKey("systems.id"), primary_key=True, autoincrement=False)


def _job_column(name: str, dtype: pl.DataType) -> sa.Column[Any]:
    kind = sa.Text if dtype == pl.String else sa.Boolean if dtype == pl.Boolean else sa.Double
    return sa.Column(name, kind, primary_key=name in ("job", "submit"))


systems = sa.Table(
    "systems",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("revision", sa.BigInteger, nullable=False, server_default="0"),  # Rises whenever there is news.
)

# The time of submission is part of the key, since requeued jobs and reused ids repeat the id.
jobs = sa.Table(
    "jobs",
    metadata,
    _system_column(),
    *(_job_column(name, dtype) for name, dtype in JOB_SCHEMA.items()),
    sa.Index("jobs_by_end", "system_id", "end"),
)

# Every job that ended within one of these spans is in `jobs`. Spans neither touch nor overlap.
fetched_spans = sa.Table(
    "fetched_spans",
    metadata,
    _system_column(),
    sa.Column("since", sa.Double, primary_key=True),
    sa.Column("until", sa.Double, nullable=False),
)

# What was said of each job when it was first seen waiting its turn. `estimate` is the scheduler's, at that moment.
first_forecasts = sa.Table(
    "first_forecasts",
    metadata,
    _system_column(),
    sa.Column("job", sa.Text, primary_key=True),
    sa.Column("submit", sa.Double, primary_key=True),
    *(sa.Column(name, sa.Double) for name in ("made_at", "position", "low", "median", "high", "estimate")),
)

blobs = sa.Table(
    "blobs",
    metadata,
    _system_column(),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("saved_at", sa.Double, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

watched_jobs = sa.Table(
    "watched_jobs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("holder", "run", "job")),
    sa.Column("heard_at", sa.Double, nullable=False),
    sa.Column("title", sa.Text),
    sa.Column("expected", sa.Integer),
    *(sa.Column(name, sa.Double) for name in ("latest", "seen_until")),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("events", "size_bytes")),
    sa.Column("is_full", sa.Boolean, nullable=False),
    sa.Index("watched_jobs_by_holder", "holder"),
)

watch_sessions = sa.Table(
    "watch_sessions",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("expires_at", sa.Double, nullable=False),
)

watched_events = sa.Table(
    "watched_events",
    metadata,
    sa.Column("job_id", sa.Text, sa.ForeignKey("watched_jobs.id"), primary_key=True),
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("digest", sa.LargeBinary, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("line", sa.Text, nullable=False),
    sa.Index("watched_events_by_digest", "job_id", "digest", unique=True),
)
