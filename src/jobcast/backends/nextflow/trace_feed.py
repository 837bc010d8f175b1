"""Nextflow's trace file as it grows. It gets a row only when a task has ended."""

import time
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import repeat
from pathlib import Path

from jobcast.backends.nextflow.tasks import TaskIds, sample_of
from jobcast.backends.nextflow.trace import parse_nextflow
from jobcast.core.errors import InputError
from jobcast.core.runs import Run
from jobcast.core.task_events import MEMORY_LIMIT, TIME_LIMIT, Event, TaskEnd, TaskSample, TaskStart
from jobcast.core.task_feeds import FeedOptions, Poll
from jobcast.core.tasks import TaskState
from jobcast.io.events.faults import Faults
from jobcast.io.events.lines import LONGEST_LINE, Lines

BLIND = (
    "running tasks cannot be seen in a trace file, so a straggler is named only once it has ended, and there is no "
    "finish forecast; to see them, watch nextflow:http://127.0.0.1:PORT and run Nextflow with the address that it "
    "prints. A trace does not tell when the run is over, so end the watch with Ctrl-C"
)
_INTERVAL_S = 1.0
_CHUNK_BYTES = 2**22


class TraceFeed:
    def __init__(self, target: str, options: FeedOptions) -> None:
        self._path = Path(target).expanduser()
        self._options = options
        self._faults = Faults(target, strict=options.reading.strict)
        self._told: set[str] = set()
        self._header: str
        self._begin()

    def polls(self) -> Generator[Poll]:
        if self._path.is_dir() or not self._path.parent.is_dir():
            raise InputError(str(self._path), "name the trace file, in a folder that exists")
        yield Poll(remarks=[BLIND], explain=str(self._path))
        while True:
            remarks: list[str] = []
            data = self._read(remarks)
            lines = self._lines.add(data)
            if lines and not self._header:
                self._header = lines.pop(0)[1]
                parse_nextflow(self._header, [], self._options.reading, name=str(self._path))
            events = [event for run in self._parsed(lines, remarks) for event in self._events(run)]
            starts = (event for event in events if isinstance(event, TaskStart) and event.item)
            names = {(start.job, start.task): f"{start.task} ({start.item})" for start in starts}
            remarks = [remark for remark in dict.fromkeys(remarks) if remark not in self._told]
            self._told.update(remarks)
            remarks += self._faults.take_remarks()
            yield Poll(events=events, after_the_fact=True, names=names, sizes_grow=True, remarks=remarks)
            if len(data) < _CHUNK_BYTES:
                time.sleep(self._options.interval_s or _INTERVAL_S)

    def _begin(self) -> None:
        self._lines, self._ids = Lines(), TaskIds()
        self._header = ""
        self._offset = 0
        self._last_bytes = b""

    def _read(self, remarks: list[str]) -> bytes:
        """The file is opened anew each time, which is also what makes NFS show what another host wrote."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset - len(self._last_bytes))
                if file.read(len(self._last_bytes)) != self._last_bytes:
                    remarks.append(f"{self._path} was replaced, so it is read from its start")
                    self._begin()
                    file.seek(0)
                data = file.read(_CHUNK_BYTES)
        except FileNotFoundError:
            remarks.append(f"waiting for {self._path} to appear")
            return b""
        except OSError as error:
            if not self._header:
                raise InputError(str(self._path), error.strerror or "it cannot be read") from error
            remarks.append(f"cannot read {self._path}, and trying again: {error.strerror}")
            return b""
        self._offset += len(data)
        self._last_bytes = (self._last_bytes + data)[-256:]
        return data

    def _parsed(self, lines: list[tuple[int, str]], remarks: list[str]) -> Iterator[Run]:
        """Lines are read together, and only a batch with a fault is halved until the line is found."""
        if not lines:
            return
        reading = replace(self._options.reading, strict=True)
        try:
            if any(len(text) > LONGEST_LINE for _, text in lines):
                raise InputError("", f"the line is longer than the limit of {LONGEST_LINE:,} characters")
            run, notes = parse_nextflow(self._header, [text for _, text in lines], reading)
        except InputError as error:
            if len(lines) == 1:
                self._faults.add(error.cause, lines[0][0])
            else:
                yield from self._parsed(lines[: len(lines) // 2], remarks)
                yield from self._parsed(lines[len(lines) // 2 :], remarks)
        else:
            remarks += [*notes.remarks, *(f"leaving out rows: {each.reason}" for each in notes.left_out)]
            yield run

    def _events(self, run: Run) -> Iterator[Event]:
        """A trace without clock times still has run times, and its tasks are taken to start at zero."""
        for row, metrics in zip(run.attempts.iter_rows(named=True), run.metrics.to_dicts() or repeat({}), strict=False):
            if row["duration"] is None:
                continue
            job, name, start = row["job"], row["name"] or "", row["start"] or 0.0
            task, end = self._ids.start(job, row["task"], name, start), start + row["duration"]
            asked = {metric: value for metric, value in metrics.items() if metric not in run.totals}
            asked |= {TIME_LIMIT: row["limit_s"], MEMORY_LIMIT: row["memory_limit_bytes"]}
            yield TaskStart(job, task, start, row["machine"], asked, sample_of(name))
            yield TaskSample(job, task, end, {metric: metrics.get(metric) for metric in run.totals})
            if row["state"] == TaskState.FAILED:
                self._ids.fail(job, task, name, end)
                yield TaskEnd.failed(job, task, end, row["message"] or "")
            else:
                yield TaskEnd(job, task, end, TaskState(row["state"]))
