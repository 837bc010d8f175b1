"""A table of tasks that grows in both directions: rows come and go, and metrics appear at any time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobcast.runtime.compiled import kernel

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

_START, _DURATION, _MACHINE, _FLAGGED = range(4)
AT_START, LATEST, LATEST_AGE, SUM, COUNT, OBSERVED, USUAL = range(7)
"""What is kept of each metric of each task. The last two are described in `age_profile`."""
_BLANK = np.array([np.nan, np.nan, np.nan, 0, 0, 0, 0])[:, None]
UNKNOWN_MACHINE = -1
SHORTEST_S = 1e-3
MAX_MAGNITUDE = 1e30  # Of a metric. Beyond it, sums of squares could overflow.


class TaskRows:
    """The rows stay dense: the last one fills the gap that another leaves."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self._facts: Floats = np.empty((4, 4))
        self._metrics: Floats = np.empty((4, len(_BLANK), 0))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def start(self) -> Floats:
        return self._facts[: len(self.ids), _START]

    @property
    def duration_s(self) -> Floats:
        return self._facts[: len(self.ids), _DURATION]

    @property
    def machine(self) -> Indices:
        return self._facts[: len(self.ids), _MACHINE].astype(np.intp)

    @property
    def flagged(self) -> Mask:
        return self._facts[: len(self.ids), _FLAGGED] > 0

    @property
    def metrics(self) -> Floats:
        """By task, by what is kept, and by metric."""
        return self._metrics[: len(self.ids)]

    def means(self) -> Floats:
        """Each metric's mean over the samples so far, or else its value at the start, or else NaN."""
        metrics = self.metrics
        return np.divide(
            metrics[:, SUM], metrics[:, COUNT], out=metrics[:, AT_START].copy(), where=metrics[:, COUNT] > 0
        )

    def add_metric(self) -> None:
        blank = np.broadcast_to(_BLANK, (len(self._metrics), *_BLANK.shape))
        self._metrics = np.concatenate([self._metrics, blank], axis=2)

    def append(self, task: str, start: float, machine: int, flagged: bool) -> int:
        row = self._new_row(task)
        self._facts[row] = start, np.nan, machine, flagged
        self._metrics[row] = _BLANK
        return row

    def set_at_start(self, row: int, column: int, value: float) -> None:
        self._metrics[row, AT_START, column] = value

    def add_sample(self, row: int, column: int, age_s: float, value: float) -> None:
        """A sample that repeats or precedes the latest one changes nothing."""
        kept: Any = self._metrics[row, :, column].data  # Single numbers are quicker to reach through a memoryview.
        if not age_s <= kept[LATEST_AGE]:
            kept[LATEST], kept[LATEST_AGE] = value, age_s
            kept[SUM] += value
            kept[COUNT] += 1

    def flag(self, rows: Indices) -> None:
        self._facts[rows, _FLAGGED] = True

    def start_of(self, row: int) -> float:
        return self._facts.item(row, _START)

    def machine_of(self, row: int) -> int:
        return int(self._facts.item(row, _MACHINE))

    def is_flagged(self, row: int) -> bool:
        return self._facts.item(row, _FLAGGED) > 0

    def put_finished(self, row: int, running: "TaskRows", running_row: int, duration_s: float) -> None:
        """Overwrite a row with a task that has just finished, or append it if `row` is one past the last."""
        if row == len(self):
            self._new_row("")
        self.ids[row] = running.ids[running_row]
        self._facts[row] = running._facts[running_row]
        self._facts[row, _DURATION] = duration_s
        self._metrics[row] = running._metrics[running_row]

    def resume(self, suspended: "TaskRows", suspended_row: int, now: float) -> int:
        """Append a task that has been set aside, as if it had started later by the time that it stood still."""
        self.put_finished(row := len(self), suspended, suspended_row, np.nan)
        self._facts[row, _START] = now - suspended.duration_s[suspended_row]
        return row

    def remove(self, row: int) -> str | None:
        """Return the task that moved into the gap, if one did."""
        last = self.ids.pop()
        if row == len(self):
            return None
        self.ids[row] = last
        self._facts[row] = self._facts[len(self)]
        self._metrics[row] = self._metrics[len(self)]
        return last

    def _new_row(self, task: str) -> int:
        if len(self) == len(self._facts):
            self._facts = np.concatenate([self._facts, np.empty_like(self._facts)])
            self._metrics = np.concatenate([self._metrics, np.zeros_like(self._metrics)])
        self.ids.append(task)
        return len(self) - 1


def start_metrics(values: dict[str, Floats], metrics: list[str], tasks: int) -> Floats:
    """Like `TaskRows.metrics`, for tasks of which only some values at the start are known."""
    table = np.full((tasks, len(_BLANK), len(metrics)), _BLANK)
    for column, name in enumerate(metrics):
        if name in values:
            table[:, AT_START, column] = values[name]
    return table


def quantiles(table: Floats, levels: tuple[float, ...]) -> list[Floats]:
    """Of each column's known values. On small tables this is many times quicker than `np.nanquantile`."""
    return list(_ranked(np.sort(table, axis=0), np.array(levels)))


@kernel
def _ranked(ordered: Floats, levels: Floats) -> Floats:
    values = np.empty((len(levels), ordered.shape[1]))
    for column in range(ordered.shape[1]):
        last = len(ordered) - 1
        while last > 0 and np.isnan(ordered[last, column]):
            last -= 1
        for place in range(len(levels)):
            values[place, column] = ordered[round(last * levels[place]), column] if last >= 0 else np.nan
    return values


def median(values: Floats) -> float:
    """Of a few hundred values, this takes a fifth of the time of `np.median`."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
