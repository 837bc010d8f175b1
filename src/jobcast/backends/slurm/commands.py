"""Running Slurm's commands: with a timeout, and untouched by a user's own settings for them."""

import math
import os
import re
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from jobcast.core.errors import UnavailableError, UsageError
from jobcast.core.scheduler import SchedulerTimeoutError

Runner = Callable[[Sequence[str]], str]
"""Gives a command's output, or raises `SlurmError`."""

DEFAULT_TIMEOUT_S = 30
_HISTORY_TIMEOUT_FACTOR = 2
_USER_SETTINGS = ("SACCT_", "SACCTMGR_", "SCONTROL_", "SQUEUE_")
# Times go out as UTC and come back as epoch seconds, so a change of the clocks does no harm. Array ranges come whole.
_OUR_SETTINGS = {"TZ": "UTC0", "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "LC_ALL": "C"}


class SlurmError(UnavailableError):
    """One of Slurm's commands is missing or failed."""


class SlurmTimeoutError(SlurmError, SchedulerTimeoutError):
    """One of Slurm's commands did not answer in time."""


def run_command(command: Sequence[str], slurm_conf: Path | None = None, cluster: str | None = None) -> str:
    program = command[0]
    timeout_s = _timeout_s() * (_HISTORY_TIMEOUT_FACTOR if program == "sacct" else 1)
    pipe = subprocess.PIPE
    chosen = {"SLURM_CONF": slurm_conf, "SLURM_CLUSTERS": cluster}
    environment = _environment() | {name: str(value) for name, value in chosen.items() if value}
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=environment, process_group=0
        )
    except FileNotFoundError:
        raise SlurmError(f"cannot find Slurm's {program}; run this on a login node, with Slurm on the PATH") from None
    except OSError as error:
        raise SlurmError(f"cannot run {program}: {error.strerror}") from error
    with process:
        try:
            output, errors = process.communicate(timeout=timeout_s)
        except subprocess.TimeoutExpired:
            raise SlurmTimeoutError(
                f"{program} did not answer in {timeout_s:g} s (JOBCAST_SLURM_TIMEOUT sets how long to wait)"
            ) from None
        finally:
            if process.returncode is None:  # Sites wrap these commands in scripts, whose children must go too.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    complaints = errors.decode(errors="replace").strip()
    # sacct and sacctmgr can lose their database and still exit with 0. An empty reply would pass for no jobs.
    if process.returncode or (program.startswith("sacct") and re.search("error:.*(slurmdbd|DBD_|[Cc]onn)", complaints)):
        lines = (complaints or output[:500].decode(errors="replace")).strip().splitlines()
        cause = re.sub(rf"^{program}: (error: |fatal: )?", "", lines[-1]) if lines else f"status {process.returncode}"
        raise SlurmError(f"{program} failed: {cause.strip()}")
    return output.decode(errors="replace")


def _environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_USER_SETTINGS)}
    if re.search("^all$|,", kept.get("SLURM_CLUSTERS", "")):  # One other cluster can be asked, but not several.
        del kept["SLURM_CLUSTERS"]
    return kept | _OUR_SETTINGS


def _timeout_s() -> float:
    text = os.environ.get("JOBCAST_SLURM_TIMEOUT") or str(DEFAULT_TIMEOUT_S)
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return min(float(text), 86400)
    raise UsageError(f"JOBCAST_SLURM_TIMEOUT must be a number of seconds, not {text!r}")
