"""What Karnak's trees and the recent waits share: they learn from the jobs that started in the last few weeks."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from jobcast.core.durations import HOUR_S, WEEK_S
from jobcast.core.forecasts import Floats, Indices
from jobcast.waits.models.protocol import Model, News
from jobcast.waits.queries import Features
from jobcast.waits.queue.records import PENDING, RUNNING, Records

_KEPT_S = 10 * WEEK_S  # The longest window, and as long again as its tree may go without a refit.


@dataclass
class Windowed(Model):
    """An experience is Karnak's word for a job's features at one time, with the wait that followed."""

    started_at: Floats = field(default_factory=lambda: np.empty(0))  # These three have a row for each experience.
    waits_s: Floats = field(default_factory=lambda: np.empty(0))
    chunks: list[Features] = field(default_factory=list)

    def experiences(self, jobs: Records, started: Indices) -> tuple[Indices, Features, Floats]:
        """What these jobs teach: the row, features and wait of each experience."""
        raise NotImplementedError

    def refit(self, now: float) -> None:
        """Called at the start of each hour in which there is something to forecast."""

    def learn(self, news: News, features: Features) -> Iterator[float]:
        events = news.events
        if len(started := events["row"][events["stage"] == RUNNING]):
            rows, taught, waits_s = self.experiences(news.jobs, started.astype(np.int64))
            # A start that is reported late counts as the latest.
            started_at = np.maximum(news.jobs["started_at"][rows], self.started_at.max(initial=-np.inf))
            order = np.lexsort((waits_s, rows, started_at))
            self.started_at, self.waits_s = (
                np.append(self.started_at, started_at[order]),
                np.append(self.waits_s, waits_s[order]),
            )
            self.chunks.append(taught[order])
        times = np.append(events["time"][events["stage"] == PENDING], news.queries["time"])
        hours = np.unique(np.append(times, news.now) // HOUR_S * HOUR_S)
        for hour in hours[max(np.sum(hours <= news.catch_up_until) - 1, 0) :].tolist():
            yield hour
            self.fitted_at = hour
            self.refit(hour)
        if (old := int(self.started_at.searchsorted(news.now - _KEPT_S))) > len(self.started_at) / 10:
            self.chunks = [np.concatenate(self.chunks)[old:]]
            self.started_at, self.waits_s = self.started_at[old:], self.waits_s[old:]

    def count_between(self, since: float, until: float) -> int:
        return int(np.diff(self.started_at.searchsorted([since, until]))[0])

    def started_between(self, since: float, until: float) -> tuple[Features, Floats]:
        if len(self.chunks) > 1:
            self.chunks = [np.concatenate(self.chunks)]
        rows = slice(*self.started_at.searchsorted([since, until]))
        return self.chunks[0][rows], self.waits_s[rows]
