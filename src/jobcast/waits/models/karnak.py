"""Karnak (Woo, Smallen and Navarro, 2016): the mean of regression trees over five windows of recent starts."""

from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Literal

import numpy as np

from jobcast.core.forecasts import LEVELS, Distributions, Floats, Indices, Mask
from jobcast.waits.features.karnak import QUEUED_FEATURES, UNSUBMITTED_FEATURES, karnak_features
from jobcast.waits.models.windows import Windowed
from jobcast.waits.queries import Features
from jobcast.waits.queue.records import HYPOTHETICAL_ROW, OUTSIDE, Records
from jobcast.waits.queue.state import QueueState
from jobcast.waits.statistics import WINDOWS_S

if TYPE_CHECKING:
    from jobcast.waits.models.regressors import Surface, Tree

_LARGE_WINDOW_EXPERIENCES = 12_000  # A larger window is refitted less often, in proportion.
_STANDARD_SCORES = np.array([NormalDist().inv_cdf(level) for level in LEVELS])


@dataclass(frozen=True)
class Window:
    """What was learned from the jobs that started in one window."""

    fitted_at: float
    experience_count: int
    queue_codes: Floats
    queue_waits_s: Floats
    regressor: "Tree | Surface"

    def predict(self, features: Features) -> tuple[Floats, Floats]:
        """The mean wait of such jobs, and the standard deviation around it."""
        return self.regressor.predict(_with_queue_waits(features, self.queue_codes, self.queue_waits_s))


@dataclass
class Karnak(Windowed):
    regressor: Literal["tree", "linear", "network"] = "tree"
    windows_s: tuple[int, ...] = WINDOWS_S
    simulated_waits: bool = True
    refits_per_window: int = 28
    leaf_size: int = 100  # Tuned by benchmarks/karnak_leaves.py.
    window_ends: dict[int, float] = field(default_factory=dict)  # By length. Each is fitted only once it is needed.

    @staticmethod
    def describe(state: QueueState, wanted: Indices) -> Features:
        """The last column says whether the job is hypothetical."""
        present, just_after = np.append(state.running, state.pending), np.nextafter(state.now, np.inf)
        features = karnak_features(state.jobs, present, wanted, np.full(len(wanted), just_after))
        return np.column_stack([features, wanted == HYPOTHETICAL_ROW])

    def experiences(self, jobs: Records, started: Indices) -> tuple[Indices, Features, Floats]:
        """A wait of x also teaches waits of 2x/3 and x/3, from the queue as it was that long before the start."""
        queued_at, started_at = jobs["queued_at"][started], jobs["started_at"][started]
        waited, shares = started_at > queued_at + 1e-3, (1 / 3, 2 / 3) if self.simulated_waits else ()
        rows = np.concatenate([started, *(started[waited] for _ in shares)])
        times = np.concatenate(
            [queued_at, *((started_at - share * (started_at - queued_at))[waited] for share in shares)]
        )
        rows, times = rows[times.argsort(kind="stable")], np.sort(times)
        features = karnak_features(jobs, np.flatnonzero(jobs["stage"] != OUTSIDE), rows, times)
        return rows, features, jobs["started_at"][rows] - times

    def refit(self, now: float) -> None:
        for window_s in self.windows_s:
            fitted_at = self.window_ends.get(window_s, -np.inf)
            count = self.count_between(fitted_at - window_s, fitted_at)
            slowdown = min(max(count / _LARGE_WINDOW_EXPERIENCES, 1), self.refits_per_window / 4)
            if not count or now - fitted_at >= slowdown * window_s / self.refits_per_window:
                self.window_ends[window_s] = now

    def lacks_history(self, features: Features) -> Mask:
        return np.full(len(features), not self.windows(bool(features[:1, -1].any())))

    def predict(self, features: Features) -> Distributions:
        """Karnak's plus-or-minus is symmetric, so the distribution is a normal one, cut off at zero."""
        if not (by_window := self.predict_by_window(features)):
            return Distributions(np.zeros((len(features), len(LEVELS))))
        mean_s, deviation_s = np.mean(list(by_window.values()), axis=0)
        return Distributions.of(mean_s[:, None] + deviation_s[:, None] * _STANDARD_SCORES)

    def predict_by_window(self, features: Features) -> dict[int, tuple[Floats, Floats]]:
        """The jobs are all hypothetical, or all queued."""
        is_hypothetical = bool(features[:1, -1].any())
        used = features[:, : _width(is_hypothetical)]
        return {window_s: window.predict(used) for window_s, window in self.windows(is_hypothetical).items()}

    def windows(self, is_hypothetical: bool) -> dict[int, Window]:
        """Those in which a job started, shortest first."""
        found, width = {}, _width(is_hypothetical)
        for window_s, fitted_at in sorted(self.window_ends.items()):
            if self.count_between(fitted_at - window_s, fitted_at):
                if not (window := self._fitted.get((window_s, width))) or window.fitted_at != fitted_at:
                    features, waits_s = self.started_between(fitted_at - window_s, fitted_at)
                    window = self._fitted[window_s, width] = self._fit(features[:, :width], waits_s, fitted_at)
                found[window_s] = window
        return found

    @cached_property
    def _fitted(self) -> dict[tuple[int, int], Window]:
        return {}

    def _fit(self, features: Features, waits_s: Floats, now: float) -> Window:
        from jobcast.waits.models.regressors import Experiences, fit_regressor  # scikit-learn is slow to import.

        codes, queue = np.unique(features[:, 0].astype(np.float64), return_inverse=True)
        queue_waits_s = np.bincount(queue, waits_s) / np.bincount(queue)
        experiences = Experiences(_with_queue_waits(features, codes, queue_waits_s), waits_s)
        regressor = fit_regressor(self.regressor, experiences, self.seed, self.leaf_size)
        return Window(now, len(waits_s), codes, queue_waits_s, regressor)


def _width(is_hypothetical: bool) -> int:
    return len(UNSUBMITTED_FEATURES if is_hypothetical else QUEUED_FEATURES)


def _with_queue_waits(features: Features, codes: Floats, waits_s: Floats) -> Features:
    """A queue is a name, not a number. Ordering queues by their mean wait lets one split find the best subset."""
    place = np.minimum(np.searchsorted(codes, features[:, 0]), len(codes) - 1)
    encoded = np.array(features, order="C")
    encoded[:, 0] = np.where(codes[place] == features[:, 0], waits_s[place], waits_s.mean())
    return encoded
