"""Saving what a watch saw as a task set, with the settings under which a replay gives the same flags."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import msgspec
import polars as pl

from jobcast.core.errors import InputError, JobcastError, UsageError
from jobcast.core.reading import ReadOptions
from jobcast.core.task_events import Event, TaskSample
from jobcast.io.events.event_lines import line_of
from jobcast.io.parsing.files import Paths, open_sources, path_names
from jobcast.io.parsing.read_report import ReadReport
from jobcast.io.traces.event_logs import event_log_tasks
from jobcast.stragglers.settings import MonitorOptions

FORMAT_VERSION = 1
_SETTINGS = ".watch.json"
_EVENTS = "events.jsonl"


class WatchRecorder:
    """Appends events to a log, which `replay` can read even if the watch is killed, and makes tables of it at last."""

    def __init__(self, folder: Path, options: MonitorOptions) -> None:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UsageError(f"cannot record in {folder}: it is not a new or empty folder")
        self.folder = folder
        self._lines: list[bytes] = []
        self._options = {"version": FORMAT_VERSION, **asdict(options)}

    def add(self, event: Event) -> None:
        self._lines.append(msgspec.json.encode(line_of(event)) + b"\n")

    def save(self) -> None:
        lines, self._lines = self._lines, []
        if not lines:
            return
        with self._writing():
            if not (self.folder / _SETTINGS).exists():
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
                for name in (_SETTINGS, _EVENTS):
                    (self.folder / name).touch(0o600)
                (self.folder / _SETTINGS).write_bytes(msgspec.json.encode(self._options))
            with (self.folder / _EVENTS).open("ab") as log:
                log.writelines(lines)

    def finish(self, hung: tuple[str, str] | None, clock: float) -> None:
        """`hung` is a job and task that still runs. An empty sample of it tells a replay how long the watch lasted."""
        if hung:
            self.add(TaskSample(*hung, math.nextafter(clock, -math.inf)))
        self.save()
        if not (self.folder / _EVENTS).exists():
            return
        with self._writing(), tempfile.TemporaryDirectory(prefix=".", dir=self.folder) as scratch:
            parts: dict[str, list[pl.LazyFrame]] = {"samples": [], "jobs": [], "tasks": []}
            for batch in event_log_tasks(open_sources(self.folder / _EVENTS, ReadOptions(), ReadReport())):
                for name, rows in {"tasks": batch.tasks, "samples": batch.samples, "jobs": batch.expected}.items():
                    if len(rows):
                        rows.write_parquet(part := Path(scratch, f"{name}-{len(parts[name])}"))
                        parts[name].append(pl.scan_parquet(part, glob=False))
            # The tasks come last, since a folder counts as a task set once it has them.
            for name, frames in parts.items():
                if frames:
                    pl.concat(frames, how="diagonal").sink_parquet(Path(scratch, name))
                    Path(scratch, name).chmod(0o600)
                    Path(scratch, name).replace(self.folder / f"{name}.parquet")
            (self.folder / _EVENTS).unlink()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise JobcastError(f"cannot record in {self.folder}: {error.strerror or error}") from error
        except pl.exceptions.ComputeError as error:  # This is how Polars tells of a full disk.
            cause, remedy = str(error).rpartition("IO error: ")[2], "the events are kept there, and replay reads them"
            raise JobcastError(f"cannot record in {self.folder}: {cause}; {remedy}") from error


def recorded_options(trace: Paths) -> MonitorOptions | None:
    """None if the trace is no recording of a watch."""
    names = path_names(trace)
    file = Path(names[0], _SETTINGS)
    if len(names) > 1 or not os.path.isfile(file):  # noqa: PTH113 - Path.is_file raises for a folder that is locked.
        return None
    try:
        written = msgspec.json.decode(file.read_bytes(), type=dict)
        if msgspec.convert(written.get("version", FORMAT_VERSION), int) > FORMAT_VERSION:
            raise InputError(str(file), "a later release of jobcast recorded this; upgrade to read it")
        return msgspec.convert(written, MonitorOptions)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(str(file), "these are not the options of a watch; delete the file to go without") from error
