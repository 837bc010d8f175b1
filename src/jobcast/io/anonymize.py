"""Replacing the names in a log with numbered stand-ins, from which the names cannot be worked out."""

from collections import defaultdict

import polars as pl

_NAMES = ("user", "account", "queue", "qos", "name", "machine", "cluster")
_IDS = ("job", "task")
# An id with more than this in it may hold the name of a server, a sample or a program.
_PLAIN_ID = r"^[0-9][0-9_+\[\],:%-]*(?:\.[0-9]+)?$"


class Anonymizer:
    """Gives a name the same stand-in, such as `user-3`, in every table that it is shown."""

    def __init__(self) -> None:
        self._stand_ins: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def table(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(self._column(column) for column in rows if column.name in (*_NAMES, *_IDS))

    def _column(self, column: pl.Series) -> pl.Series:
        if column.dtype != pl.String:
            return column
        names = column.filter(~column.str.contains(_PLAIN_ID)) if column.name in _IDS else column
        names = names.drop_nulls().unique(maintain_order=True)
        known = self._stand_ins[column.name]
        stand_ins = [known.setdefault(name, f"{column.name}-{len(known) + 1}") for name in names]
        return column.replace(names, pl.Series(stand_ins, dtype=pl.String))
