"""How much time stragglers cost a finished job, and a run that is made of such jobs."""

import heapq
from collections.abc import Iterable, Mapping

_EARLY_HANDOVER_S = 0.1
"""An engine may hand a slot on just before it notes the end of the task that held it."""


def end_with_other_durations(attempts: Iterable[tuple[float, float, float | None]], handover_s: float) -> float:
    """Take each attempt's start, end and new duration, in the order of the starts. None drops the attempt.

    An attempt that started within `handover_s` of another's end had waited for a slot, and now takes the first that
    is free. Any other keeps its start. So with the recorded durations this gives the recorded end.
    """
    recorded: list[float] = []
    free_at: list[float] = []
    last_end = -float("inf")
    for start, end, duration_s in attempts:
        while recorded and recorded[0] < start - handover_s:
            heapq.heappop(recorded)
            heapq.heappop(free_at)
        if handover_s and recorded and recorded[0] <= start + min(_EARLY_HANDOVER_S, handover_s):
            start -= heapq.heappop(recorded) - heapq.heappop(free_at)
        heapq.heappush(recorded, end)
        heapq.heappush(free_at, start + (duration_s or 0))
        if duration_s is not None:
            last_end = max(last_end, start + duration_s)
    return last_end


def lost_by_run_s(spans: Mapping[str, tuple[float, float, float]]) -> dict[str, float]:
    """Take each job's start, its end without stragglers, and its end, where all the jobs are steps of one run.

    The run loses the moments at which only overdue jobs run, and those jobs share each such moment.
    """
    changes = []
    for job, (start, due, end) in spans.items():
        changes += [(start, 1, job, False), (due, -1, job, False)]
        changes += [(due, 0, job, True), (end, 0, job, True)] if end > due else []
    lost_s, on_time, before = dict.fromkeys(spans, 0.0), 0, 0.0
    overdue: set[str] = set()
    for time, step, job, turns in sorted(changes):
        for each in () if on_time else overdue:
            lost_s[each] += (time - before) / len(overdue)
        on_time, before = on_time + step, time
        if turns:
            overdue ^= {job}
    return lost_s
