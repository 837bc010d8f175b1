"""Following the tasks of a running job array, on any scheduler that can list them."""

import math
import time
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import NamedTuple, Protocol

import numpy as np

from jobcast.core.errors import InputError, UnavailableError
from jobcast.core.task_events import (
    MEMORY_LIMIT,
    SUSPENDED,
    TIME_LIMIT,
    Event,
    JobSize,
    Metrics,
    TaskEnd,
    TaskSample,
    TaskStart,
)
from jobcast.core.task_feeds import FeedOptions, Poll
from jobcast.core.tasks import TaskState

MAX_SAMPLED = 200
"""Tasks in one call for their usage, which may ask each one's node. The others take their turn at the next polls."""
_INTERVALS_S = (5.0, 60.0)
_INTERVAL_SHARE = 0.02
_CLEANING_UP_S = 30.0
_FIRST_USAGE_S = 60.0
_ROUNDING_S = 3.0
"""Times come in whole seconds, and a reply takes a moment, so a shorter suspension cannot be told."""


@dataclass(frozen=True, kw_only=True)
class ArrayAttempt:
    task: int
    raw_id: str
    state: TaskState
    start: float
    end: float | None
    """A task that is still cleaning up has its end, but counts as running until the scheduler tells how it ended."""
    nodes: str
    message: str = ""
    """How it failed, in words from which `failure_of` tells the kind. One that was cancelled has none."""
    is_suspended: bool = False
    ran_s: float | None = None
    """Without the time for which it was suspended. Give it only if it is exact to the second."""
    limit_s: float | None = None
    memory_limit_bytes: float | None = None


class Listing(NamedTuple):
    attempts: list[ArrayAttempt]
    pending: list[range]
    dropped: list[range]
    """The tasks that were cancelled before they started."""
    name: str | None


class JobArray(Protocol):
    """One array on one scheduler. A question that gets no answer raises `UnavailableError`."""

    id: str
    # For messages. The scheduler's name, in lower case, is also that of its back end.
    scheduler: str
    queue_command: str
    history_command: str
    usage_command: str
    usage_needs: str

    def queued(self) -> Listing:
        """The tasks that wait or run, and any that have lately ended. Raises `UsageError` if the job is no array."""

    def accounted(self, *, is_array: bool) -> Listing:
        """Every attempt, however long ago. `is_array` says that the queue has shown the job to be one."""

    def usage(self, raw_ids: Collection[str]) -> Mapping[str, Metrics]:
        """What these running tasks have used so far, such as `cpu_time_s` and `peak_memory_bytes`."""

    def resubmit_option(self, tasks: Sequence[int]) -> str: ...


