"""When the jobs that a job depends on will let it go.

Everything here is a row of quantiles of the seconds from now, or a row of NaN where no forecast is meaningful.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from jobcast.core.durations import MINUTE_S
from jobcast.core.forecasts import LEVELS, Floats

UNKNOWN: Floats = np.full(len(LEVELS), np.nan)
AT_ONCE: Floats = np.zeros(len(LEVELS))
LAST_TASKS = 100
"""The end of a large array is taken from this many of its last tasks."""

_CONDITION = re.compile(
    r"(?P<kind>[a-z]+)(?::(?P<job>\d+(?:_\d+)?)(?:_\*)?(?:\+(?P<minutes>\d+))?)?(?P<state>\(\w+\))?"
)


class Condition(NamedTuple):
    jobs: list[str] | None  # None if it cannot be forecast, such as another job's failure.
    on_start: bool = False  # It is met by their start, not their end.
    delay_s: float = 0


class Dependencies:
    """`unfinished` holds the running and then the pending jobs of a queue."""

    def __init__(self, unfinished: pl.DataFrame) -> None:
        self._named: dict[str, list[str]] = defaultdict(list)
        self._namesakes: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
        for job, number, array, user, name in unfinished.select("job", "number", "array", "user", "name").iter_rows():
            for alias in {job, number, array} - {None}:
                self._named[alias].append(job)
            self._namesakes[user, name].append((int(array or number), job))

    def conditions(self, job: Mapping[str, Any]) -> list[Condition]:
        parts = re.split(r"[,?]", job["dependency"]) if job["dependency"] else []
        return [self._condition(job, _CONDITION.fullmatch(part)) for part in parts]

    def release(self, job: Mapping[str, Any], starts: Mapping[str, Floats], ends: Mapping[str, Floats]) -> Floats:
        """Jobs in one queue are late or early together, so the last of them is taken quantile by quantile."""
        met = []
        for jobs, on_start, delay_s in self.conditions(job):
            times = [UNKNOWN] if jobs is None else [(starts if on_start else ends).get(one, UNKNOWN) for one in jobs]
            met.append(np.max([AT_ONCE, *(time + delay_s for time in times)], axis=0))
        any_will_do = "?" in (job["dependency"] or "")
        release: Floats = np.fmin.reduce(met) if any_will_do else np.max([AT_ONCE, *met], axis=0)
        return release

    def _condition(self, job: Mapping[str, Any], parsed: re.Match[str] | None) -> Condition:
        if parsed is None or parsed["state"] == "(failed)":
            return Condition(None)
        kind, target = parsed["kind"], parsed["job"]
        if kind == "singleton":
            own = int(job["array"] or job["number"])
            earlier = [other for number, other in self._namesakes[job["user"], job["name"]] if number < own]
            return Condition(earlier[-LAST_TASKS:])
        if kind == "aftercorr" and (task := f"{target}_{job['job'].partition('_')[2]}") in self._named:
            return Condition([task])
        if kind in ("after", "afterany", "afterok", "aftercorr") and target in self._named:
            return Condition(self._named[target][-LAST_TASKS:], kind == "after", int(parsed["minutes"] or 0) * MINUTE_S)
        return Condition(None)
