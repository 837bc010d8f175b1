"""The layout of a job's timeline. Its widths are percentages, so that its text keeps its size on any screen."""

import math
from dataclasses import dataclass

from jobcast.core.durations import round_ticks
from jobcast.core.tasks import TaskState
from jobcast.service.watched.playback import Attempt, Picture

MAX_BARS = 320
_HEIGHT_PX, _TALLEST_ROW_PX = 320, 14


@dataclass(frozen=True)
class Bar:
    attempt: Attempt
    kind: str
    left: float
    width: float
    flag_at: float | None


@dataclass(frozen=True)
class TaskTimeline:
    bars: list[Bar]
    row_px: float
    ticks: list[tuple[float, str]]  # Each one's place, and its time since the first start.


def timeline(picture: Picture) -> TaskTimeline | None:
    """Of very many tasks it shows an even sample, in which the flagged ones have up to half of the room."""
    if not picture.attempts:
        return None
    now, flag_times = picture.status.time, {flag.task: flag.time for flag in picture.flags}
    attempts = sorted(picture.attempts, key=lambda one: one.start)
    began = attempts[0].start
    span_s = max(max(now if one.end is None else one.end for one in attempts) - began, 0.01)

    def flag_time(one: Attempt) -> float | None:
        time = flag_times.get(one.task, -math.inf)
        return time if one.start <= time and (one.end is None or time <= one.end) else None

    def bar(one: Attempt) -> Bar:
        time, is_lost = flag_time(one), one.state in (TaskState.FAILED, TaskState.KILLED)
        kind = "flagged" if time is not None else "failed" if is_lost else one.state.value
        width = 100 * ((now if one.end is None else one.end) - one.start) / span_s
        return Bar(one, kind, place(one.start), max(width, 0.2), None if time is None else place(time))

    def place(time: float) -> float:
        return 100 * (time - began) / span_s

    if len(attempts) > MAX_BARS:
        flagged = _thinned([one for one in attempts if flag_time(one) is not None], MAX_BARS // 2)
        others = _thinned([one for one in attempts if flag_time(one) is None], MAX_BARS - len(flagged))
        attempts = sorted([*flagged, *others], key=lambda one: one.start)
    ticks = [(100 * at_s / span_s, label) for at_s, label in round_ticks(span_s).items()]
    return TaskTimeline([bar(one) for one in attempts], min(_HEIGHT_PX / len(attempts), _TALLEST_ROW_PX), ticks)


def _thinned(attempts: list[Attempt], most: int) -> list[Attempt]:
    return attempts if len(attempts) <= most else [attempts[place * len(attempts) // most] for place in range(most)]
