"""Tasks for Dask's workers to run. A gate is a file, and holds a task for as long as a test needs."""

import time
from pathlib import Path

from distributed import get_worker

TASK_S = 0.2


def wait_for(gate):
    while not Path(gate).exists():
        time.sleep(0.02)


def hang_on_w0(value, *others, gate, scale=1, fails=(), copy_fails=False):
    """The first task to reach w0 hangs there. Returns a sum and the worker's name."""
    name, first = get_worker().name, Path(f"{gate}.first")
    if name == "w0" and not first.exists():
        first.write_text(str(value))
        wait_for(gate)
    elif copy_fails and first.exists() and first.read_text() == str(value):
        raise OSError("only the copy fails")
    time.sleep(TASK_S)
    if value in fails:
        raise KeyError(value)
    return scale * (value + sum(others)), name


def hang_if_large(block, gate):
    if len(block) > 100_000:
        wait_for(gate)
    time.sleep(TASK_S)
    return len(block)


def spin_and_read(block, cpu_s, path):
    until_s = time.thread_time() + cpu_s
    while time.thread_time() < until_s:
        pass
    size = len(Path(path).read_bytes())
    time.sleep(TASK_S)
    return size


def fill_memory():
    held = []
    for _ in range(100):
        held.append(b"x" * 10 * 2**20)
        time.sleep(0.12)


def fail_once(mark):
    if not Path(mark).exists():
        Path(mark).touch()
        raise OSError("first attempt")
