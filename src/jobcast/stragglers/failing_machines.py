"""Telling when failures gather on one machine, over all the jobs of a run."""

from collections import Counter

from jobcast.core.alerts import Alert, Topic
from jobcast.core.failures import Failure
from jobcast.stragglers.diagnosis.causes import chance_by_luck
from jobcast.stragglers.job import MAX_MACHINES

_MIN_FAILURES = 3
_LUCK = 0.15
"""Shared among all failures, since each is another look."""


class FailingMachines:
    def __init__(self) -> None:
        self._started: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()
        self._latest: dict[str, tuple[str, str | None]] = {}
        self._told: set[str] = set()

    def start(self, machine: str | None) -> None:
        if machine and (machine in self._started or len(self._started) < MAX_MACHINES):
            self._started[machine] += 1

    def fail(self, failure: Alert) -> Alert | None:
        machine, task = failure.machine or "", (failure.job, failure.task)
        # A task that fails again where it failed before tells nothing new about the machine.
        if machine not in self._started or failure.kind is Failure.PREEMPTED or self._latest.get(machine) == task:
            return None
        self._latest[machine] = task
        self._failed[machine] += 1
        if (here := self._failed[machine]) < _MIN_FAILURES or machine in self._told:
            return None
        failed, started = self._failed.total(), self._started
        if chance_by_luck(here, failed, started[machine], started.total(), len(started)) > _LUCK / failed:
            return None
        self._told.add(machine)
        evidence = f"{here} of the {failed} failures are on {machine}"
        advice = f"exclude {machine}"
        return Alert(
            event=Topic.MACHINE, job=failure.job, time=failure.time, machine=machine, evidence=evidence, advice=advice
        )
