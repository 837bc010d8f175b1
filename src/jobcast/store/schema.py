"""Bringing a database to the present version of the schema."""

from pathlib import Path

import sqlalchemy as sa

from jobcast.core.errors import JobcastError
from jobcast.store.database import Database
from jobcast.store.tables import SCHEMA_VERSION

MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = int.from_bytes(b"jobcast")


def migrate(database: Database) -> None:
    with database.reading() as connection:
        if _is_current(connection, database.name):
            return
    from alembic import command
    from alembic.config import Config

    with database.writing() as connection:
        if not database.is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        # Another process may have done the work while this one waited for the lock.
        if not _is_current(connection, database.name):
            settings = Config(attributes={"connection": connection})
            settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(settings, SCHEMA_VERSION)


def _is_current(connection: sa.Connection, name: str) -> bool:
    if not connection.dialect.has_table(connection, "alembic_version"):
        return False
    version: str = connection.scalar(sa.text("SELECT version_num FROM alembic_version")) or ""
    if version > SCHEMA_VERSION:
        raise JobcastError(
            f"the database {name} was written by a newer jobcast (schema {version}; this one knows {SCHEMA_VERSION}); "
            "upgrade jobcast, or use another database"
        )
    return version == SCHEMA_VERSION
