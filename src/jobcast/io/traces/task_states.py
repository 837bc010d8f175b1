"""The words by which other programs tell the state of a task."""

from jobcast.core.tasks import TaskState

STATE_WORDS = {
    word: state
    for state, words in {
        TaskState.RUNNING: "running started active",
        TaskState.SUCCEEDED: "succeeded success successful completed complete finished done ok terminated",
        TaskState.FAILED: "failed fail failure error timeout lost",
        TaskState.KILLED: "killed cancelled canceled aborted evicted preempted interrupted",
        TaskState.UNKNOWN: "unknown",
    }.items()
    for word in words.split()
}
