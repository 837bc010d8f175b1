"""What a command costs, in a process of its own."""

import os
import subprocess
import sys
import time
from typing import IO, NamedTuple

JOBCAST = (sys.executable, "-m", "jobcast")


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float
    """A child starts with its parent's peak, so measure while the benchmark's own process is small."""
    output: str


def measure(*command: object, stdin: IO | None = None) -> Cost:
    began = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdin=stdin, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(map(str, command))[:200]} failed")
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)
