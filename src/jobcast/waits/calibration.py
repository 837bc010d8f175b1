"""Keeping intervals honest while the workload drifts, by adaptive conformal inference (Gibbs and Candès, 2021).

A miss widens an interval and a hit narrows it, in the proportion that settles at the promised coverage. A forecast's
correction is a sum of terms, one for each class that it belongs to, so that each queue, size and kind of question
keeps the promise by itself. An upper bound is known to have failed as soon as it passes, so a queue that seizes up
widens the intervals before any of its jobs start.
"""

from dataclasses import dataclass, field

import numpy as np

from jobcast.core.backtests import Target
from jobcast.core.forecasts import LEVELS, LOG_ODDS, LONG_S, MEDIAN_COLUMN, Distributions, Floats, Indices, Mask
from jobcast.waits.queries import HYPOTHETICAL, QUERY, SUBMISSION, note_outcomes, rows_of, spans_of
from jobcast.waits.queue.records import CPUS, GPUS, NO_GROUP, USER, Records, joined

_INTERVALS = MEDIAN_COLUMN
_MISS_RATES = 2 * LEVELS[:_INTERVALS]
_CLASS_COUNTS = np.array([4, 8, 2, 3, 12, 251])  # By length, question, GPUs, depth in a burst, size and queue.
_GUESSES = 2
_BURST_DEPTHS = (10, 200)
_EXAMPLES_PER_STEP = 32
_MIN_LEARNING_RATE, _FIRST_LEARNING_RATE, _PRIOR_COUNT = 0.0002, 0.006, 200
_MAX_STEP = 0.04
_LOG_CORRECTION_RANGE = (-1.2, 0.8)
_OFFSET_S = 10.0
_SLACK_S = 1.0
_TAIL_GROWTH = 0.7  # Beyond the outermost quantile, the log duration grows by at most this per unit of log odds.
_OPEN = np.dtype(
    [
        *QUERY.descr,
        ("classes", "i8", len(_CLASS_COUNTS)),
        *((name, "f8", _INTERVALS) for name in ("low_s", "high_s", "coverage_errors")),
    ]
)


@dataclass
class Calibration:
    target: Target
    terms: Floats = field(default_factory=lambda: np.zeros((_CLASS_COUNTS.sum(), _INTERVALS)))
    counts: Floats = field(default_factory=lambda: np.zeros(_CLASS_COUNTS.sum()))
    open: Records = field(default_factory=lambda: np.empty(0, _OPEN))  # Examples whose outcome is still to come.
    example_count: int = 0

    def apply(self, queries: Records, raw: Distributions, is_guess: Mask, jobs: Records) -> Floats:
        """Correct forecasts in the order they were made, each by the outcomes of the examples before it."""
        classes, result_s = _classes(queries, raw, is_guess, jobs), np.empty_like(raw.quantiles_s)
        examples = np.flatnonzero(queries["weight"])
        steps_at = np.unique(queries["time"][examples[-self.example_count % _EXAMPLES_PER_STEP :: _EXAMPLES_PER_STEP]])
        self.example_count += len(examples)
        new = np.zeros(len(examples), _OPEN)
        new[list(QUERY.names or ())], new["classes"] = queries[examples], classes[examples]
        note_outcomes(new, jobs)
        first = 0
        for time, last in zip([*steps_at, None], [*queries["time"].searchsorted(steps_at), len(queries)], strict=True):
            result_s[first:last] = _corrected(raw.quantiles_s[first:last], self.terms[classes[first:last]].sum(axis=1))
            if len(made := new[(chosen := slice(*examples.searchsorted([first, last])))]):
                bounds_s = result_s[examples[chosen]]
                made["low_s"], made["high_s"] = bounds_s[:, :_INTERVALS], bounds_s[:, :_INTERVALS:-1]
                self.open = joined(self.open, made)
            if time is not None:
                self._learn(time)
            first = last
        return result_s

    def _learn(self, now: float) -> None:
        begins_at, ends_at, withdrawn_at = spans_of(self.open, self.target)
        has_ended, is_withdrawn = ends_at < now, withdrawn_at < now
        so_far_s = (np.minimum(ends_at, now) - begins_at)[:, None]
        is_late, is_early = so_far_s > self.open["high_s"] + _SLACK_S, so_far_s < self.open["low_s"] - _SLACK_S
        # A job that is withdrawn turns out to have no duration, so its misses are taken back.
        errors = ((is_late | is_early) - _MISS_RATES) * ((is_late | has_ended[:, None]) & ~is_withdrawn[:, None])
        news = (errors - self.open["coverage_errors"]) * self.open["weight"][:, None]
        changed, totals = np.flatnonzero(news.any(axis=1)), np.zeros_like(self.terms)
        classes = self.open["classes"][changed]
        np.add.at(totals, classes, news[changed, None])
        weights = np.zeros_like(self.counts)
        np.add.at(weights, classes, self.open["weight"][changed, None])
        np.add.at(self.counts, classes, (self.open["weight"] * has_ended)[changed, None])
        # A rare class hears of few outcomes, so each must move it further.
        rates = np.maximum(_FIRST_LEARNING_RATE / np.sqrt(1 + self.counts / _PRIOR_COUNT), _MIN_LEARNING_RATE)
        # The jobs of a burst are right or wrong together. Cutting their step short instead would favour the hits.
        rates = np.minimum(rates, _MAX_STEP / np.maximum(weights, 1))
        steps = rates[:, None] * totals / np.sqrt(np.maximum(_MISS_RATES, 0.05))
        self.terms = (self.terms + steps).clip(*_LOG_CORRECTION_RANGE)
        self.open["coverage_errors"] = errors
        self.open = self.open.compress(~has_ended & ~is_withdrawn)


