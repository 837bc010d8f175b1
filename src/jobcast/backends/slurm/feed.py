"""The tasks of a running Slurm job array: times and nodes from squeue, usage from sstat, and the past from sacct."""

import math
import re
import time
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from jobcast.backends.slurm import arrays
from jobcast.backends.slurm.arrays import ArrayAttempt, Listing
from jobcast.backends.slurm.commands import Runner, SlurmError, run_command
from jobcast.core.errors import InputError, UsageError
from jobcast.core.jobs import JobState
from jobcast.core.task_events import Event, JobSize, TaskEnd, TaskSample, TaskStart
from jobcast.core.task_feeds import FeedOptions, Poll
from jobcast.core.tasks import TaskState
from jobcast.io.traces.job_runs import TASK_STATES

MAX_SAMPLED = 200
"""Tasks in one call of sstat, which asks each one's node. The others take their turn at the next polls."""
_INTERVALS_S = (5.0, 60.0)
_INTERVAL_SHARE = 0.02
_CLEANING_UP_S = 30.0
_FIRST_USAGE_S = 60.0
_MIN_TELLING_CPU_S = 5.0
# Slurm's own measuring counts as a task's reading, so a task that only runs longer would seem to have more input.
_MIN_TELLING_BYTES = 16.0 * 2**20


