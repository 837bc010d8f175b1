"""Following the files of `jobcast.ranks` as they grow."""

import math
import os
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jobcast.backends.ranks.files import RankFile, latest_run
from jobcast.core.alerts import Alert, Topic
from jobcast.core.durations import format_duration
from jobcast.core.errors import InputError
from jobcast.core.failures import Failure
from jobcast.core.flags import Action, Cause, Finding, Flag, JobStatus
from jobcast.core.task_feeds import FeedOptions, Poll
from jobcast.io.events.faults import Faults
from jobcast.stragglers.lockstep import Loss, SlowRanks, Steps

_INTERVAL_S, _LOOK_FOR_RUNS_S = 1.0, 10.0
_PATIENCE_S, _PATIENT_STEPS = 60.0, 10
_CHUNK_BYTES = 2**13
_WINDOW = 50
_TELLING_SHARE = 0.1


class _Step(NamedTuple):
    number: int
    start: float
    compute_s: float
    work: float


@dataclass
class _Rank:
    file: RankFile
    host: str | None = None
    stage: int = 0
    state: str = ""
    offset: int = 0
    lines: int = 0
    steps: deque[_Step] = field(default_factory=deque)
    """Those that not every rank has told of yet."""

    def read(self, faults: Faults) -> int:
        """Gives the number of bytes. The file is opened anew, which makes NFS show what another host wrote."""
        with Path(self.file.path).open("rb", buffering=0) as file:
            data = os.pread(file.fileno(), _CHUNK_BYTES, self.offset)
        whole = data.rfind(b"\n") + 1 or len(data) * (len(data) == _CHUNK_BYTES)
        self.offset += whole
        for line in data[:whole].decode(errors="replace").splitlines():
            self.lines += 1
            try:
                self._take(line)
            except ValueError:
                faults.add(f"{Path(self.file.path).name} has no step in line {self.lines}")
        return whole

    def _take(self, line: str) -> None:
        rank, host, stage, number, start, compute_s, work, state = line.split(",")
        if rank == "rank":
            return
        self.host, self.state = host, state
        if not state:
            step, self.stage = _Step(int(number), float(start), float(compute_s), float(work)), int(stage)
            if not (step.compute_s >= 0 and step.work > 0 and math.isfinite(sum(step))):
                raise ValueError(line)
            self.steps.append(step)


class RanksFeed:
    def __init__(self, target: str, options: FeedOptions) -> None:
        self._folder = Path(target).expanduser()
        self._interval_s = options.interval_s or _INTERVAL_S
        self._faults = Faults(target, strict=options.reading.strict)

    def polls(self) -> Generator[Poll]:
        """Ends once every rank has. A rank that is killed cannot say so, and the job may be started again."""
        if self._folder.is_file():
            raise InputError(str(self._folder), "name the folder in which jobcast.ranks writes")
        if not (files := self._files()):
            yield Poll(remarks=[f"waiting for jobcast.ranks to write in {self._folder}"])
        began = time.monotonic()
        while not files or (len(files) < files[0].ranks and time.monotonic() < began + _PATIENCE_S):
            began = began if files else time.monotonic()
            time.sleep(self._interval_s)
            files = self._files()
            yield Poll()
        if len(files) < files[0].ranks:
            yield Poll(remarks=[f"only {len(files):,} of {files[0].ranks:,} ranks have timed a step; comparing those"])
        job, looked_at = _TrainingJob(files, self._faults), time.monotonic()
        while True:
            has_news = job.read()
            yield job.poll(is_over=(is_over := not has_news and all(rank.state for rank in job.ranks)))
            if is_over:
                return
            if not job.is_behind:
                time.sleep(self._interval_s)
            if not has_news and time.monotonic() > looked_at + _LOOK_FOR_RUNS_S:
                looked_at = time.monotonic()
                if set(self._files(Path(files[0].path).parent)) - set(files):
                    yield Poll(remarks=["more ranks have begun, or the job has begun again"])
                    yield from self.polls()
                    return

    def _files(self, folder: Path | None = None) -> list[RankFile]:
        folder = folder or self._folder
        return latest_run(str(path) for pattern in ("rank-*", "*/rank-*") for path in folder.glob(pattern))


