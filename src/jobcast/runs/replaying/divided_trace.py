"""A task trace as parts that hold whole jobs, so that workers can take one each."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from jobcast.core.errors import InputError
from jobcast.core.progress import Progress
from jobcast.core.reading import ReadOptions
from jobcast.core.runs import Run
from jobcast.core.tasks import TaskSet
from jobcast.io.parsing.buckets import BucketRange, Buckets
from jobcast.io.read import Paths, Reading, add_task_set, task_set_of
from jobcast.runtime.workers import Workers
from jobcast.stragglers.recording import NO_TASK_STARTED, RecordedJob, Recording, remarks_on
from jobcast.stragglers.run_times.earlier import EarlierRun, earlier_runs

_PARTS_PER_WORKER = 4
_MIN_TASKS_PER_PART = 500


class TracePart(Protocol):
    def recording(self) -> Recording:
        """Its horizon is that of the whole trace."""

    def earlier(self) -> Mapping[str, EarlierRun]: ...


@dataclass(frozen=True)
class DividedTrace:
    source: str
    parts: Sequence[TracePart]
    columns: frozenset[str]
    notes: list[str]
    on_disk: bool
    engine_runs: Sequence[Run] = ()


@contextmanager
def divided_trace(
    trace: Paths | TaskSet, earlier: Paths | TaskSet | None, reading: ReadOptions, workers: Workers, progress: Progress
) -> Iterator[DividedTrace]:
    """A small trace stays in memory. A large one is streamed into files, which last as long as the block."""
    with ExitStack() as stack:

        def read(given: Paths | TaskSet) -> tuple[TaskSet, Buckets, list[Run]]:
            """The task set is empty if its rows went to disk."""
            buckets = stack.enter_context(closing(Buckets(reading, workers.check_visible)))
            if isinstance(given, TaskSet):
                return given, buckets, []
            files = Reading(given, reading, progress)
            engine_runs = []
            for batch in files.traces():
                add_task_set(buckets, batch.task_set() if isinstance(batch, Run) else batch)
                engine_runs += [batch] if isinstance(batch, Run) else []
            if buckets.on_disk:
                buckets.spill()
            held = replace(task_set_of(files.name, buckets.held(), files.report), notes=files.notes())
            return held, buckets, engine_runs

        task_set, buckets, engine_runs = read(trace)
        earlier_set, earlier_buckets, _ = read(task_set_of("", {}) if earlier is None else earlier)
        if not (buckets.on_disk or earlier_buckets.on_disk):
            divided = _in_memory(task_set, earlier_runs(earlier_set), workers.count)
            yield replace(divided, engine_runs=engine_runs)
            return
        add_task_set(buckets, task_set)
        parts = buckets.parts()
        if earlier is not None:
            add_task_set(earlier_buckets, earlier_set)
        stored = [_StoredPart(part, None if earlier is None else earlier_buckets.parts(part)[0]) for part in parts]
        yield replace(_surveyed(task_set, stored, workers, progress), engine_runs=engine_runs)


@dataclass(frozen=True)
class _HeldPart:
    jobs: Recording
    runs: Mapping[str, EarlierRun]

    def recording(self) -> Recording:
        return self.jobs

    def earlier(self) -> Mapping[str, EarlierRun]:
        return self.runs


@dataclass(frozen=True)
class _StoredPart:
    rows: BucketRange
    earlier_rows: BucketRange | None
    horizon: float = 0.0

    def recording(self) -> Recording:
        return replace(Recording.of_part(task_set_of("", self.rows.tables())), horizon=self.horizon)

    def earlier(self) -> Mapping[str, EarlierRun]:
        return earlier_runs(task_set_of("", self.earlier_rows.tables())) if self.earlier_rows else {}


def _in_memory(task_set: TaskSet, history: Mapping[str, EarlierRun], worker_count: int) -> DividedTrace:
    whole = Recording.of(task_set)
    most = 1 if worker_count == 1 else _PARTS_PER_WORKER * worker_count
    task_count = sum(len(job.tasks) for job in whole.jobs)
    parts = [
        _HeldPart(replace(whole, jobs=jobs), {job.name: history[job.name] for job in jobs if job.name in history})
        for jobs in _even_shares(whole.jobs, min(most, len(whole.jobs), task_count // _MIN_TASKS_PER_PART + 1))
    ]
    columns = frozenset([*task_set.tasks.columns, *task_set.samples.columns])
    return DividedTrace(task_set.source, parts, columns, [*task_set.notes.lines(), *whole.remarks], on_disk=False)


def _even_shares(jobs: Sequence[RecordedJob], count: int) -> list[list[RecordedJob]]:
    """The largest jobs come first, so that none is left to run alone at the end."""
    shares: list[list[RecordedJob]] = [[] for _ in range(count)]
    rows = [0] * count
    for job in sorted(jobs, key=lambda job: -len(job.tasks) - len(job.samples)):
        lightest = rows.index(min(rows))
        shares[lightest].append(job)
        rows[lightest] += len(job.tasks) + len(job.samples)
    return shares


def _surveyed(task_set: TaskSet, parts: list[_StoredPart], workers: Workers, progress: Progress) -> DividedTrace:
    """A replay needs to know when the whole trace ends, which takes a quick first pass over the parts."""
    horizons, mended, playable = [], Counter[str](), []
    surveys = workers.results([partial(_survey, part.rows) for part in parts])
    for done, (part, (job_count, horizon, counts)) in enumerate(zip(parts, surveys, strict=True), start=1):
        horizons.append(horizon)
        mended += counts
        playable += [part] if job_count else []
        progress("Surveying", done, len(parts))
    if not playable:
        raise InputError(task_set.source, NO_TASK_STARTED)
    blanks = parts[0].rows.blanks
    return DividedTrace(
        task_set.source,
        [replace(part, horizon=max(horizons)) for part in playable],
        frozenset([*blanks["tasks"].columns, *blanks["samples"].columns]),
        [*task_set.notes.lines(), *remarks_on(mended)],
        on_disk=True,
    )


def _survey(rows: BucketRange) -> tuple[int, float, Counter[str]]:
    recording = Recording.of_part(task_set_of("", rows.tables()))
    return len(recording.jobs), recording.horizon, recording.mended
