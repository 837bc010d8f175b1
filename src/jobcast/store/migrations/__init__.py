"""Alembic's migrations. A new one goes in `versions`, and its revision in `tables.SCHEMA_VERSION`."""
