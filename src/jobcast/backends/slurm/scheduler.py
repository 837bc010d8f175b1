"""Asking a running Slurm about itself, in as few calls as will do.

The parsers need Polars, which a command that only asks a service must not wait for, so methods import them.
"""

import math
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jobcast.backends.slurm.commands import Runner, SlurmError, SlurmTimeoutError, run_command
from jobcast.core.errors import UsageError
from jobcast.core.requests import ParsedRequest
from jobcast.core.scheduler import SpanTooLongError

if TYPE_CHECKING:
    from jobcast.core.cluster import Cluster, Policies, Settings
    from jobcast.core.jobs import JobLog

# Priority and Reason are left out on purpose: accounting keeps only their last values.
_SACCT_FIELDS = (
    "JobID,Cluster,Submit,Eligible,Start,End,State,User,Account,Partition,QOS,Timelimit,ReqTRES,AllocTRES,JobName,"
    "NodeList"
)
_ENDED_STATES = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO"
_JOB_ID = re.compile(r"(\d{1,10})(?:_\d{1,10}|\+\d{1,4}|(_\[[-\d,:%.]*\]?))?", re.ASCII)


class Slurm:
    """The `Scheduler` that runs Slurm's commands."""

    name = "Slurm"

    def __init__(self, run: Runner = run_command) -> None:
        self._run = run

    def is_installed(self) -> bool:
        return shutil.which("squeue") is not None

    def settings(self) -> "Settings":
        from jobcast.backends.slurm.scontrol import parse_settings

        with _reading("scontrol show config"):
            return parse_settings(self._run(["scontrol", "show", "config"]))

    def policies(self, settings: "Settings") -> "Policies":
        """Three calls to the accounting database."""
        from jobcast.backends.slurm.sacctmgr import parse_policies, sacctmgr_commands

        with _reading("sacctmgr"):
            replies = {table: self._run(call) for table, call in sacctmgr_commands(settings.name).items()}
            return parse_policies(replies, settings)

    def snapshot(self, settings: "Settings", policies: "Policies") -> "Cluster":
        """Four calls to the controller. Only the queue is essential; what else is refused becomes a note."""
        from jobcast.backends.slurm import scontrol, squeue
        from jobcast.core.cluster import Cluster, Partition

        terminator = f"\x1e{secrets.token_hex(8)}"
        listing = self._run(squeue.squeue_command(terminator, settings.version))
        queue, notes = squeue.parse_squeue(listing, terminator, settings.version)
        now, unseen = squeue.time_of(queue), {}

        def show(subject: str, cost: str) -> str:
            try:
                return self._run(["scontrol", "--all", "--oneliner", "show", subject])
            except SlurmTimeoutError:
                raise
            except SlurmError as error:
                unseen[f"{subject}s"] = f"The {subject}s cannot be seen ({error}), so {cost}."
                return ""

        partitions_text = show("partition", "their limits are not checked")
        with _reading("scontrol show node"):
            nodes = scontrol.parse_nodes(show("node", "each is taken to be up, and the mean of its partition"))
        with _reading("scontrol show partition"):
            bare = {name: Partition(name) for name in sorted({name for node in nodes for name in node.partitions})}
            partitions = scontrol.parse_partitions(partitions_text, settings) or bare
            nodes += scontrol.guess_hidden_nodes(partitions_text, nodes)
        with _reading("scontrol show reservation"):
            reservations = scontrol.parse_reservations(show("reservation", "maintenance may delay a job unforeseen"))
        # Administrators and operators see all jobs even so.
        hides_jobs = "jobs" in settings.private and os.geteuid() != 0 and queue["user"].n_unique() <= 1
        notes += unseen.values()
        return Cluster(
            now, settings, (*nodes,), partitions, queue, (*reservations,), policies, hides_jobs, (*notes,), unseen
        )

    def history(self, settings: "Settings", since: float, until: float) -> "JobLog":
        try:
            return self._ended_jobs(settings, since, math.ceil(until))
        except SlurmError as error:
            if "range" in str(error).lower():  # slurmdbd's MaxQueryTimeRange.
                raise SpanTooLongError(str(error)) from error
            raise

    def pending_ids(self) -> list[str]:
        own = self._run(["squeue", "--all", "--noheader", f"--user={os.geteuid()}", "--states=PENDING", "--format=%i"])
        return sorted({re.split("[_+]", job)[0] for job in own.split()}, key=lambda job: (len(job), job))

    def parse_ids(self, texts: Sequence[str]) -> list[str]:
        """Ids may be joined by commas. A folded one, as squeue prints it, stands for its whole array."""
        ids = []
        for text in (part for given in texts for part in ([given] if "[" in given else given.split(","))):
            if not (parsed := _JOB_ID.fullmatch(text)):
                raise UsageError(f"{text!r} is not a job id; write it like 1234, or 1234_5 for one task of an array")
            ids.append(parsed[1] if parsed[2] else text)
        return list(dict.fromkeys(ids))

    def parse_request(self, script: Path | None, options: Mapping[str, str]) -> ParsedRequest:
        from jobcast.backends.slurm.sbatch import parse_request

        return parse_request(script, options, os.environ)

    def _ended_jobs(self, settings: "Settings", since: float, until: float) -> "JobLog":
        """One call to the accounting database."""
        from jobcast.backends.slurm.sacct_text import parse_sacct
        from jobcast.backends.slurm.squeue import SEPARATOR
        from jobcast.core.reading import ReadOptions

        output = self._run(
            [
                *("sacct", "--allusers", "--allocations", "--duplicates", "--parsable2", "--noconvert"),
                *(f"--clusters={settings.name}", f"--delimiter={SEPARATOR}", f"--format={_SACCT_FIELDS}"),
                *(f"--state={_ENDED_STATES}", f"--starttime={_utc(since)}", f"--endtime={_utc(until)}"),
            ]
        )
        return parse_sacct(output, ReadOptions(delimiter=SEPARATOR))


def _utc(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


@contextmanager
def _reading(command: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except ValueError as error:
        raise SlurmError(f"cannot read the output of {command}: {str(error)[:100]}") from error
