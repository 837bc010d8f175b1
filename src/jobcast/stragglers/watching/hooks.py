"""Passing flags on to a command or a web address, as data. A slow or broken receiver never holds up the watch."""

import json
import os
import queue
import shlex
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from jobcast.core.errors import UnavailableError, UsageError
from jobcast.core.text import counted

TIMEOUT_S = 30.0
MAX_WAITING = 10_000
_TRIES = 3
_VARIABLES = ("event", "job", "task", "machine", "cause")

Row = Mapping[str, object]


class Hook:
    """Delivers in order, on a thread of its own."""

    def __init__(self, name: str, deliver: Callable[[Row], None]) -> None:
        self._name = name
        self._deliver = deliver
        self._waiting: queue.Queue[Row] = queue.Queue(MAX_WAITING)
        self._remarks: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._sent = self._delivered = 0
        threading.Thread(target=self._work, daemon=True).start()

    def send(self, row: Row) -> None:
        self._sent += 1
        if not self._waiting.full():
            self._waiting.put(row)

    def remarks(self) -> list[str]:
        return [self._remarks.get() for _ in range(self._remarks.qsize())]

    def close(self, patience_s: float) -> list[str]:
        """Wait for the flags that are still on their way, for as long as one gets through every `patience_s`."""
        delivered, deadline = -1, 0.0
        while self._waiting.unfinished_tasks and (self._delivered > delivered or time.monotonic() < deadline):
            if self._delivered > delivered:
                delivered, deadline = self._delivered, time.monotonic() + patience_s
            time.sleep(0.02)
        missed = self._sent - self._delivered
        return self.remarks() + [f"{self._name} missed {missed:,} of {counted(self._sent, 'flag')}"] * bool(missed)

    def _work(self) -> None:
        last_failure = None
        while True:
            row = self._waiting.get()
            try:
                self._deliver(row)
                self._delivered += 1
                last_failure = None
            except Exception as error:  # The later flags must still go out.
                if str(error) != last_failure:
                    subject = f"task {row['task']}" if row.get("task") else f"job {row['job']}"
                    self._remarks.put(f"{self._name} failed for {subject}: {error}")
                last_failure = str(error)
            self._waiting.task_done()


def command_hook(command: str) -> Hook:
    """The words are split as a shell would, once. A flag is only ever standard input and variables."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"cannot split --on-flag into words: {str(error).lower()}") from None
    if not words or not shutil.which(words[0]):
        raise UsageError(f"--on-flag names no program that can be run: {command!r}")

    def deliver(row: Row) -> None:
        variables = {f"JOBCAST_{name.upper()}": str(row.get(name) or "").replace("\0", "") for name in _VARIABLES}
        text = json.dumps(row) + "\n"
        try:
            done = subprocess.run(
                words, input=text.encode(), stdout=sys.__stderr__, env=os.environ | variables, timeout=TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise UnavailableError(f"it was stopped after {TIMEOUT_S:g} s") from None
        except OSError as error:
            raise UnavailableError(error.strerror) from error
        if done.returncode:
            raise UnavailableError(f"it ended with status {done.returncode}")

    return Hook("--on-flag", deliver)


def web_hook(url: str) -> Hook:
    """The address often is a secret, so no message repeats it."""
    import httpx
    import tenacity

    try:
        is_address = urlsplit(url).scheme in ("http", "https") and httpx.URL(url).host
    except (ValueError, httpx.InvalidURL):
        is_address = False
    if not is_address:
        raise UsageError("--webhook takes an address that begins with http:// or https://")
    try:
        client = httpx.Client(timeout=TIMEOUT_S / _TRIES)
    except (ImportError, ValueError, OSError, httpx.InvalidURL) as error:
        raise UsageError("--webhook cannot use the proxy or the certificates that the environment names") from error

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(UnavailableError),
        stop=tenacity.stop_after_attempt(_TRIES),
        wait=tenacity.wait_exponential(0.5),
        reraise=True,
    )
    def deliver(row: Row) -> None:
        try:
            with client.stream("POST", url, json=row) as reply:
                may_pass = reply.is_server_error or reply.status_code == httpx.codes.TOO_MANY_REQUESTS
        except httpx.HTTPError as error:
            raise UnavailableError(f"it does not answer ({type(error).__name__})") from None
        if not reply.is_success:
            raise (UnavailableError if may_pass else UsageError)(f"it answered {reply.status_code}")

    return Hook("--webhook", deliver)
