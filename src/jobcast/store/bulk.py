"""Moving many jobs between a frame and the database, past SQLAlchemy's work per row."""

import io
from typing import Any

import polars as pl
import sqlalchemy as sa

from jobcast.core.jobs import JOB_SCHEMA

_BATCH_ROWS = 50_000
_COLUMNS = ", ".join(f'"{name}"' for name in ("system_id", *JOB_SCHEMA))
_FACTS = [f'"{name}"' for name in JOB_SCHEMA if name not in ("job", "submit")]


def _stage(row: str) -> str:
    return f'(CASE WHEN {row}."end" IS NOT NULL THEN 2 WHEN {row}."start" IS NOT NULL THEN 1 ELSE 0 END)'


# A job only moves forward, from pending to running to ended, and a record that lacks a fact does not erase it.
_ON_CONFLICT = f"""
    ON CONFLICT (system_id, job, submit) DO UPDATE
    SET {", ".join(f"{fact} = coalesce(excluded.{fact}, jobs.{fact})" for fact in _FACTS)}
    WHERE {_stage("excluded")} >= {_stage("jobs")}
"""
_OVERWRITE = f"""
    ON CONFLICT (system_id, job, submit) DO UPDATE SET {", ".join(f"{fact} = excluded.{fact}" for fact in _FACTS)}
"""


def upsert_jobs(connection: sa.Connection, system_id: int, jobs: pl.DataFrame, *, overwrite: bool = False) -> None:
    stage = pl.when(pl.col("end").is_not_null()).then(2).otherwise(pl.col("start").is_not_null().cast(pl.Int32))
    rows = (
        jobs.select(pl.lit(system_id).alias("system_id"), *JOB_SCHEMA)
        .with_columns(pl.col(pl.String).str.replace_all("\0", "\ufffd", literal=True))  # PostgreSQL refuses NUL.
        .sort("job", "submit", stage, maintain_order=True)  # The key's order is also the quickest to insert in.
        .unique(["job", "submit"], keep="last", maintain_order=True)
    )
    write = _insert if connection.dialect.name == "sqlite" else _copy
    for batch in rows.iter_slices(_BATCH_ROWS):
        write(connection, batch, _OVERWRITE if overwrite else _ON_CONFLICT)


def read_jobs(connection: sa.Connection, query: sa.Executable, schema: pl.Schema = JOB_SCHEMA) -> pl.DataFrame:
    """Run a query that selects the columns of the schema, in its order."""
    frames = [pl.DataFrame(schema=schema)]
    with connection.execute(query) as result:
        assert result.cursor is not None
        while rows := result.cursor.fetchmany(_BATCH_ROWS):
            frames.append(pl.DataFrame(rows, schema=schema, orient="row"))
    return pl.concat(frames, rechunk=True)


def _insert(connection: sa.Connection, batch: pl.DataFrame, on_conflict: str) -> None:
    places = ", ".join("?" * batch.width)
    connection.exec_driver_sql(f"INSERT INTO jobs ({_COLUMNS}) VALUES ({places}) {on_conflict}", batch.rows())


def _copy(connection: sa.Connection, batch: pl.DataFrame, on_conflict: str) -> None:
    text = io.BytesIO()
    batch.write_csv(text, include_header=False)
    connection.exec_driver_sql("CREATE TEMPORARY TABLE IF NOT EXISTS arriving (LIKE jobs) ON COMMIT DELETE ROWS")
    psycopg: Any = connection.connection.driver_connection
    with psycopg.cursor() as cursor, cursor.copy(f"COPY arriving ({_COLUMNS}) FROM STDIN (FORMAT csv)") as copy:
        copy.write(text.getbuffer())
    connection.exec_driver_sql(f"INSERT INTO jobs ({_COLUMNS}) SELECT {_COLUMNS} FROM arriving {on_conflict}")
    connection.exec_driver_sql("TRUNCATE arriving")  # Deleted rows would be scanned again for each later batch.