def _classes(queries: Records, raw: Distributions, is_guess: Mask, jobs: Records) -> Indices:
    """Guesses with and without a snapshot are classes by themselves, as their errors say nothing about the trees."""
    job = jobs.take(rows_of(queries, jobs))
    is_anonymous = (queries["moment"] == SUBMISSION) & (job["groups"][:, USER] == NO_GROUP)
    question = 2 * np.where(is_anonymous, HYPOTHETICAL, queries["moment"]) + queries["has_snapshot"]
    cpus, gpus = job["requested"][:, CPUS], job["requested"][:, GPUS]
    size, queue = np.minimum(np.log2(cpus) // 2, _CLASS_COUNTS[-2] - 1), job["queue_code"] % _CLASS_COUNTS[-1]
    depth = np.digitize(job["identical_backlog"], _BURST_DEPTHS)
    depth[(queries["moment"] == HYPOTHETICAL) & (job["groups"][:, USER] != NO_GROUP)] = 0  # Nobody knows whose it is.
    columns = (raw.median() > LONG_S, question, gpus > 0, depth, size, queue)
    classes: Indices = np.column_stack(columns).astype(np.int64) + np.cumsum(_CLASS_COUNTS) - _CLASS_COUNTS
    classes[is_guess] = _GUESSES + queries["has_snapshot"][is_guess, None]
    return classes


def _corrected(raw_s: Floats, log_corrections: Floats) -> Floats:
    """Read each bound off the raw distribution at a level further out, or further in. The median stays."""
    factors = np.exp(log_corrections.clip(*_LOG_CORRECTION_RANGE))
    wanted = LOG_ODDS * np.column_stack([factors, np.ones(len(factors)), factors[:, ::-1]])
    within = wanted.clip(LOG_ODDS[0], LOG_ODDS[-1])
    above, rows = LOG_ODDS.searchsorted(within).clip(1, len(LEVELS) - 1), np.arange(len(raw_s))[:, None]
    curve = np.log(raw_s + _OFFSET_S)
    slopes = (curve[rows, above] - curve[rows, above - 1]) / (LOG_ODDS[above] - LOG_ODDS[above - 1])
    values = curve[rows, above] + slopes * (within - LOG_ODDS[above])
    values += np.minimum(slopes, _TAIL_GROWTH) * (wanted - within)
    bounds_s: Floats = np.maximum(np.exp(values) - _OFFSET_S, 0)
    bounds_s[:, MEDIAN_COLUMN] = raw_s[:, MEDIAN_COLUMN]
    np.maximum.accumulate(bounds_s[:, MEDIAN_COLUMN:], axis=1, out=bounds_s[:, MEDIAN_COLUMN:])
    np.minimum.accumulate(bounds_s[:, MEDIAN_COLUMN::-1], axis=1, out=bounds_s[:, MEDIAN_COLUMN::-1])
    return bounds_s
