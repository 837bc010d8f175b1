"""What to run about a straggler of a Slurm array, and the one case in which jobcast runs it when asked."""

import math
import os
import re
import shlex
from collections.abc import Collection
from contextlib import suppress

from jobcast.backends.arrays import ArrayFeed
from jobcast.backends.slurm import fields
from jobcast.backends.slurm.arrays import SlurmArray
from jobcast.backends.slurm.commands import SlurmError
from jobcast.backends.slurm.hostlists import expand_hosts
from jobcast.core.alerts import Alert, Topic
from jobcast.core.failures import Failure
from jobcast.core.flags import Action, Flag, JobStatus
from jobcast.core.task_feeds import Remedy, relaunch_gains

RESTART_S = 30.0
"""Allowed for Slurm to stop a task and start it elsewhere."""
# For the sake of its old node, to which this one does not return, Slurm makes a requeued task wait two minutes, unless
# it has a start time that is still ahead once it has stopped.
_SOON = "StartTime=now+10"
_FIELDS = "Requeue:|,UserID:|,Partition:|,NumCPUs:|,tres-alloc:|"


class SlurmRemedies:
    can_act = True

    def __init__(self, array: SlurmArray, feed: ArrayFeed) -> None:
        self._array, self._feed = array, feed
        self._asked_at = -math.inf
        self._replies: dict[tuple[str, ...], str] = {}
        self._places_taken = 0
        self._nodes_left: set[str] = set()

    def for_flag(self, flag: Flag, status: JobStatus) -> Remedy | None:
        attempt = self._feed.running.get(int(flag.task))
        is_running = attempt and attempt.end is None and attempt.start <= flag.time
        if not (attempt and is_running) or flag.action is Action.SPLIT_INPUT:
            return None
        # Once its other slow tasks have been moved, a node no longer stands out.
        if flag.action in (Action.RELAUNCH, Action.INSPECT) and flag.machine not in self._nodes_left:
            return None
        if status.time != self._asked_at:
            self._asked_at, self._replies, self._places_taken = status.time, {}, 0
        try:
            return self._remedy(flag, status, attempt.nodes, status.time - attempt.start)
        except (SlurmError, ValueError):
            return None

    def for_alert(self, alert: Alert) -> str | None:
        """A user may lower a time limit but not raise it, while the memory of waiting tasks can be changed."""
        update = f"scontrol update JobId={self._array.id}"
        if alert.event is Topic.MACHINE and alert.machine:
            if not self._feed.pending:
                return f"next time: sbatch --exclude={shlex.quote(alert.machine)} ..."
            self._replies = {}
            with suppress(SlurmError, ValueError):
                return f"{update} {shlex.quote('ExcNodeList=' + ','.join(self._excluded(alert.machine)))}"
        if not alert.needed:
            return None
        if alert.kind is Failure.MEMORY:
            mb = math.ceil(alert.needed / 2**20)
            return f"{update} MinMemoryNode={mb}" if self._feed.pending else f"next time: sbatch --mem={mb}M ..."
        minutes = math.ceil(alert.needed / 60)
        again = f"sbatch --time={minutes} ..."
        if not (self._feed.pending or self._feed.running):
            return f"next time: {again}"
        return f"{update} TimeLimit={minutes}  # as an operator; or else submit again: {again}"

    def _excluded(self, nodes: str) -> dict[str, None]:
        """With those that the array excludes already."""
        listed = self._ask("squeue", "--noheader", f"--jobs={self._array.id}", "--format=%x").replace("(null)", "")
        return dict.fromkeys(node for each in (*listed.split(), nodes) for node in expand_hosts(each))

    def _remedy(self, flag: Flag, status: JobStatus, nodes: str, ran_s: float) -> Remedy:
        array, task = self._array.id, f"{self._array.id}_{flag.task}"
        listed = ("squeue", "--noheader", "--states=RUNNING", f"--jobs={array}")
        requeue, owner, partition, cpus, tres = self._ask(*listed, f"--Format={_FIELDS}").split("|")[:5]
        if flag.action is Action.ADD_MEMORY:
            given = fields.parse_tres(tres)
            memory = f"{2 * given.memory_mb / (given.nodes or 1):.0f}M" if given.memory_mb else "MORE"
            return Remedy(f"next time: sbatch --mem={memory} ...")
        if requeue != "1":
            return Remedy(f"next time: sbatch --requeue --exclude={shlex.quote(nodes)} ...")
        excluded = self._excluded(nodes)
        excluding = f"ExcNodeList={','.join(excluded)}"
        if self._feed.pending:
            # A requeued task would wait behind its siblings, and the next of them would take its place.
            return Remedy(shlex.join(["scontrol", "update", f"JobId={array}", excluding]))
        # Only for one node's CPUs and memory does sinfo tell whether there is room.
        is_plain = not re.search("gres/|license/", tres) and fields.parse_tres(tres).nodes == 1
        would_gain = is_plain and relaunch_gains(flag, status, RESTART_S)
        if not (would_gain and self._has_room(partition, excluded, int(cpus), tres)):
            return Remedy(f"next time: sbatch --exclude={shlex.quote(nodes)} ...")
        # Slurm would also requeue a task that has ended, or that has been moved already.
        check = ["squeue", "--noheader", "--states=RUNNING", f"--jobs={task}", f"--nodelist={nodes}", "--format=%T"]
        kill, steer = ["scontrol", "requeue", task], ["scontrol", "update", f"JobId={task}", excluding, _SOON]

        def act() -> str | None:
            if not self._array.run(check).strip():
                raise SlurmError("the task has just ended")
            self._array.run(kill)
            self._places_taken += 1
            self._nodes_left.add(nodes)
            try:
                self._array.run(steer)
            except SlurmError as error:
                return f"the task was requeued, but may return to {nodes}: {error}"
            return None

        command = f"{shlex.join(check)} | grep -q RUNNING && {shlex.join(kill)} && {shlex.join(steer)}"
        return Remedy(command, act if owner == str(os.geteuid()) else None, extra_work_s=ran_s)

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

    def _ask(self, *command: str) -> str:
        """Once in a poll, however many tasks are flagged."""
        if command not in self._replies:
            self._replies[command] = self._array.run(command)
        return self._replies[command]
