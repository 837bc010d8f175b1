"""The kinds of failure of a task, and telling them from what an engine says."""

import re
from enum import StrEnum


class Failure(StrEnum):
    MEMORY = "memory"
    TIME_LIMIT = "time_limit"
    LOST_NODE = "lost_node"
    PREEMPTED = "preempted"
    KILLED = "killed"  # By SIGKILL, which a lack of memory, a cancel, a preemption and a time limit all send.
    ERROR = "error"

    @property
    def words(self) -> str:
        """What follows "3 attempts"."""
        return _WORDS[self]


_WORDS = {
    Failure.MEMORY: "ran out of memory",
    Failure.TIME_LIMIT: "hit the time limit",
    Failure.LOST_NODE: "lost a node or its output",
    Failure.PREEMPTED: "were preempted or requeued",
    Failure.KILLED: "were killed",
    Failure.ERROR: "ended in an error",
}
# The first match decides: an executor that was lost for lack of memory is a matter of memory.
_SIGNS = {
    Failure.MEMORY: r"out.?of.?me|(?<!possible container )(?-i:OOM)|MemoryError|memory limit|exit (code|status):? 52\b",
    Failure.TIME_LIMIT: r"^(timeout|to)$|time.?limit|walltime|exit code (140|152)\b",
    Failure.PREEMPTED: r"preempt|^requeued|evicted|decommission",
    Failure.KILLED: r"exit (code|status):? 137\b|SIGKILL|signal 9\b",
    Failure.LOST_NODE: r"node_fail|boot_fail|ExecutorLost|FetchFailed|KilledWorker",
}
AT_LIMIT = {Failure.MEMORY: 0.9, Failure.TIME_LIMIT: 0.98}
"""A task that was killed hit its limit if it had used this share of it."""
WHY_KILLED = "see the scheduler's or kernel's log for why: memory is usual, but a cancel or preemption looks the same"


def failure_of(message: str) -> Failure:
    """`message` is a scheduler's state, an exception, or words like `exit code 137`."""
    return next((kind for kind, sign in _SIGNS.items() if re.search(sign, message, re.IGNORECASE)), Failure.ERROR)
