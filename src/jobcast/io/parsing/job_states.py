"""Jobs' states and steps in the words that Slurm made common: tables and GLUE2 documents of any origin use them too."""

import re

from jobcast.core.jobs import JobState
from jobcast.io.parsing.value_parsers import plain

STEP_ID = r"^\d+(?:_\d+|\+\d+)?\.(?:batch|extern|interactive|TBD|\d+(?:\+\d+)?|\w*\+)$"

_STATES = {
    word: state
    for state, words in {
        JobState.PENDING: "pending pd requeue_hold rh requeue_fed rf resv_del_hold rd special_exit se expediting",
        JobState.RUNNING: "running r suspended s configuring cf completing cg signaling si stopped st stage_out so",
        JobState.COMPLETED: "completed cd",
        JobState.FAILED: "failed f node_fail nf boot_fail bf out_of_memory oom launch_failed",
        JobState.TIMEOUT: "timeout to",
        JobState.CANCELLED: "cancelled ca revoked rv preempted pr",
        JobState.DEADLINE: "deadline dl",
        JobState.REQUEUED: "requeued rq resizing rs",
    }.items()
    for word in words.split()
}


def parse_state(text: str) -> JobState:
    """Read `COMPLETED`, `CANCELLED by 1000`, `CD`, or a name that a narrow column has cut, such as `OUT_OF_ME+`."""
    word = re.split(r"[\s,.]", plain(text))[0]
    if word.endswith("+"):
        word = next((name for name in _STATES if name.startswith(word[:-1])), word)
    return _STATES.get(word, JobState.UNKNOWN)
