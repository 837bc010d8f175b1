"""A timer for the ranks of a training job, which `jobcast watch` follows and `jobcast explain` reads.

It keeps to the standard library. A thread appends the times to a file of this rank's own, so a full or hung disk
costs only the times.
"""

import atexit
import itertools
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from time import perf_counter, time

__all__ = ["record", "step"]

COLUMNS = "rank,host,stage,step,start,compute_s,work,state"
_RANK = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_RANKS = ("WORLD_SIZE", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_RUN = ("SLURM_JOB_ID", "PBS_JOBID", "TORCHELASTIC_RUN_ID")
_WRITE_EVERY_S, _EXIT_PATIENCE_S = 1.0, 2.0
_MAX_UNWRITTEN = 100_000


class step:  # noqa: N801 - It is used like a function.
    """Times this rank's own compute in one step. Leave the wait for other ranks outside the block.

    `stage` is the rank's pipeline stage, as ranks are compared within one. `work` is the size of its batch, such as
    the number of tokens, where that differs between ranks.
    """

    __slots__ = ("_stage", "_start", "_work")

    def __init__(self, *, stage: int = 0, work: float = 1) -> None:
        self._stage, self._work = stage, work

    def __enter__(self) -> None:
        self._start = perf_counter()

    def __exit__(self, *failure: object) -> None:
        _log.add(self._start, perf_counter() - self._start, self._stage, self._work)


def record(compute_s: float, *, stage: int = 0, work: float = 1) -> None:
    """In place of `step`, for a step that was timed in another way, as by a GPU's events. Call it once for each."""
    _log.add(perf_counter(), compute_s, stage, work)


class _StepLog:
    def __init__(self) -> None:
        self._rows: deque[tuple[int, float, float, int, float]] = deque(maxlen=_MAX_UNWRITTEN)
        self._steps = itertools.count()
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, start: float, compute_s: float, stage: int, work: float) -> None:
        self._rows.append((next(self._steps), start, compute_s, stage, work))
        if self._thread is None:
            self._thread = threading.Thread(target=self._write, name="jobcast-ranks", daemon=True)
            with suppress(RuntimeError):  # The process may have no more threads.
                self._thread.start()

    def close(self) -> None:
        self._closing.set()
        if self._thread and self._thread.is_alive():
            self._thread.join(_EXIT_PATIENCE_S)

    def _write(self) -> None:
        try:
            rank, ranks = int(_variable(_RANK, "0")), int(_variable(_RANKS, "1"))
            folder = Path(os.environ.get("JOBCAST_RANKS") or f"jobcast-ranks/{_variable(_RUN, 'local')}")
            folder.mkdir(0o700, parents=True, exist_ok=True)
            who, epoch = f"{rank},{_variable(('SLURMD_NODENAME',), os.uname().nodename)}", time() - perf_counter()
            with (folder / f"rank-{rank}-of-{ranks}.{time() * 1e6:.0f}.csv").open("x") as file:
                file.write(f"{COLUMNS}\n")
                while not self._closing.wait(_WRITE_EVERY_S):
                    file.writelines(self._lines(who, epoch))
                    file.flush()
                file.writelines(self._lines(who, epoch))
                # Python sets this when an exception ends the program.
                file.write(f"{who},,,{time():.4f},,,{'failed' if hasattr(sys, 'last_value') else 'ended'}\n")
        except Exception as error:  # Whatever goes wrong, the training goes on.
            with suppress(OSError, ValueError):
                print(f"jobcast.ranks: the steps are no longer recorded: {error}", file=sys.stderr)

    def _lines(self, who: str, epoch: float) -> Iterator[str]:
        for _ in range(len(self._rows)):
            number, start, compute_s, stage, work = self._rows.popleft()
            yield f"{who},{stage:d},{number},{epoch + start:.4f},{compute_s:.6g},{work:g},\n"


def _variable(names: tuple[str, ...], otherwise: str) -> str:
    value = next(filter(None, map(os.environ.get, names)), otherwise)
    return re.sub(r"[^\w.-]", "_", value)


def _begin_afresh() -> None:
    global _log
    _log = _StepLog()


_log = _StepLog()
os.register_at_fork(after_in_child=_begin_afresh)
atexit.register(lambda: _log.close())
