"""Running a scheduler's commands, each with a timeout."""

import math
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from jobcast.core.errors import UnavailableError, UsageError
from jobcast.core.scheduler import SchedulerTimeoutError

DEFAULT_TIMEOUT_S = 30
_HISTORY_TIMEOUT_FACTOR = 2


class CommandError(UnavailableError):
    """One of a scheduler's commands is missing or failed."""


class CommandTimeoutError(CommandError, SchedulerTimeoutError):
    """One of a scheduler's commands did not answer in time."""


def run_program(
    scheduler: str, command: Sequence[str], environment: Mapping[str, str], *, reads_history: bool
) -> tuple[int, bytes, str]:
    """Its exit status, its output and its complaints."""
    program, variable = command[0], f"JOBCAST_{scheduler.upper()}_TIMEOUT"
    timeout_s = _timeout_s(variable) * (_HISTORY_TIMEOUT_FACTOR if reads_history else 1)
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=environment, process_group=0
        )
    except FileNotFoundError:
        remedy = "run this on a login node, with Slurm or PBS on the PATH"
        raise CommandError(f"cannot find {scheduler}'s {program}; {remedy}") from None
    except OSError as error:
        raise CommandError(f"cannot run {program}: {error.strerror}") from error
    with process:
        try:
            output, errors = process.communicate(timeout=timeout_s)
        except subprocess.TimeoutExpired:
            raise CommandTimeoutError(
                f"{program} did not answer in {timeout_s:g} s ({variable} sets how long to wait)"
            ) from None
        finally:
            if process.returncode is None:  # Sites wrap these commands in scripts, whose children must go too.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, output, errors.decode(errors="replace").strip()


def _timeout_s(variable: str) -> float:
    text = os.environ.get(variable) or str(DEFAULT_TIMEOUT_S)
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return min(float(text), 86400)
    raise UsageError(f"{variable} must be a number of seconds, not {text!r}")
