"""Running Slurm's commands: with a timeout, and untouched by a user's own settings for them."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from jobcast.backends.commands import CommandError, CommandTimeoutError, run_program

SlurmError = CommandError
SlurmTimeoutError = CommandTimeoutError

Runner = Callable[[Sequence[str]], str]
"""Gives a command's output, or raises `SlurmError`."""

_USER_SETTINGS = ("SACCT_", "SACCTMGR_", "SCONTROL_", "SQUEUE_")
# Times go out as UTC and come back as epoch seconds, so a change of the clocks does no harm. Array ranges come whole.
_OUR_SETTINGS = {"TZ": "UTC0", "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "LC_ALL": "C"}


def run_command(command: Sequence[str], slurm_conf: Path | None = None, cluster: str | None = None) -> str:
    program = command[0]
    chosen = {"SLURM_CONF": slurm_conf, "SLURM_CLUSTERS": cluster}
    environment = _environment() | {name: str(value) for name, value in chosen.items() if value}
    status, output, complaints = run_program("Slurm", command, environment, reads_history=program == "sacct")
    # sacct and sacctmgr can lose their database and still exit with 0. An empty reply would pass for no jobs.
    if status or (program.startswith("sacct") and re.search("error:.*(slurmdbd|DBD_|[Cc]onn)", complaints)):
        lines = (complaints or output[:500].decode(errors="replace")).strip().splitlines()
        cause = re.sub(rf"^{program}: (error: |fatal: )?", "", lines[-1]) if lines else f"status {status}"
        raise SlurmError(f"{program} failed{f' for cluster {cluster}' if cluster else ''}: {cause.strip()}")
    return output.decode(errors="replace")


def _environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_USER_SETTINGS)}
    if re.search("^all$|,", kept.get("SLURM_CLUSTERS", "")):  # One other cluster can be asked, but not several.
        del kept["SLURM_CLUSTERS"]
    return kept | _OUR_SETTINGS
