"""Stand-in workers, and calls that live here so that other processes can import them."""

import os
import pickle
import time
from pathlib import Path

from jobcast.core.errors import InputError


class Elsewhere:
    """Makes the calls last first, on copies, as distant workers might."""

    count = 3

    def __init__(self):
        self.batches = []

    def results(self, calls):
        self.batches.append(len(calls))
        replies = [pickle.dumps(pickle.loads(pickle.dumps(call))()) for call in reversed(calls)]
        return map(pickle.loads, reversed(replies))


def meet(folder, count, survivor=None):
    """Return this process's id once `count` processes have come. With a `survivor`, any other then dies."""
    (Path(folder) / str(os.getpid())).touch()
    deadline = time.monotonic() + 120
    while len(list(Path(folder).iterdir())) < count:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    if survivor not in (None, os.getpid()):
        os._exit(1)
    return os.getpid()


def refuse(folder, line):
    meet(folder, 1)
    raise InputError("trace", "refused", line)
