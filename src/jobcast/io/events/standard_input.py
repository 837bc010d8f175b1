"""Task events as JSON Lines on standard input, from a running program or from a recording."""

import json
import math
import os
import queue
import sys
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import msgspec

from jobcast.core.errors import InputError, UsageError
from jobcast.core.task_events import Event, JobSize, TaskStart
from jobcast.core.task_feeds import FeedOptions, Poll
from jobcast.io.events.event_lines import check_leap, events_of
from jobcast.io.events.faults import Faults
from jobcast.io.events.lines import LONGEST_LINE, Lines
from jobcast.io.events.reruns import Reruns

DISORDER_S = 1.0
"""How far an event may lag behind later ones, and how long the input may pause, before the clock goes on without it."""
_NAME = "standard input"
_TICK_S = 0.25
_CHUNK_BYTES = 2**16
_REMEMBERED_JOBS = 64


class StandardInputFeed:
    def __init__(self, target: str, options: FeedOptions) -> None:
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("- stands for standard input, but nothing is piped in")
        self._faults = Faults(_NAME, strict=options.reading.strict)
        self._latest = -math.inf
        self._job = ""
        self._task_events = 0
        self._reruns = lru_cache(_REMEMBERED_JOBS)(lambda job: Reruns())

    def polls(self) -> Generator[Poll]:
        chunks: queue.Queue[bytes] = queue.Queue(maxsize=4)
        threading.Thread(target=_read_into, args=(chunks,), daemon=True).start()
        lines, heard_at = Lines(), time.monotonic()
        while True:
            try:
                chunk: bytes | None = chunks.get(timeout=_TICK_S)
            except queue.Empty:
                chunk = None
            before = self._task_events
            if chunk is not None:
                yield from self._polls_of(lines.add(chunk) if chunk else lines.last())
            if chunk == b"":
                break
            if self._task_events > before:
                heard_at = time.monotonic()
            elif chunks.empty():
                # The events' clock is taken to run on with the wall's, so that a hung task grows old.
                silence_s = max(time.monotonic() - heard_at - DISORDER_S, 0)
                yield Poll(seen_until=self._latest - DISORDER_S + silence_s)
        if not self._job:
            raise self._faults.first or InputError(_NAME, "it holds no task events")
        yield Poll(remarks=self._faults.take_remarks(final=True))

    def _polls_of(self, lines: Iterable[tuple[int, str]]) -> Iterator[Poll]:
        events: list[Event] = []
        for event in self._named_by_run(event for number, text in lines for event in self._events(number, text)):
            if isinstance(event, JobSize):
                # A size counts at once, so it must not overtake the events before it.
                yield Poll(events=events, seen_until=self._latest - DISORDER_S)
                events = []
            elif isinstance(event, TaskStart) and event.job != self._job and event.time < self._latest - DISORDER_S:
                # A recording may hold one job after another, each from its own time zero.
                yield Poll(events=events, seen_until=math.nextafter(self._latest, math.inf))
                events, self._latest = [], event.time
            else:
                self._latest = max(self._latest, event.time)
            self._job = self._job if isinstance(event, JobSize) else event.job
            self._task_events += not isinstance(event, JobSize)
            events.append(event)
        yield Poll(events=events, seen_until=self._latest - DISORDER_S, remarks=self._faults.take_remarks())

    def _named_by_run(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            for number, each in self._reruns(event.job).take(event):
                yield each if number == 1 else replace(each, job=f"{each.job}#{number}")

    def _events(self, number: int, text: str) -> list[Event]:
        try:
            if len(text) > LONGEST_LINE:
                raise ValueError(f"the line is longer than the limit of {LONGEST_LINE:,} characters")
            events = events_of(_parsed(text))
            if self._job and not (isinstance(events[0], TaskStart) and events[0].job != self._job):
                check_leap(events[0], self._latest)
            return events
        except (json.JSONDecodeError, RecursionError):
            self._faults.add("the JSON is cut short or broken", number)
            # A writer that died in the middle of a line leaves the next one glued to it.
            with suppress(ValueError, RecursionError):
                return events_of(json.loads(text[text.rindex('{"event"') :]))
        except ValueError as error:
            self._faults.add(str(error), number)
        return []


def _parsed(text: str) -> object:
    """msgspec is several times as quick, but refuses the NaN that Python writes."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        return json.loads(text)


def _read_into(chunks: queue.Queue[bytes]) -> None:
    with suppress(OSError):
        while chunk := os.read(sys.stdin.fileno(), _CHUNK_BYTES):
            chunks.put(chunk)
    chunks.put(b"")
