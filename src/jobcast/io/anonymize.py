"""Making a log fit to share: names become numbered stand-ins, and of the rest only times and metrics stay."""

from collections import defaultdict

import polars as pl

from jobcast.core.jobs import JOB_SCHEMA
from jobcast.core.tasks import EXPECTED_SCHEMA, SAMPLE_SCHEMA, TASK_SCHEMA
from jobcast.io.traces.metric_names import is_known_metric

_TASK_COLUMNS = {*TASK_SCHEMA, *SAMPLE_SCHEMA, *EXPECTED_SCHEMA}
_NAMES = ("user", "account", "queue", "qos", "name", "machine", "cluster")
_IDS = ("job", "task")
# An id with more than this in it may hold the name of a server, a sample or a program.
_PLAIN_ID = r"^[0-9][0-9_+\[\],:%-]*(?:\.[0-9]+)?$"


class Anonymizer:
    """Gives a name the same stand-in, such as `user-3`, in every table that it is shown."""

    def __init__(self) -> None:
        self.left_out: dict[str, None] = {}
        self._stand_ins: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def table(self, rows: pl.DataFrame) -> pl.DataFrame:
        own = JOB_SCHEMA if rows.schema == JOB_SCHEMA else _TASK_COLUMNS
        unknown = dict.fromkeys(name for name in rows.columns if name not in own and not is_known_metric(name))
        self.left_out |= unknown
        rows = rows.select(column for column in rows if column.name not in unknown)
        return rows.with_columns(self._column(column) for column in rows if column.name in (*_NAMES, *_IDS))

    def _column(self, column: pl.Series) -> pl.Series:
        names = column.filter(~column.str.contains(_PLAIN_ID)) if column.name in _IDS else column
        names = names.drop_nulls().unique(maintain_order=True)
        known = self._stand_ins[column.name]
        stand_ins = [known.setdefault(name, f"{column.name}-{len(known) + 1}") for name in names]
        return column.replace(names, pl.Series(stand_ins, dtype=pl.String))
