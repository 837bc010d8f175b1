"""A model's training examples, and the as-of view of them, which is the only door between outcomes and its fits."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jobcast.core.backtests import Target
from jobcast.core.durations import WEEK_S
from jobcast.core.forecasts import Floats, Indices
from jobcast.waits.queries import QUERY, Features, note_outcomes, rows_of, spans_of
from jobcast.waits.queue.records import Records, joined

_OWN_SHARE = 0.05
_OWN_MEMORY_S = 52 * WEEK_S


class Censored(NamedTuple):
    """Durations of which some are still going on."""

    features: Features
    watched_s: Floats  # From its beginning to now, even if it ended sooner.
    duration_s: Floats  # Infinite if it has not ended.
    weights: Floats  # The identical jobs that each stands for.


@dataclass
class Examples:
    """In time order."""

    queries: Records = field(default_factory=lambda: np.empty(0, QUERY))
    queue_codes: Floats = field(default_factory=lambda: np.empty(0))
    chunks: list[Features] = field(default_factory=list)  # Joined only for a fit.

    def add(self, queries: Records, features: Features, jobs: Records, target: Target) -> Floats:
        """Returns the times of the outcomes that are news."""
        was_open = np.append(np.isinf(spans_of(self.queries, target)[1]), np.ones(len(queries), bool))
        if len(queries):
            self.queries = joined(self.queries, queries)
            self.queue_codes = np.append(self.queue_codes, jobs["queue_code"][rows_of(queries, jobs)])
            self.chunks.append(features)
        note_outcomes(self.queries, jobs)
        ends_at = spans_of(self.queries, target)[1][was_open]
        return np.sort(ends_at[np.isfinite(ends_at)])

    def as_of(self, now: float, count: int, target: Target) -> Censored:
        """The latest examples, with what was known of them before `now`."""
        rows = self._latest(now, count)
        begins_at, ends_at, withdrawn_at = spans_of(self.queries[rows], target)
        counts = (begins_at < now) & (withdrawn_at >= now)
        rows, begins_at, ends_at = rows[counts], begins_at[counts], ends_at[counts]
        duration_s = np.where(ends_at < now, ends_at - begins_at, np.inf)
        return Censored(self._features()[rows], now - begins_at, duration_s, self.queries["weight"][rows])

    def forget(self, now: float, count: int) -> None:
        """Drop those that no later fit would take."""
        rows = np.append(self._latest(now, count), np.flatnonzero(self.queries["time"] >= now))
        self.queries, self.queue_codes, self.chunks = (
            self.queries[rows],
            self.queue_codes[rows],
            [self._features()[rows]],
        )

    def _features(self) -> Features:
        if len(self.chunks) > 1:
            self.chunks = [np.concatenate(self.chunks)]
        return self.chunks[0]

    def _latest(self, now: float, count: int) -> Indices:
        """Each queue also keeps some of its own, however busy the others are."""
        known = int(self.queries["time"].searchsorted(now))
        by_queue = self.queue_codes[:known].argsort(kind="stable")
        codes, later_in_queue = self.queue_codes[by_queue], np.empty(known)
        later_in_queue[by_queue] = codes.searchsorted(codes, "right") - np.arange(known)
        is_own = (later_in_queue <= _OWN_SHARE * count) & (self.queries["time"][:known] > now - _OWN_MEMORY_S)
        return np.flatnonzero(is_own | (np.arange(known) >= known - count))
