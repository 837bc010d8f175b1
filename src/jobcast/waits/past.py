"""What a model may learn from at one time. This is the only door between outcomes and models."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import Floats, Indices, Mask
from jobcast.core.outcomes import Outcomes

Features = NDArray[np.float32]


class Experiences(NamedTuple):
    features: Features
    duration_s: Floats


class Censored(NamedTuple):
    """Durations of which some are still going on."""

    features: Features
    watched_s: Floats  # From its beginning to now, even if it ended sooner.
    duration_s: Floats  # Infinite if it has not ended.
    lessons: Indices  # Numbers that rise with the time of the ask.


@dataclass(frozen=True)
class Lessons:
    """Asks in time order, with their outcomes. Models never see this, only a `Past` of it."""

    features: Features
    outcomes: Outcomes
    usable: Mask

    @cached_property
    def by_end(self) -> tuple[Indices, Floats]:
        rows = np.flatnonzero(self.usable)
        rows = rows[np.argsort(self.outcomes.ends_at[rows], kind="stable")]
        return rows, self.outcomes.ends_at[rows]

    @cached_property
    def by_ask(self) -> tuple[Indices, Floats]:
        rows = np.flatnonzero(self.usable)
        return rows, self.outcomes.asked_at[rows]


class Past:
    """Everything strictly before `now`."""

    def __init__(self, lessons: Lessons, now: float) -> None:
        self._lessons = lessons
        self.now = now

    def ask_count(self) -> int:
        return int(np.searchsorted(self._lessons.by_ask[1], self.now))

    def ended_since(self, since: float) -> Experiences:
        rows, ends_at = self._lessons.by_end
        rows = rows[slice(*np.searchsorted(ends_at, [since, self.now]))]
        outcomes = self._lessons.outcomes[rows]
        return Experiences(self._lessons.features[rows], outcomes.ends_at - outcomes.begins_at)

    def latest(self, count: int) -> Censored:
        rows = self._lessons.by_ask[0][: self.ask_count()][-count:]
        outcomes = self._lessons.outcomes[rows]
        begun = (outcomes.begins_at < self.now) & (outcomes.withdrawn_at >= self.now)
        outcomes = outcomes[begun]
        duration_s = np.where(outcomes.ends_at < self.now, outcomes.ends_at - outcomes.begins_at, np.inf)
        return Censored(self._lessons.features[rows[begun]], self.now - outcomes.begins_at, duration_s, rows[begun])