class ArrayFeed:
    def __init__(self, target: str, options: FeedOptions, run: Runner = run_command) -> None:
        if not re.fullmatch(r"[0-9]{1,10}", target):
            raise UsageError(f"slurm: takes the number of a job array, as in slurm:4711, not {target!r}")
        self.array = str(int(target))
        self.run = run
        self.running: dict[int, ArrayAttempt] = {}
        """In the order of their turns at sstat."""
        self.pending = 0
        self._interval_s = options.interval_s
        self._latest_starts = np.zeros(0)
        self._size = 0
        self._has_usage = False
        self._seen_until = -math.inf
        self._remarks: list[str] = []
        self._troubles: dict[str, str] = {}

    def polls(self) -> Generator[Poll]:
        poll = self._poll(arrays.queued_tasks(self.run, self.array), [], time.time())
        if not self._size:
            causes = ["Slurm knows no such job array, or none of its tasks ran", *self._troubles.values()]
            raise InputError(f"slurm:{self.array}", "; ".join(causes))
        yield poll
        samples: list[TaskSample] = []
        busy_s = 0.0
        while self.running or self.pending:
            time.sleep(self._pause_s(busy_s))
            began = time.monotonic()
            samples += self._samples()
            busy_s = time.monotonic() - began
            # Slurm's times are whole seconds, so only in the next one is everything known that came before a sample.
            time.sleep(1 - time.time() % 1)
            asked_at = time.time()
            try:
                listing = arrays.queued_tasks(self.run, self.array)
            except SlurmError as error:
                self._note("squeue", f"lost contact, and trying again: {error}")
                yield Poll(remarks=self._take_remarks())
            else:
                self._note("squeue", None)
                yield self._poll(listing, samples, asked_at)
                samples = []
            busy_s += time.time() - asked_at

    def _pause_s(self, busy_s: float) -> float:
        """Long tasks need few looks, and a slow controller gets fewer still."""
        if self._interval_s:
            return max(self._interval_s - 1, 0)
        oldest_s = time.time() - min((attempt.start for attempt in self.running.values()), default=-math.inf)
        wanted_s = _INTERVAL_SHARE * oldest_s if self.running else 3 * _INTERVALS_S[0]
        return float(np.clip(max(wanted_s, 5 * busy_s), *_INTERVALS_S))

    def _poll(self, listing: Listing, samples: list[TaskSample], asked_at: float) -> Poll:
        attempts = listing.attempts
        lost = {(each.task, each.start) for each in self.running.values()} - {(a.task, a.start) for a in attempts}
        if lost or not self._size or self._count(listing) < self._size:
            past = [each for each in self._accounted(listing) if each.end is not None]
            attempts = sorted([*past, *attempts], key=lambda attempt: attempt.start)
        events = [event for attempt in attempts for event in self._news(attempt)]
        for task, start in lost:
            if task in self.running and self.running[task].start == start:
                events.append(self._end(self.running[task], max(start, self._seen_until), TaskState.UNKNOWN))
        # An end is cut to its whole second, which may put it before the task's last sample.
        ends = {str(task): attempt.end for task, attempt in self.running.items() if attempt.end}
        ends |= {event.task: event.time for event in reversed(events) if isinstance(event, TaskEnd)}
        events += [replace(sample, time=min(sample.time, ends.get(sample.task, math.inf))) for sample in samples]
        self.pending = sum(map(len, listing.pending))
        if (size := self._count(listing)) != self._size:
            events.insert(0, JobSize(self.array, size))
            self._size = size
        cleaning = [each.end for each in self.running.values() if each.end and each.end > asked_at - _CLEANING_UP_S]
        self._seen_until = max(self._seen_until, min([math.floor(asked_at), *cleaning]))
        return Poll(events=events, seen_until=self._seen_until, remarks=self._take_remarks())

    def _count(self, listing: Listing) -> int:
        """The tasks that have started, and those that still will."""
        last = max([*(each.task for each in listing.attempts), *(span[-1] for span in listing.pending if span), 0])
        self._make_room(last)
        counted = self._latest_starts > 0
        counted[[each.task for each in listing.attempts]] = True
        for span in listing.pending:
            counted[span.start : span.stop : span.step] = True
        return int(counted.sum())

    def _make_room(self, task: int) -> None:
        if task >= len(self._latest_starts):
            self._latest_starts = np.pad(self._latest_starts, (0, task + 1))

    def _news(self, attempt: ArrayAttempt) -> list[Event]:
        events: list[Event] = []
        self._make_room(attempt.task)
        if attempt.start > self._latest_starts[attempt.task]:
            self._latest_starts[attempt.task] = attempt.start
            self.running[attempt.task] = attempt
            events.append(TaskStart(self.array, str(attempt.task), attempt.start, attempt.nodes))
        if attempt.task in self.running and self.running[attempt.task].start == attempt.start:
            self.running[attempt.task] = attempt
            if attempt.state is not JobState.RUNNING and attempt.end is not None:
                state = TaskState(TASK_STATES.get(attempt.state.value, TaskState.UNKNOWN))
                events.append(self._end(attempt, max(attempt.end, attempt.start), state))
        return events

    def _end(self, attempt: ArrayAttempt, end: float, state: TaskState) -> TaskEnd:
        del self.running[attempt.task]
        return TaskEnd(self.array, str(attempt.task), end, state)

    def _accounted(self, queued: Listing) -> list[ArrayAttempt]:
        try:
            is_array = bool(self._size or queued.attempts or queued.pending)
            attempts = arrays.accounted_tasks(self.run, self.array, is_array=is_array).attempts
        except SlurmError as error:
            self._note("sacct", f"tasks that ended minutes ago, or were requeued, are not known: {error}")
            return []
        self._note("sacct", None)
        return attempts

    def _samples(self) -> list[TaskSample]:
        chosen = {each.raw_id: each for each in list(self.running.values())[:MAX_SAMPLED] if each.end is None}
        if not chosen or "squeue" in self._troubles:
            return []
        for attempt in chosen.values():
            self.running[attempt.task] = self.running.pop(attempt.task)
        try:
            used = arrays.usage(self.run, chosen)
            self._has_usage |= bool(used)
            if not self._has_usage and min(each.start for each in chosen.values()) < time.time() - _FIRST_USAGE_S:
                raise SlurmError("sstat tells nothing; it needs the job's owner, and a JobAcctGatherType")
        except SlurmError as error:
            self._note("sstat", f"CPU, memory and disk cannot be seen, so flags rest on times and nodes: {error}")
            return []
        # CPU time comes in whole seconds, so the first few would make noise look like a difference.
        tells_cpu = any(metrics["cpu_time_s"] >= _MIN_TELLING_CPU_S for metrics in used.values())
        now = time.time()
        return [
            TaskSample(
                self.array,
                str(chosen[raw_id].task),
                now,
                {name: max(value, _MIN_TELLING_BYTES) for name, value in metrics.items()}
                | {"cpu_time_s": metrics["cpu_time_s"] + 0.5 if tells_cpu else None},
            )
            for raw_id, metrics in used.items()
            if raw_id in chosen
        ]

    def _note(self, program: str, trouble: str | None) -> None:
        if trouble and program not in self._troubles:
            self._remarks.append(trouble)
            self._troubles[program] = trouble
        elif not trouble and program in self._troubles:
            del self._troubles[program]
            self._remarks.append(f"{program} answers again")

    def _take_remarks(self) -> list[str]:
        remarks, self._remarks = self._remarks, []
        return remarks