class _TrainingJob:
    def __init__(self, files: list[RankFile], faults: Faults) -> None:
        self.ranks = [_Rank(file) for file in files]
        self.is_behind = False
        self._folder, self._faults = Path(files[0].path).parent, faults
        self._name = self._folder.resolve().name
        self._test: SlowRanks | None = None
        self._recent: deque[tuple[float, np.ndarray, np.ndarray, np.ndarray]] = deque(maxlen=_WINDOW)
        """Each step's start, compute times, work and ratios."""
        self._steps = 0
        self._stepped_at = time.monotonic()
        self._told: set[object] = set()
        self._flagged: set[int] = set()
        self._uneven: set[object] = set()
        """The kinds of imbalance in the last window. One is told if the next has it too, as a host's load passes."""

    def read(self) -> bool:
        """A rank that is far ahead waits, so that a long recording is not held in memory."""
        news, self.is_behind = False, False
        is_cut_short = any(rank.state and not rank.steps for rank in self.ranks)
        for rank in self.ranks:
            if is_cut_short:  # No further step will be whole.
                rank.steps.clear()
            with suppress(OSError):  # A shared file system may come back.
                read_bytes = rank.read(self._faults) if len(rank.steps) < _WINDOW else 0
                news, self.is_behind = news or read_bytes > 0, self.is_behind or read_bytes > _CHUNK_BYTES / 2
        return news

    def poll(self, *, is_over: bool) -> Poll:
        told = [each for steps in self._whole_steps() for each in self._judge(steps)]
        now = self._recent[-1][0] if self._recent else time.time()
        failed = [rank for rank in self.ranks if rank.state == "failed"]
        for rank in failed:
            if self._is_news(("failed", rank.file.rank)):
                alert = Alert(event=Topic.FAILURE, job=self._name, time=now, kind=Failure.ERROR, evidence="")
                told.append(replace(alert, task=f"rank {rank.file.rank}", machine=rank.host))
        told += self._hung(now) if not self.is_behind else []
        running = sum(not rank.state for rank in self.ranks)
        counts = (len(self.ranks), running, len(self.ranks) - running - len(failed), len(failed), len(self._flagged))
        return Poll(
            flags=[each for each in told if isinstance(each, Flag)],
            alerts=[each for each in told if isinstance(each, Alert)],
            statuses=[JobStatus(self._name, now, *counts, len(self.ranks) < 2, None, None, None, steps=self._steps)],
            remarks=self._faults.take_remarks(final=is_over),
            explain=str(self._folder),
        )

    def _whole_steps(self) -> Iterator[list[_Step]]:
        while all(rank.steps for rank in self.ranks):
            number = max(rank.steps[0].number for rank in self.ranks)
            if behind := [rank for rank in self.ranks if rank.steps[0].number < number]:
                for rank in behind:  # Another rank could not write this step.
                    rank.steps.popleft()
            else:
                yield [rank.steps.popleft() for rank in self.ranks]

    def _judge(self, steps: list[_Step]) -> Iterator[Flag | Alert]:
        _, starts, compute_s, work = np.array(list(zip(*steps, strict=True)))
        self._test = test = self._test or SlowRanks(np.array([rank.stage for rank in self.ranks]))
        was_slow, now = test.is_slow, float(starts[0])
        self._recent.append((now, compute_s, work, test.add(compute_s / work)))
        self._steps, self._stepped_at = self._steps + 1, time.monotonic()
        if len(new := np.flatnonzero(test.is_slow & ~was_slow)):
            for loss in self._losses(test, int(test.suspected_for[new].min())):
                for rank in sorted(set(loss.ranks) - self._flagged):
                    yield self._flag(rank, loss.machine, now, loss.evidence, loss.advice, Cause.SLOW_MACHINE)
        elif self._steps % _WINDOW == 0 and not (test.suspected_for > _WINDOW / 2)[~test.is_slow].any():
            losses = [loss for loss in self._losses(test, _WINDOW) if not loss.machine and loss.share >= _TELLING_SHARE]
            before, self._uneven = self._uneven, {loss.kind for loss in losses}
            for loss in losses:
                if loss.kind in before and self._is_news(loss.kind):
                    evidence = f"{loss.kind.label}: {loss.evidence}"
                    yield Alert(event=Topic.IMBALANCE, job=self._name, time=now, evidence=evidence, advice=loss.advice)

    def _losses(self, test: SlowRanks, latest: int) -> Iterator[Loss]:
        starts, compute_s, work, ratios = map(np.array, zip(*list(self._recent)[-latest:], strict=True))
        wall_s = float(np.ptp(starts)) * len(starts) / max(len(starts) - 1, 1)
        numbers, hosts, stages = zip(*((each.file.rank, each.host, each.stage) for each in self.ranks), strict=True)
        is_slow = np.broadcast_to(test.is_slow, ratios.shape)
        return Steps(numbers, hosts, np.array(stages), wall_s, compute_s, work, ratios, is_slow).losses()

    def _hung(self, now: float) -> Iterator[Flag]:
        """The others have done their part of a step, and wait in the collective for those that have not."""
        step_s = (now - self._recent[0][0]) / len(self._recent) if self._recent else math.inf
        missing = [rank for rank in self.ranks if not rank.steps]
        if len(missing) == len(self.ranks):
            self._stepped_at = time.monotonic()
        elif (waited_s := time.monotonic() - self._stepped_at) > max(_PATIENCE_S, _PATIENT_STEPS * step_s):
            evidence = f"has kept the other ranks waiting for {format_duration(waited_s)}"
            for rank in missing:
                if not rank.state and self._is_news(("hung", rank.file.rank)):
                    yield self._flag(
                        rank.file.rank, rank.host, now, evidence, "see whether it hangs or was killed", None
                    )

    def _flag(
        self, rank: int, machine: str | None, now: float, evidence: str, advice: str, cause: Cause | None
    ) -> Flag:
        self._flagged.add(rank)
        causes, action = ((Finding(cause, 1.0, evidence),), Action.EXCLUDE_MACHINE) if cause else ((), Action.INSPECT)
        age_s = max(now - self.ranks[0].file.begun / 1e6, 0.0)
        return Flag(self._name, f"rank {rank}", now, machine, age_s, 1.0, None, causes, evidence, action, advice)

    def _is_news(self, what: object) -> bool:
        is_news = what not in self._told
        self._told.add(what)
        return is_news
