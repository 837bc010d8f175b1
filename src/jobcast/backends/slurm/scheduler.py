"""Asking a running Slurm about itself, in as few calls as will do."""

import math
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime

from jobcast.backends.slurm import scontrol
from jobcast.backends.slurm.commands import Runner, SlurmError, SlurmTimeoutError, run_command
from jobcast.backends.slurm.sacct_text import parse_sacct
from jobcast.backends.slurm.sacctmgr import parse_policies, sacctmgr_commands
from jobcast.backends.slurm.squeue import SEPARATOR, parse_squeue, squeue_command, time_of
from jobcast.core.cluster import Cluster, Node, Partition, Policies, Settings
from jobcast.core.jobs import JobLog
from jobcast.core.reading import ReadOptions

# Priority and Reason are left out on purpose: accounting keeps only their last values.
_SACCT_FIELDS = "JobID,Submit,Eligible,Start,End,State,User,Account,Partition,QOS,Timelimit,ReqTRES,JobName,NodeList"
_ENDED_STATES = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO"


class Slurm:
    """Every method raises `SlurmError` if Slurm does not give what it needs."""

    def __init__(self, run: Runner = run_command, clock: Callable[[], float] = time.time) -> None:
        self._run = run
        self.clock = clock

    def settings(self) -> Settings:
        with _reading("scontrol show config"):
            return scontrol.parse_settings(self._run(["scontrol", "show", "config"]))

    def policy_replies(self, settings: Settings) -> dict[str, str]:
        """Three calls to the accounting database. They change seldom, so keep them for `read_policies`."""
        return {table: self._run(command) for table, command in sacctmgr_commands(settings.name).items()}

    def cluster(self, settings: Settings, policies: Policies) -> Cluster:
        """Four calls to the controller. Only the queue is essential; what else is refused becomes a note."""
        terminator = f"\x1e{secrets.token_hex(8)}"
        queue, notes = parse_squeue(self._run(squeue_command(terminator)), terminator)
        now = time_of(queue, self.clock())

        def show(subject: str, cost: str) -> str:
            try:
                return self._run(["scontrol", "--all", "--oneliner", "show", subject])
            except SlurmTimeoutError:
                raise
            except SlurmError as error:
                notes.append(f"The {subject}s cannot be seen ({error}), so {cost}.")
                return ""

        partitions_text = show("partition", "their limits are not checked")
        with _reading("scontrol show node"):
            nodes = scontrol.parse_nodes(show("node", "each is taken to be up, and the mean of its partition"))
        with _reading("scontrol show partition"):
            partitions = scontrol.parse_partitions(partitions_text, settings) or _bare_partitions(nodes)
            nodes += scontrol.guess_hidden_nodes(partitions_text, nodes)
        with _reading("scontrol show reservation"):
            reservations = scontrol.parse_reservations(show("reservation", "maintenance may delay a job unforeseen"))
        # Administrators and operators see all jobs even so.
        hides_jobs = "jobs" in settings.private and os.geteuid() != 0 and queue["user"].n_unique() <= 1
        return Cluster(now, settings, (*nodes,), partitions, queue, (*reservations,), policies, hides_jobs, (*notes,))

    def ended_jobs(self, settings: Settings, since: float, until: float) -> JobLog:
        """One call to the accounting database, for every attempt that ended between two times."""
        output = self._run(
            [
                *("sacct", "--allusers", "--allocations", "--duplicates", "--parsable2", "--noconvert"),
                *(f"--clusters={settings.name}", f"--delimiter={SEPARATOR}", f"--format={_SACCT_FIELDS}"),
                *(f"--state={_ENDED_STATES}", f"--starttime={_utc(since)}", f"--endtime={_utc(math.ceil(until))}"),
            ]
        )
        return parse_sacct(output, ReadOptions(delimiter=SEPARATOR))


def read_policies(replies: Mapping[str, str]) -> Policies:
    with _reading("sacctmgr"):
        return parse_policies(replies)


def _bare_partitions(nodes: list[Node]) -> dict[str, Partition]:
    return {name: Partition(name) for name in sorted({name for node in nodes for name in node.partitions})}


def _utc(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")


@contextmanager
def _reading(command: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise SlurmError(f"cannot read the output of {command}: {str(error)[:100]}") from error
