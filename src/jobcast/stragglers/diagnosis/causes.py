"""Why a task is slow: what sets it apart from its siblings, in metrics whose meaning is known, and where it runs."""

import math
from collections.abc import Iterable

import numpy as np

from jobcast.core.flags import NO_EVIDENCE, NO_METRICS, Cause, Finding
from jobcast.stragglers.job import KEPT_FINISHED, JobTasks
from jobcast.stragglers.metrics import EITHER, Meaning, MetricKind
from jobcast.stragglers.rows import (
    AT_START,
    COUNT,
    LATEST,
    LATEST_AGE,
    SUM,
    UNKNOWN_MACHINE,
    Floats,
    Mask,
    quantiles,
)

_MIB = 2**20
_SMALLEST_RATIO = 1.3
_SMALLEST_DEVIATIONS = 2.5
_SMALLEST_SKEW_DEVIATIONS = 0.8
_STRONGEST = math.log(4)
_UNLIKELY_LUCK = 0.002
_POSSIBLE_LUCK = 0.15

Findings = tuple[Finding, ...]
Evidence = tuple[float, Cause, str]
"""Its strength, its cause, and the evidence in words."""


class Siblings:
    """The running and finished tasks of a job at one moment, to compare any one of them with.

    `slow` marks the running tasks that are expected to straggle, and finished ones did if they ran over `slow_s`.
    A task that gets far less CPU than its siblings counts as slow too, since that shows a slow machine first.
    """

    def __init__(self, job: JobTasks, slow: Mask, slow_s: float) -> None:
        self._job = job
        self._kinds = np.array([meaning.kind.value for meaning in job.meanings])
        thin = slice(None, None, len(job.running) // KEPT_FINISHED + 1)
        finished, running = self.levels(job.finished.metrics), self.levels(job.running.metrics[thin])
        # A total that is still growing says little about what is usual.
        growing = (self._kinds == MetricKind.TOTAL.value) & (np.isfinite(finished).sum(axis=0) >= 3)
        running[growing & np.isnan(job.running.metrics[thin, AT_START])] = np.nan
        self._usual, self._spread = _usual_and_spread(np.concatenate([finished, running]))
        machines = np.concatenate([job.finished.machine, job.running.machine])
        slow = np.concatenate([job.finished.duration_s > slow_s, slow])
        slow[len(finished) :][thin] |= self._short_of_cpu(running)
        placed = machines != UNKNOWN_MACHINE
        self._tasks_on = np.bincount(machines[placed], minlength=len(job.machines))
        self._slow_on = np.bincount(machines[placed & slow], minlength=len(job.machines))
        self._machine_evidence: dict[int, Evidence | None] = {UNKNOWN_MACHINE: None}

    def levels(self, metrics: Floats) -> Floats:
        """One number for each task and metric, which can be compared between tasks of any age."""
        latest, at_start = metrics[:, LATEST], metrics[:, AT_START]
        with np.errstate(divide="ignore", invalid="ignore"):
            sampled = np.where(self._kinds == MetricKind.GAUGE.value, metrics[:, SUM] / metrics[:, COUNT], latest)
            sampled = np.where(self._kinds == MetricKind.ACCRUING.value, latest / metrics[:, LATEST_AGE], sampled)
        sampled = np.where(np.isfinite(sampled), sampled, at_start)
        return np.where(self._kinds == MetricKind.TOTAL.value, np.fmax(sampled, at_start), sampled)

    def findings(self, levels: Floats, machine: int, slowdown: float) -> Findings:
        """Rank the causes of a task that runs `slowdown` times as long as the median."""
        clues = []
        for column, meaning in enumerate(self._job.meanings):
            if meaning.cause and (strength := self._strength(column, levels[column], meaning, slowdown)):
                clues.append((strength, meaning.cause, self.describe(column, levels[column])))
        if machine not in self._machine_evidence:
            self._machine_evidence[machine] = self._test_machine(machine)
        if clue := self._machine_evidence[machine]:
            clues.append(clue)
        return _ranked(clues)

    def findings_by_importance(self, levels: Floats, importances: Floats) -> Findings:
        """Group a model's own importances by cause, as section 5.7 of the Agatha paper does."""
        return _ranked(
            (float(importances[column]), meaning.cause, self.describe(column, levels[column]))
            for column, meaning in enumerate(self._job.meanings)
            if meaning.cause and importances[column] > 0
        )

    def describe(self, column: int, level: float) -> str:
        meaning, usual = self._job.meanings[column], self._usual[column]
        metric = self._job.metrics[column]
        if not (math.isfinite(level) and math.isfinite(usual)):
            return f"has not reported {metric}"
        if usual <= 0 or level <= 0:
            rate = " a second" if meaning.kind is MetricKind.ACCRUING else ""
            if metric.endswith("_bytes") and level >= _MIB and not (usual or rate):
                what = metric.removesuffix("_bytes").replace("_", " ")
                return f"has {level / _MIB:,.0f} MiB of {what}, where most have none"
            return f"has {metric} of {_number(level)}{rate}, where the median is {_number(usual)}"
        times = f"{level / usual:.2g}" if level < 9.95 * usual else f"{level / usual:,.0f}"
        return f"{meaning.verb or 'has'} {times} times the median {meaning.noun or metric}"

    def _short_of_cpu(self, levels: Floats) -> Mask:
        short = np.zeros(len(levels), dtype=bool)
        for column, meaning in enumerate(self._job.meanings):
            if meaning.cause is Cause.PROCESSOR and meaning.bad < 0:
                ratio = min(1 / _SMALLEST_RATIO, math.exp(-_SMALLEST_DEVIATIONS * float(self._spread[column])))
                short |= levels[:, column] < ratio * max(float(self._usual[column]), 0.0)
        return short

    def _strength(self, column: int, level: float, meaning: Meaning, slowdown: float) -> float:
        usual = self._usual[column]
        if not (level >= meaning.least and usual >= 0) or level == usual:
            return 0.0
        difference = math.log((level + 1e-3 * usual) / (usual + 1e-3 * level))
        excess = abs(difference) if meaning.bad == EITHER else difference * meaning.bad
        is_size = meaning.cause is Cause.DATA_SKEW and meaning.elasticity != 0
        deviations = _SMALLEST_SKEW_DEVIATIONS if is_size else _SMALLEST_DEVIATIONS
        if excess < max(math.log(_SMALLEST_RATIO), deviations * self._spread[column]):
            return 0.0
        # A large input also takes more memory and I/O, and any kind of waiting lowers CPU use. So input that
        # accounts for the delay comes first, and low CPU yields to whatever would explain it.
        if is_size and excess >= math.log(max(slowdown, 1.0)) / 2:
            return 3 * _STRONGEST + min(excess, _STRONGEST)
        if meaning.bad == EITHER and difference > 0:
            return 0.6 * min(excess, _STRONGEST)  # No slow machine makes a task hold several times the memory.
        is_symptom = meaning.bad == EITHER or (meaning.cause is Cause.PROCESSOR and meaning.bad < 0)
        return min(excess, _STRONGEST) * (0.4 if is_symptom else 1.0)

    def _test_machine(self, machine: int) -> Evidence | None:
        here, slow = int(self._slow_on[machine]), int(self._slow_on.sum())
        tasks_here, tasks = int(self._tasks_on[machine]), int(self._tasks_on.sum())
        if here < 2 or here / tasks_here < 2 * (slow - here + 0.5) / (tasks - tasks_here + 0.5):
            return None
        # The chance that some machine would hold this many of the slow tasks by luck.
        by_luck = _chance_of_at_least(here, slow, tasks_here, tasks) * np.count_nonzero(self._tasks_on)
        evidence = f"{here} of the {slow} slow tasks are on {self._job.machines[machine]}"
        if by_luck < _UNLIKELY_LUCK:
            return 2.5 * _STRONGEST, Cause.SLOW_MACHINE, evidence
        if by_luck < _POSSIBLE_LUCK and 2 * here >= tasks_here:
            return 0.45 * _STRONGEST, Cause.SLOW_MACHINE, evidence
        return None


def first_evidence(findings: Findings, job: JobTasks) -> str:
    """That of the likeliest cause, or a sentence saying that there is none."""
    return findings[0].evidence if findings else NO_EVIDENCE if job.metrics else NO_METRICS


def _chance_of_at_least(hits: int, marked: int, drawn: int, total: int) -> float:
    """The upper tail of the hypergeometric distribution. SciPy's takes a second to import."""

    def log_choose(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    log_all = log_choose(total, drawn)
    return sum(
        math.exp(log_choose(marked, count) + log_choose(total - marked, drawn - count) - log_all)
        for count in range(hits, min(marked, drawn) + 1)
    )


def _usual_and_spread(levels: Floats) -> tuple[Floats, Floats]:
    """Each column's median, and a standard deviation of its logarithm that ignores outliers."""
    low, usual, high = quantiles(levels, (0.25, 0.5, 0.75))
    with np.errstate(divide="ignore", invalid="ignore"):
        # The narrower half, because up to half of the tasks may share one trouble.
        spread = np.fmin(np.log(high / usual), np.log(usual / low)) / 0.6745
    return usual, np.where((usual == 0) & (high > 0), np.inf, np.where(spread > 0, spread, 0.0))


def _ranked(clues: Iterable[Evidence]) -> Findings:
    """A cause is as strong as its strongest clue."""
    best: dict[Cause, tuple[float, str]] = {}
    for strength, cause, evidence in sorted(clues, reverse=True):
        best.setdefault(cause, (strength, evidence))
    total = sum(strength for strength, _ in best.values())
    return tuple(Finding(cause, strength / total, evidence) for cause, (strength, evidence) in best.items())


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2g}"
