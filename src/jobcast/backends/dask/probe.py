"""The part of jobcast that lives in a Dask worker: it measures the tasks, and reports them to the scheduler.

This module is imported by every worker, so it keeps to the standard library and Dask.
"""

import itertools
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dask.config
from dask.sizeof import sizeof
from dask.typing import Key
from distributed import Worker, WorkerPlugin
from tornado.ioloop import PeriodicCallback

TOPIC = "jobcast-probe"
START, SAMPLE, END = "start", "sample", "end"

Record = tuple[str, Key, float, Any]
"""Its kind, the task, the time, and the detail: a start's metrics and item, a sample's, an end's state and message."""

_SAMPLE_AGE_SHARE = 0.05
_SHORTEST_MEASURED_S = 0.02
_SMALLEST_INPUT_BYTES = 1_000
_MAX_ARGUMENTS = 100
_RUNNING = ("executing", "long-running")
_OUTCOMES = {"memory": "succeeded", "error": "failed"}
_DEFAULT_MEMORY_TARGET = 0.6
_MESSAGE_CHARACTERS = 500


def report_interval_s(workers: int) -> float:
    """Like Dask's heartbeat, reports thin out as the cluster grows."""
    return max(0.4, workers / 200)


@dataclass(slots=True)
class _Measurement:
    measured_from: float
    sampled_at: float


class Probe(WorkerPlugin):
    """Dask catches and logs whatever a hook or a periodic callback raises, so no fault here reaches a task."""

    name = "jobcast"

    def __init__(self, interval_s: float, recorder: str) -> None:
        self._interval_s, self.recorder = interval_s, recorder

    def setup(self, worker: Worker) -> None:
        self._worker = worker
        self._records: list[Record] = []
        self._runs: dict[Key, _Measurement] = {}
        self._meters = _ThreadMeters()
        self._reported: tuple[str, int] | None = None
        self._reported_at = 0.0
        self._memory_target = dask.config.get("distributed.worker.memory.target") or _DEFAULT_MEMORY_TARGET
        for task in worker.state.all_running_tasks:
            if task.state in _RUNNING:
                self._start(task.key, age_s=max(time.time() - task.start_time, 0.0) if task.start_time else 0.0)
        self._ticks = PeriodicCallback(self._report, 1000 * self._interval_s)
        self._ticks.start()
        self._report()

    def teardown(self, worker: Worker) -> None:
        self._ticks.stop()
        self._report()
        self._meters.close()

    def transition(self, key: Key, start: str, finish: str, **kwargs: Any) -> None:
        if finish in _RUNNING:
            if key not in self._runs:
                self._start(key, age_s=0.0)
        elif key in self._runs:
            self._end(key, _OUTCOMES.get(finish, "killed"))
        elif start in ("cancelled", "resumed") and (thread := self._worker.threads.get(key)):
            self._meters.restart(thread)
        # A message costs far more than its content, so the news goes with the one that Dask sends as a task ends.
        # A failure never waits, or another worker might tell of the retry first.
        now = time.monotonic()
        if self._records and (finish == "error" or now - self._reported_at >= self._interval_s / 4):
            self._reported_at = now
            self._worker.loop.add_callback(self._report_early)

    def _start(self, key: Key, age_s: float) -> None:
        now = time.monotonic()
        self._runs[key] = _Measurement(now, now)
        # Idle threads have used nothing since their last task, unless that was cancelled or ran before this probe.
        self._meters.restart_unknown(busy=set(self._worker.active_threads.copy()))
        task = self._worker.state.tasks[key]
        input_bytes = sum(source.nbytes or 0 for source in task.dependencies) + _argument_bytes(task.run_spec)
        metrics = {"input_bytes": input_bytes} if input_bytes else {}
        terminates_at = self._worker.nanny and dask.config.get("distributed.worker.memory.terminate")
        if terminates_at and (limit_bytes := self._worker.memory_manager.memory_limit):
            metrics["memory_limit_bytes"] = terminates_at * limit_bytes
        largest = max(task.dependencies, key=lambda source: source.nbytes or 0, default=task)
        self._records.append((START, key, now - age_s, (metrics, largest.key)))

    def _end(self, key: Key, state: str) -> None:
        now, run = time.monotonic(), self._runs.pop(key)
        if thread := self._worker.threads.get(key):
            self._sample(key, run, thread, now)
            self._meters.restart(thread)
        elif threads := [thread for thread, active in self._worker.active_threads.copy().items() if active == key]:
            self._meters.forget(threads[0])
        task = self._worker.state.tasks.get(key)
        message = task.exception_text[:_MESSAGE_CHARACTERS] if task and state == "failed" else ""
        self._records.append((END, key, now, (state, message)))

    def _sample(self, key: Key, run: _Measurement, thread: int | None, now: float) -> None:
        if (span_s := now - run.measured_from) < _SHORTEST_MEASURED_S:
            return
        run.sampled_at = now
        metrics = self._memory()
        if thread and (used := self._meters.used(thread)):
            cpu_s, read_bytes, written_bytes = used
            metrics |= {"cpu_share": min(cpu_s / span_s, 1.0), "read_bytes": read_bytes, "written_bytes": written_bytes}
        self._records.append((SAMPLE, key, now, metrics))

    def _memory(self) -> dict[str, float]:
        used_bytes, limit_bytes = self._worker.monitor.recent()["memory"], self._worker.memory_manager.memory_limit
        metrics = {"worker_memory_bytes": used_bytes}
        if limit_bytes:
            metrics["memory_pressure"] = max(used_bytes / limit_bytes - self._memory_target, 0.0)
        return metrics

    def _report_early(self) -> None:
        if self._ticks.is_running():
            self._ticks.stop()
            self._ticks.start()
            self._report()

    def _report(self) -> None:
        worker, now = self._worker, time.monotonic()
        self._reported_at = now
        threads = {key: thread for thread, key in worker.active_threads.copy().items()}
        for key, run in self._runs.items():
            if now - run.sampled_at >= max(_SAMPLE_AGE_SHARE * (now - run.measured_from), self._interval_s / 2):
                self._sample(key, run, threads.get(key), now)
        state = (worker.status.name, worker.state.executing_count)
        has_tasks = self._runs or state[1] or worker.state.ready or worker.state.waiting or worker.state.constrained
        if has_tasks or self._records or state != self._reported:
            records, self._records, self._reported = self._records, [], state
            report = {"now": time.monotonic(), "records": records, "status": state[0], "busy_threads": state[1]}
            worker.log_event(TOPIC, report)


