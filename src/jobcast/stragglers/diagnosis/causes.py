"""Why a task is slow: what sets it apart from its siblings, in metrics whose meaning is known, and where it runs."""

import math

import numpy as np

from jobcast.core.flags import NO_EVIDENCE, NO_METRICS, Cause
from jobcast.stragglers.diagnosis.evidence import STRONGEST, Evidence, Findings, UsualLevels, ranked_causes
from jobcast.stragglers.job import KEPT_FINISHED, JobTasks
from jobcast.stragglers.metrics import MetricKind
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

_UNLIKELY_LUCK = 0.002
_POSSIBLE_LUCK = 0.15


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
        quartiles = quantiles(np.concatenate([finished, running]), (0.25, 0.5, 0.75))
        self._usual = UsualLevels(job.metrics, job.meanings, quartiles)
        machines = np.concatenate([job.finished.machine, job.running.machine])
        slow = np.concatenate([job.finished.duration_s > slow_s, slow])
        slow[len(finished) :][thin] |= self._usual.short_of_cpu(running)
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
        clues = self._usual.clues(levels, slowdown)
        if machine not in self._machine_evidence:
            self._machine_evidence[machine] = self._test_machine(machine)
        if clue := self._machine_evidence[machine]:
            clues.append(clue)
        return ranked_causes(clues)

    def findings_by_importance(self, levels: Floats, importances: Floats) -> Findings:
        """Group a model's own importances by cause, as section 5.7 of the Agatha paper does."""
        return ranked_causes(
            (float(importances[column]), meaning.cause, self._usual.describe(column, levels[column]))
            for column, meaning in enumerate(self._job.meanings)
            if meaning.cause and importances[column] > 0
        )

    def _test_machine(self, machine: int) -> Evidence | None:
        here, slow = int(self._slow_on[machine]), int(self._slow_on.sum())
        tasks_here, tasks = int(self._tasks_on[machine]), int(self._tasks_on.sum())
        by_luck = chance_by_luck(here, slow, tasks_here, tasks, int(np.count_nonzero(self._tasks_on)))
        evidence = f"{here} of the {slow} slow tasks are on {self._job.machines[machine]}"
        if by_luck < _UNLIKELY_LUCK:
            return 2.5 * STRONGEST, Cause.SLOW_MACHINE, evidence
        if by_luck < _POSSIBLE_LUCK and 2 * here >= tasks_here:
            return 0.45 * STRONGEST, Cause.SLOW_MACHINE, evidence
        return None


def first_evidence(findings: Findings, job: JobTasks) -> str:
    """That of the likeliest cause, or a sentence saying that there is none."""
    return findings[0].evidence if findings else NO_EVIDENCE if job.metrics else NO_METRICS


def chance_by_luck(here: int, marked: int, tasks_here: int, tasks: int, machines: int) -> float:
    """That some machine would hold this many of the marked tasks. It is 1 unless they are twice as common there."""
    if here < 2 or here / tasks_here < 2 * (marked - here + 0.5) / (tasks - tasks_here + 0.5):
        return 1.0
    return _chance_of_at_least(here, marked, tasks_here, tasks) * machines


def _chance_of_at_least(hits: int, marked: int, drawn: int, total: int) -> float:
    """The upper tail of the hypergeometric distribution. SciPy's takes a second to import."""

    def log_choose(n: int, k: int) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    log_all = log_choose(total, drawn)
    return sum(
        math.exp(log_choose(marked, count) + log_choose(total - marked, drawn - count) - log_all)
        for count in range(hits, min(marked, drawn) + 1)
    )
