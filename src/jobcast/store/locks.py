"""Letting one process at a time collect a system. A claim ends with its process, however that dies."""

import fcntl
import threading
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

import sqlalchemy as sa

from jobcast.store.database import Database, DatabaseUnavailableError, first_line

_LOCK_CLASS = int.from_bytes(b"jobc")


class CollectorLock:
    def __init__(self, database: Database, system: str) -> None:
        self._database = database
        self._key = zlib.crc32(system.encode()) >> 1
        self._holder: IO[str] | sa.Connection | None = None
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
        if holder:
            with suppress(sa.exc.SQLAlchemyError):
                holder.close()

    def _lock_file(self) -> IO[str] | None:
        file = Path(f"{self._database.name}-{self._key:08x}.lock").open("a")  # noqa: SIM115 (It is the claim.)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def _lock_key(self) -> sa.Connection | None:
        connection = self._database.connect_apart()
        if connection.scalar(sa.text(f"SELECT pg_try_advisory_lock({_LOCK_CLASS}, {self._key})")):
            return connection
        connection.close()
        return None
