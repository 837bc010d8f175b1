"""Connections and transactions that behave alike on SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from jobcast.core.errors import JobcastError, UnavailableError, UsageError
from jobcast.runtime.libraries import missing_extra
from jobcast.store.files import create_private

Value = TypeVar("Value")

_MAX_VARIABLES = 900  # SQLite before 3.32, as on RHEL 8, takes 999 in one statement.
_LOCK_PATIENCE_S = 60
_CONNECT_PATIENCE_S = 10
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_GARBLED = "Could not decode to UTF-8"


class DatabaseUnavailableError(UnavailableError):
    """The database cannot be reached, read or written just now."""


class DamagedDatabaseError(JobcastError):
    """The file is not, or is no longer, a sound SQLite database."""


class Database:
    """`location` is a `sqlite:///` or `postgresql://` URL, or the path of an SQLite file."""

    def __init__(self, location: str | Path) -> None:
        url = _parse(location)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        # The query may hold a password too.
        self.name = (url.database or "memory") if self.is_sqlite else str(url.set("postgresql", query={}))
        self._engine = _sqlite_engine(url) if self.is_sqlite else _postgresql_engine(url)

    def close(self) -> None:
        self._engine.dispose()

    def use_write_ahead_log(self) -> None:
        """From now on SQLite's readers do not wait for its writer. All of them must then be on this host."""
        if self.is_sqlite:
            # The change does not wait for a lock. Either mode is sound, and the next start tries again.
            with suppress(sa.exc.OperationalError), self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = wal")

    def connect_apart(self) -> sa.Connection:
        """A connection outside the pool and outside transactions, for a lock that lasts as long as it does."""
        connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        connection.detach()
        return connection

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """All or nothing. SQLite's lock is taken first, as a reader that turns writer fails without waiting."""
        with self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    @contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                if self.is_sqlite:
                    connection.exec_driver_sql(sqlite_begin)
                yield connection
        except UnicodeDecodeError as error:  # SQLite quotes a garbled schema in its complaint about it.
            raise DamagedDatabaseError(f"the database {self.name} is damaged: its text is garbled") from error
        except (sa.exc.DBAPIError, self._engine.dialect.loaded_dbapi.Error) as error:
            cause = getattr(error, "orig", error)
            summary = first_line(cause)
            if getattr(cause, "sqlite_errorcode", 0) & 0xFF in _DAMAGE or summary.startswith(_GARBLED):
                raise DamagedDatabaseError(f"the database {self.name} is damaged: {summary}") from error
            raise DatabaseUnavailableError(f"cannot use the database {self.name}: {summary}") from error


def in_chunks(values: Iterable[Value]) -> Iterator[list[Value]]:
    """Each is short enough for one `IN` clause."""
    remaining = iter(values)
    while chunk := list(islice(remaining, _MAX_VARIABLES)):
        yield chunk


def first_line(error: object) -> str:
    """Without the driver's preamble, where PostgreSQL itself has said what is wrong."""
    return str(error).strip().partition("\n")[0].rpartition("FATAL:  ")[2]


def _parse(location: str | Path) -> sa.URL:
    if isinstance(location, Path) or "://" not in location:
        return sa.URL.create("sqlite", database=str(location))
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError("the database's URL is malformed; write sqlite:///FILE or postgresql://HOST/NAME") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite":
        return url.set(drivername="sqlite")
    raise UsageError(f"jobcast keeps its data in SQLite or PostgreSQL, not in {url.get_backend_name()}")


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    # With no isolation level the driver leaves transactions to us, and so changes of schema are inside them too.
    arguments = {"timeout": _LOCK_PATIENCE_S, "isolation_level": None, "check_same_thread": False}
    if not url.database or url.database == ":memory:":
        return sa.create_engine(url, connect_args=arguments, poolclass=sa.StaticPool)
    try:
        create_private(Path(url.database))  # SQLite gives its journals the same mode.
    except OSError as error:
        raise DatabaseUnavailableError(f"cannot use the database {url.database}: {error.strerror}") from error
    engine = sa.create_engine(url, connect_args=arguments, hide_parameters=True)
    sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA cache_size = -32768"))
    return engine


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    # A server that was set up without a locale has the encoding SQL_ASCII, and would otherwise give text as bytes.
    url = url.set(query={"connect_timeout": str(_CONNECT_PATIENCE_S), "client_encoding": "utf8", **url.query})
    try:
        return sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)
    except ImportError as error:
        raise missing_extra("postgres", "PostgreSQL") from error
