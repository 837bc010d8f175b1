"""What to do about a straggler, given its first cause."""

from jobcast.core.flags import Action, Cause, Recommendation

_RELAUNCH = Recommendation(Action.RELAUNCH, "relaunch it elsewhere, as a copy if it is safe to run twice")
_BY_CAUSE = {
    # Most engines tell a task's input only at its end, so a relaunch might repeat the same large piece of work.
    None: Recommendation(Action.INSPECT, "compare its input with its siblings' before you kill it"),
    Cause.MEMORY: Recommendation(Action.ADD_MEMORY, "give it more memory"),
    Cause.DATA_SKEW: Recommendation(Action.SPLIT_INPUT, "split its input; a copy would be just as slow"),
}


def advise(cause: Cause | None, machine: str | None) -> Recommendation:
    if cause is Cause.SLOW_MACHINE:
        return Recommendation(Action.EXCLUDE_MACHINE, f"exclude {machine}, and relaunch its tasks elsewhere")
    return _BY_CAUSE.get(cause, _RELAUNCH)