async def remove_probe(recorder: str, dask_worker: Worker) -> None:
    """A later recorder's probe may have taken its place already."""
    if isinstance(probe := dask_worker.plugins.get(Probe.name), Probe) and probe.recorder == recorder:
        await dask_worker.plugin_remove(Probe.name)


def _argument_bytes(spec: object) -> int:
    """The data that came inside the task itself. Numbers and paths say nothing about its size, and are left out."""
    total, parts = 0, [spec]
    for part in itertools.islice(parts, _MAX_ARGUMENTS):
        if type(part).__module__ != type(spec).__module__:
            with suppress(Exception):  # The user's own `__sizeof__` may do anything.
                total += size if (size := sizeof(part)) >= _SMALLEST_INPUT_BYTES else 0
        elif hasattr(part, "args"):
            parts += [*part.args[:_MAX_ARGUMENTS], *getattr(part, "kwargs", {}).values()]
        elif hasattr(part, "value"):
            parts.append(part.value)
    return total


class _ThreadMeters:
    """The CPU time and I/O of each of Dask's threads since its last task ended. Only Linux tells them."""

    def __init__(self) -> None:
        self._marks: dict[int, tuple[float, int, int]] = {}
        self._sources: dict[int, tuple[int, int | None]] = {}
        self._unknown: set[int] = set()
        for thread in threading.enumerate():
            if thread.ident and thread.name.startswith("Dask-Default-Threads"):
                self.restart(thread.ident)

    def used(self, thread: int) -> tuple[float, int, int] | None:
        if thread in self._unknown or not (now := self._read(thread)):
            return None
        mark = self._marks.get(thread, (0.0, 0, 0))
        return max(now[0] - mark[0], 0.0), max(now[1] - mark[1], 0), max(now[2] - mark[2], 0)

    def restart(self, thread: int) -> None:
        self._unknown.discard(thread)
        if now := self._read(thread):
            self._marks[thread] = now

    def forget(self, thread: int) -> None:
        self._unknown.add(thread)

    def restart_unknown(self, busy: set[int]) -> None:
        for thread in self._unknown - busy:
            self.restart(thread)

    def close(self) -> None:
        for thread in list(self._sources):
            self._drop(thread)

    def _read(self, thread: int) -> tuple[float, int, int] | None:
        if sys.platform != "linux" or (thread not in self._sources and not self._open(thread)):
            return None
        clock, io_file = self._sources[thread]
        try:
            words = os.pread(io_file, 128, 0).split() if io_file is not None else [b"0"] * 4
            return time.clock_gettime(clock), int(words[1]), int(words[3])
        except OSError:  # The thread has ended, and a new one may have its number.
            self._drop(thread)
            return None

    def _open(self, thread: int) -> bool:
        alive = {each.ident: each.native_id for each in threading.enumerate()}
        for ended in self._sources.keys() - alive.keys():
            self._drop(ended)
        if not (native_id := alive.get(thread)):
            return False
        io_file = None
        with suppress(OSError):
            io_file = os.open(f"/proc/self/task/{native_id}/io", os.O_RDONLY)
        # The kernel's name for a thread's CPU clock. `pthread_getcpuclockid` may crash on a thread that has ended.
        self._sources[thread] = (~native_id << 3 | 6, io_file)
        return True

    def _drop(self, thread: int) -> None:
        self._marks.pop(thread, None)
        if (io_file := self._sources.pop(thread)[1]) is not None:
            os.close(io_file)
