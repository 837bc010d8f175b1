"""Judging the ranks of a training job. All end a step together, so only their own compute times tell them apart."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jobcast.core.explanations import FindingKind
from jobcast.stragglers.rows import Floats, Indices, Mask

_SLOW_RATIO = 1.1
_IF_SLOW = 0.9
"""How often a slow rank is beyond that ratio."""
_IF_HEALTHY = (0.25, 0.6)
"""The bounds on how often a healthy one is, which is learned from the job."""
_FALSE_BLAME = 1e-5
"""The chance in one step of blaming any rank of a healthy job."""
_MEMORY = 0.1
_NAMED_RANKS = 4
_JITTER_S = 0.025
"""A busy host holds a process up for a few time slices, however even the work."""


class SlowRanks:
    """Page's CUSUM test, for each rank, on whether it was slower than its stage's median in each step."""

    def __init__(self, stages: Indices) -> None:
        self.is_slow = np.zeros(len(stages), bool)
        self.suspected_for = np.zeros(len(stages), np.intp)
        """The steps since each rank's evidence was last nil."""
        self._peers = [np.flatnonzero(stages == stage) for stage in np.unique(stages)]
        self._evidence = np.zeros(len(stages))
        self._was_behind = np.zeros(len(stages), bool)
        self._if_healthy = _IF_HEALTHY[0]
        self._enough = math.log(len(stages) / _FALSE_BLAME)

    def add(self, pace: Floats) -> Floats:
        """Takes each rank's time for a unit of work in one step, and gives its ratio to that of its peers."""
        ratios = np.ones(len(pace))
        for peers in self._peers:
            if len(peers) > 1:
                # Without the slowest, so that one of two can stand out.
                ratios[peers] = pace[peers] / max(float(np.median(np.sort(pace[peers])[:-1])), 1e-300)
        is_behind = ratios > _SLOW_RATIO
        # Those that were not behind last time show what chance alone does, however many ranks are slow.
        self._if_healthy += _MEMORY * (float(is_behind[~self._was_behind].mean()) - self._if_healthy)
        healthy, self._was_behind = min(max(self._if_healthy, _IF_HEALTHY[0]), _IF_HEALTHY[1]), is_behind
        self._evidence += np.where(is_behind, math.log(_IF_SLOW / healthy), math.log((1 - _IF_SLOW) / (1 - healthy)))
        self._evidence = self._evidence.clip(0, 2 * self._enough)
        self.suspected_for = (self.suspected_for + 1) * (self._evidence > 0)
        self.is_slow = (self.is_slow | (self._evidence > self._enough)) & (self._evidence > 0)
        return ratios


@dataclass(frozen=True)
class Loss:
    kind: FindingKind
    machine: str | None
    ranks: list[int]
    seconds: float
    share: float
    """Of the time that the steps took."""
    slowdown: float
    evidence: str
    advice: str


@dataclass(frozen=True)
class Steps:
    """Tables have a row for each step, and a column for each rank."""

    ranks: Sequence[int]
    hosts: Sequence[str | None]
    stages: Indices
    wall_s: float
    compute_s: Floats
    work: Floats
    ratios: Floats
    is_slow: Mask

    def losses(self) -> Iterator[Loss]:
        """A step lasts as long as its slowest rank. Each loss is counted as if those before it were mended."""
        mended_s = self.compute_s / np.where(self.is_slow, np.maximum(self.ratios, 1), 1)
        yield from self._of_machines(mended_s.max(axis=1))
        stages = np.unique(self.stages)
        by_stage_s = np.array([mended_s[:, self.stages == stage].mean(axis=1) for stage in stages])
        if len(stages) > 1:
            totals_s = by_stage_s.sum(axis=1)
            ratio = totals_s.max() / max(np.median(np.sort(totals_s)[:-1]), 1e-300)
            evidence = f"pipeline stage {stages[totals_s.argmax()]} computes {ratio:.2f} times as long as the others"
            advice = "move layers from that stage to the others"
            yield self._loss(FindingKind.UNEVEN_STAGES, totals_s.max() - totals_s.mean(), ratio, evidence, advice)
        slowest_s, even_s = mended_s.max(axis=1), by_stage_s.max(axis=0)
        ratio = slowest_s.sum() / max(even_s.sum(), 1e-300)
        slowest_work = np.take_along_axis(self.work, mended_s.argmax(axis=1)[:, None], axis=1)[:, 0]
        is_uneven = (slowest_s - even_s > _JITTER_S) | (slowest_work > _SLOW_RATIO * self.work.mean(axis=1))
        evidence = f"the slowest rank of each step computes {ratio:.2f} times as long as its stage's mean"
        advice = "give every rank as much work in each step, as by packing sequences to equal cost"
        yield self._loss(FindingKind.UNEVEN_BATCHES, (slowest_s - even_s) @ is_uneven, ratio, evidence, advice)

    def _of_machines(self, mended_s: Floats) -> Iterator[Loss]:
        """Where all ranks share a host, or none is known, a rank is its own machine."""
        by_machine: dict[str, list[int]] = {}
        has_hosts = len(set(self.hosts)) > 1
        for column in np.flatnonzero(self.is_slow.any(axis=0)).tolist():
            machine = (has_hosts and self.hosts[column]) or f"rank {self.ranks[column]}"
            by_machine.setdefault(machine, []).append(column)
        for machine, columns in by_machine.items():
            ranks = [self.ranks[column] for column in columns]
            ratio = float(np.median(self.ratios[:, columns][self.is_slow[:, columns]]))
            names = ", ".join(map(str, ranks[:_NAMED_RANKS])) + " and more" * (len(ranks) > _NAMED_RANKS)
            who = f"ranks {names} compute" if len(ranks) > 1 else f"rank {names} computes"
            evidence = f"{who} {ratio:.2f} times as long as the others of the same stage, step after step"
            seconds = np.maximum(self.compute_s[:, columns].max(axis=1) - mended_s, 0).sum()
            advice = f"exclude {machine}" if has_hosts else f"check the device of {machine}, and what else runs on it"
            yield self._loss(FindingKind.SLOW_MACHINE, seconds, ratio, evidence, advice, machine, ranks)

    def _loss(
        self,
        kind: FindingKind,
        seconds: float,
        ratio: float,
        evidence: str,
        advice: str,
        machine: str | None = None,
        ranks: Sequence[int] = (),
    ) -> Loss:
        # Without the pauses between steps, a step still takes as long as its slowest rank.
        share = float(seconds / max(self.wall_s, self.compute_s.max(axis=1).sum(), 1e-300))
        evidence += f", which costs {share:.0%} of the job's time"
        return Loss(kind, machine, list(ranks), float(seconds), share, float(ratio), evidence, advice)
