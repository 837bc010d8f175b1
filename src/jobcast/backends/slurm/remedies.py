"""What to run about a straggler of a Slurm array, and the one case in which jobcast runs it when asked."""

import math
import os
import re
import shlex
from collections.abc import Collection

from jobcast.backends.slurm import fields
from jobcast.backends.slurm.commands import SlurmError
from jobcast.backends.slurm.feed import ArrayFeed
from jobcast.backends.slurm.hostlists import expand_hosts
from jobcast.core.flags import Action, Cause, Flag, JobStatus
from jobcast.core.task_feeds import Remedy

RESTART_S = 30.0
"""Allowed for Slurm to stop a task and start it elsewhere."""
MIN_GAIN_RATIO = 1.5
# For the sake of its old node, to which this one does not return, Slurm makes a requeued task wait two minutes, unless
# it has a start time that is still ahead once it has stopped.
_SOON = "StartTime=now+10"
_FIELDS = "Requeue:|,UserID:|,Partition:|,NumCPUs:|,tres-alloc:|"


class SlurmRemedies:
    can_act = True

    def __init__(self, feed: ArrayFeed) -> None:
        self._feed = feed
        self._asked_at = -math.inf
        self._replies: dict[tuple[str, ...], str] = {}
        self._places_taken = 0
        self._nodes_left: set[str] = set()

    def for_flag(self, flag: Flag, status: JobStatus) -> Remedy | None:
        attempt = self._feed.running.get(int(flag.task))
        # Slurm would requeue a task that has ended, too.
        is_running = attempt and attempt.end is None and attempt.start <= flag.time
        if not (attempt and is_running) or flag.action is Action.SPLIT_INPUT:
            return None
        if status.time != self._asked_at:
            self._asked_at, self._replies, self._places_taken = status.time, {}, 0
        try:
            return self._remedy(flag, status, attempt.nodes)
        except (SlurmError, ValueError):
            return None

    def _remedy(self, flag: Flag, status: JobStatus, nodes: str) -> Remedy:
        array, task = self._feed.array, f"{self._feed.array}_{flag.task}"
        listed = ("squeue", "--noheader", "--states=RUNNING", f"--jobs={array}")
        requeue, owner, partition, cpus, tres = self._ask(*listed, f"--Format={_FIELDS}").split("|")[:5]
        if flag.action is Action.ADD_MEMORY:
            given = fields.parse_tres(tres)
            memory = f"{2 * given.memory_mb / (given.nodes or 1):.0f}M" if given.memory_mb else "MORE"
            return Remedy(f"next time: sbatch --mem={memory} ...")
        if requeue != "1":
            return Remedy(f"next time: sbatch --requeue --exclude={shlex.quote(nodes)} ...")
        lists = [*self._ask(*listed, "--format=%x").replace("(null)", "").split(), nodes]
        excluded = dict.fromkeys(node for each in lists for node in expand_hosts(each))
        excluding = f"ExcNodeList={','.join(excluded)}"
        if self._feed.pending and flag.action is Action.EXCLUDE_MACHINE:
            # Otherwise the next task would take the place that this one leaves.
            steps = [["scontrol", "requeue", task], ["scontrol", "update", f"JobId={array}", excluding]]
            return Remedy(" && ".join(map(shlex.join, steps)))
        steps = [["scontrol", "requeue", task], ["scontrol", "update", f"JobId={task}", excluding, _SOON]]
        command = " && ".join(map(shlex.join, steps))
        is_own = owner == str(os.geteuid())
        # Only for one node's CPUs and memory does sinfo tell whether there is room.
        is_plain = not re.search("gres/|license/", tres) and fields.parse_tres(tres).nodes == 1
        may_help = is_own and is_plain and self._would_gain(flag, status)
        if may_help and self._has_room(partition, excluded, int(cpus), tres):
            return Remedy(command, lambda: self._requeue(task, nodes, steps), status.typical_s or 0)
        return Remedy(command)

    def _would_gain(self, flag: Flag, status: JobStatus) -> bool:
        # Once its other slow tasks have been moved, a node no longer stands out.
        on_slow_node = flag.action is Action.EXCLUDE_MACHINE or flag.machine in self._nodes_left
        if not (on_slow_node and flag.left_s and status.typical_s):
            return False
        # Neighbours in an array often share a node, and may be slow for a reason that they would take along.
        if any(finding.cause in (Cause.MEMORY, Cause.DATA_SKEW) for finding in flag.causes):
            return False
        return flag.left_s.median > MIN_GAIN_RATIO * status.typical_s + RESTART_S

    def _has_room(self, partition: str, excluded: Collection[str], cpus: int, tres: str) -> bool:
        """A requeued task goes to the back of the queue, so nothing may be waiting, and other nodes must have room."""
        waiting = self._ask("squeue", "--noheader", "--states=PENDING", f"--partition={partition}", "--format=%r")
        if set(waiting.split()) & {"Priority", "Resources", "None"}:
            return False
        columns = "--Format=NodeList:|,StateCompact:|,CPUsState:|,Memory:|,AllocMem:|"
        needed_mb, places = fields.parse_tres(tres).memory_mb or 1.0, 0
        for line in self._ask("sinfo", "--noheader", "--Node", f"--partition={partition}", columns).splitlines():
            node, state, counts, memory_mb, taken_mb = line.split("|")[:5]
            if node not in excluded and state in ("idle", "mix"):
                places += int(min(int(counts.split("/")[1]) / cpus, (int(memory_mb) - int(taken_mb)) / needed_mb))
        return places > self._places_taken

    def _requeue(self, task: str, node: str, steps: list[list[str]]) -> None:
        if self._feed.run(["squeue", "--noheader", "--states=RUNNING", f"--jobs={task}", "--format=%T"]).strip() == "":
            raise SlurmError("the task has just ended")
        self._places_taken += 1
        self._nodes_left.add(node)
        for step in steps:
            self._feed.run(step)

    def _ask(self, *command: str) -> str:
        """Once in a poll, however many tasks are flagged."""
        if command not in self._replies:
            self._replies[command] = self._feed.run(command)
        return self._replies[command]
