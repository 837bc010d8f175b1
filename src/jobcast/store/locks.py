"""Letting one process at a time collect a system. A claim ends with its process, however that dies."""

import threading
import zlib
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from filelock import BaseFileLock, Timeout

from jobcast.store.database import Database, DatabaseUnavailableError, first_line
from jobcast.store.files import private_lock

_LOCK_CLASS = int.from_bytes(b"jobc")


class CollectorLock:
    def __init__(self, database: Database, system: str) -> None:
        self._database = database
        self._key = zlib.crc32(system.encode()) >> 1
        self._holder: BaseFileLock | sa.Connection | None = None
        self._turn = threading.Lock()

    def is_ours(self) -> bool:
        """Takes the claim if it is free, as it is again after PostgreSQL has restarted."""
        with self._turn:
            try:
                if isinstance(self._holder, sa.Connection):
                    self._holder.execute(sa.select(1))
            except sa.exc.SQLAlchemyError:
                self.release()
            try:
                self._holder = self._holder or (self._lock_file() if self._database.is_sqlite else self._lock_key())
            except (OSError, sa.exc.DBAPIError) as error:
                cause = first_line(getattr(error, "orig", error))
                raise DatabaseUnavailableError(f"cannot use the database {self._database.name}: {cause}") from error
            return self._holder is not None

    def release(self) -> None:
        holder, self._holder = self._holder, None
        if isinstance(holder, BaseFileLock):
            holder.release()
        elif holder:
            with suppress(sa.exc.SQLAlchemyError):
                holder.close()

    def _lock_file(self) -> BaseFileLock | None:
        lock = private_lock(Path(f"{self._database.name}-{self._key:08x}.lock"))
        with suppress(Timeout):
            lock.acquire(blocking=False)
        return lock if lock.is_locked else None

    def _lock_key(self) -> sa.Connection | None:
        connection = self._database.connect_apart()
        if connection.scalar(sa.text(f"SELECT pg_try_advisory_lock({_LOCK_CLASS}, {self._key})")):
            return connection
        connection.close()
        return None