def task_ranges(tasks: Sequence[int]) -> str:
    """`7,9,11-14` for those tasks in order."""
    runs = ([task for _, task in run] for _, run in groupby(enumerate(tasks), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)


class ArrayFeed:
    def __init__(self, array: JobArray, options: FeedOptions) -> None:
        self.running: dict[int, ArrayAttempt] = {}
        """In the order of their turns at being sampled."""
        self.pending = 0
        self._array, self._job = array, array.id
        self._source = f"{array.scheduler.lower()}:{array.id}"
        self._interval_s = options.interval_s
        self._latest_starts = np.zeros(0)
        self._is_owed = np.zeros(0, bool)
        """By task: it belongs to the array, and is not known to have succeeded."""
        self._pauses: dict[int, tuple[float, float | None]] = {}
        """By running task: the seconds of its past suspensions, and when the present one began."""
        self._size = 0
        self._has_usage = False
        self._seen_until = -math.inf
        self._remarks: list[str] = []
        self._troubles: dict[str, str] = {}

    def polls(self) -> Generator[Poll]:
        array = self._array
        poll = self._poll(array.queued(), [], time.time())
        if not self._size:
            causes = [f"{array.scheduler} knows no such job array, or none of its tasks ran", *self._troubles.values()]
            raise InputError(self._source, "; ".join(causes))
        yield poll
        samples: list[TaskSample] = []
        busy_s = 0.0
        while self.running or self.pending:
            time.sleep(self._pause_s(busy_s))
            began = time.monotonic()
            samples += self._samples()
            busy_s = time.monotonic() - began
            # Times are whole seconds, so only in the next one is everything known that came before a sample.
            time.sleep(1 - time.time() % 1)
            asked_at = time.time()
            try:
                listing = array.queued()
            except UnavailableError as error:
                self._note(array.queue_command, f"lost contact, and trying again: {error}")
                yield Poll(remarks=self._take_remarks())
            else:
                self._note(array.queue_command, None)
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
            past = self._accounted(listing)
            ended = [each for each in past.attempts if each.end is not None]
            attempts = sorted([*ended, *attempts], key=lambda attempt: attempt.start)
            listing = listing._replace(dropped=listing.dropped + past.dropped, name=listing.name or past.name)
        events = [event for attempt in attempts for event in self._news(attempt, asked_at)]
        for task, start in lost:
            if task in self.running and self.running[task].start == start:
                gone = replace(self.running[task], state=TaskState.UNKNOWN, message="")
                events.append(self._end(gone, max(start, self._seen_until)))
        # An end is cut to its whole second, which may put it before the task's last sample.
        ends = {str(task): attempt.end for task, attempt in self.running.items() if attempt.end}
        ends |= {event.task: event.time for event in reversed(events) if isinstance(event, TaskEnd)}
        events += [replace(sample, time=min(sample.time, ends.get(sample.task, math.inf))) for sample in samples]
        self.pending = sum(map(len, listing.pending))
        if (size := self._count(listing)) != self._size:
            events.insert(0, JobSize(self._job, size))
            self._size = size
        cleaning = [each.end for each in self.running.values() if each.end and each.end > asked_at - _CLEANING_UP_S]
        self._seen_until = max(self._seen_until, min([math.floor(asked_at), *cleaning]))
        return Poll(
            events=events,
            seen_until=self._seen_until,
            titles={self._job: listing.name[:200]} if listing.name else {},
            remarks=self._take_remarks(),
            resubmit=self._array.resubmit_option(undone) if (undone := self._undone(listing)) else "",
            explain=self._source,
        )

    def _undone(self, listing: Listing) -> list[int]:
        """The tasks that have not succeeded, and will not run again by themselves."""
        for span in filter(None, (*listing.dropped, *listing.pending)):
            self._make_room(span[-1])
            tasks = slice(span.start, span.stop, span.step)
            self._is_owed[tasks] |= self._latest_starts[tasks] == 0
        is_undone = self._is_owed.copy()
        is_undone[list(self.running)] = False
        for span in listing.pending:
            is_undone[span.start : span.stop : span.step] = False
        undone: list[int] = np.flatnonzero(is_undone).tolist()
        return undone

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
            self._is_owed = np.pad(self._is_owed, (0, task + 1))

    def _news(self, attempt: ArrayAttempt, now: float) -> Iterator[Event]:
        task, limits = attempt.task, {TIME_LIMIT: attempt.limit_s, MEMORY_LIMIT: attempt.memory_limit_bytes}
        self._make_room(task)
        if attempt.start > self._latest_starts[task]:
            self._latest_starts[task], self.running[task], self._pauses[task] = attempt.start, attempt, (0.0, None)
            yield TaskStart(self._job, str(task), attempt.start, attempt.nodes, limits)
        if task in self.running and self.running[task].start == attempt.start:
            if attempt.limit_s != self.running[task].limit_s and attempt.end is None:
                yield TaskSample(self._job, str(task), now, limits)
            self.running[task] = attempt
            yield from self._suspensions(attempt, attempt.end or math.floor(now))
            if attempt.state is not TaskState.RUNNING and attempt.end is not None:
                yield self._end(attempt, max(attempt.end, attempt.start))

    def _suspensions(self, attempt: ArrayAttempt, now: float) -> Iterator[TaskSample]:
        """Of one that was not seen, only the length is known. It is put as early as it can have been."""
        task, (paused_s, since) = attempt.task, self._pauses[attempt.task]
        earliest = min(max(attempt.start, self._seen_until), now)
        new_s = None if attempt.ran_s is None else now - attempt.start - attempt.ran_s - paused_s
        if since is None and (attempt.is_suspended or (new_s or 0) > _ROUNDING_S):
            latest = now - max(new_s, 0) if new_s is not None else earliest
            since = max(latest if attempt.is_suspended else min(earliest, latest), attempt.start)
            yield TaskSample(self._job, str(task), since, {SUSPENDED: 1})
        if since is not None and not attempt.is_suspended:
            until = now if new_s is None else min(since + max(new_s, 0), now)
            paused_s, since = paused_s + until - since, None
            yield TaskSample(self._job, str(task), until, {SUSPENDED: 0})
        self._pauses[task] = paused_s, since

    def _end(self, attempt: ArrayAttempt, end: float) -> TaskEnd:
        del self.running[attempt.task], self._pauses[attempt.task]
        self._is_owed[attempt.task] = attempt.state in (TaskState.FAILED, TaskState.KILLED)
        if attempt.message and self._is_owed[attempt.task]:
            return TaskEnd.failed(self._job, str(attempt.task), end, attempt.message)
        return TaskEnd(self._job, str(attempt.task), end, attempt.state)

    def _accounted(self, queued: Listing) -> Listing:
        command = self._array.history_command
        try:
            past = self._array.accounted(is_array=bool(self._size or queued.attempts or queued.pending))
        except UnavailableError as error:
            self._note(command, f"tasks that ended minutes ago, or were requeued, are not known: {error}")
            return Listing([], [], [], None)
        self._note(command, None)
        return past

    def _samples(self) -> list[TaskSample]:
        array, active = self._array, (each for each in self.running.values() if not (each.end or each.is_suspended))
        chosen = {each.raw_id: each for each in islice(active, MAX_SAMPLED)}
        if not chosen or array.queue_command in self._troubles:
            return []
        for attempt in chosen.values():
            self.running[attempt.task] = self.running.pop(attempt.task)
        try:
            used = array.usage(chosen)
            self._has_usage |= bool(used)
            if not self._has_usage and min(each.start for each in chosen.values()) < time.time() - _FIRST_USAGE_S:
                raise UnavailableError(f"{array.usage_command} tells nothing; it needs {array.usage_needs}")
        except UnavailableError as error:
            self._note("usage", f"CPU, memory and disk cannot be seen, so flags rest on times and nodes: {error}")
            return []
        now = time.time()
        return [TaskSample(self._job, str(chosen[job].task), now, used[job]) for job in used if job in chosen]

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
