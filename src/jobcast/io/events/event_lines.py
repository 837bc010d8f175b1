"""Task events as JSON objects, the form in which any program can report its tasks."""

import math
from collections.abc import Mapping
from numbers import Real

from jobcast.core.durations import DAY_S
from jobcast.core.failures import Failure, failure_of
from jobcast.core.task_events import Event, JobSize, TaskEnd, TaskSample, TaskStart
from jobcast.core.tasks import TaskState
from jobcast.io.parsing.checks import clean_label
from jobcast.io.parsing.read_report import quoted
from jobcast.io.traces.task_states import STATE_WORDS

LONGEST_NAME = 1_000
MAX_METRICS = 256
_LARGEST = 1e15
# The plain types come first, since a check against an abstract one takes ten times as long.
_SCALARS, _OBJECTS = (str, float, int, Real), (dict, Mapping)
_LONGEST_LEAP_S = 366 * DAY_S


def events_of(record: object) -> list[Event]:
    """Raises ValueError with the cause. An end with metrics gives a sample too."""
    if not isinstance(record, _OBJECTS):
        raise ValueError("not a JSON object")
    kind = _text(record, "event").lower()
    if kind not in ("start", "sample", "end", "job"):
        raise ValueError(f"event must be start, sample, end or job, not {quoted(kind)}")
    job = _text(record, "job")
    if kind == "job":
        tasks = _number(record, "tasks")
        if tasks < 0 or tasks % 1:
            raise ValueError(f"tasks must be a count, not {tasks:g}")
        return [JobSize(job, int(tasks))]
    task, time, metrics = _text(record, "task"), _number(record, "time"), _metrics(record.get("metrics"))
    if kind == "start":
        return [TaskStart(job, task, time, _optional(record, "machine"), metrics, _optional(record, "item"))]
    if kind == "sample":
        return [TaskSample(job, task, time, metrics)]
    state = _state(record)
    message = clean_label(str(record.get("message") or "")[-LONGEST_NAME:].encode(errors="replace").decode()) or ""
    end = TaskEnd(job, task, time, state, _failure(record, state, message), message)
    return [TaskSample(job, task, time, metrics), end] if metrics else [end]


def check_leap(event: Event, clock: float) -> None:
    """One time in the wrong unit would put the clock past all later events. Raises ValueError."""
    if not isinstance(event, JobSize) and event.time - clock > _LONGEST_LEAP_S:
        raise ValueError("time is over a year past the events before it; it must be in seconds")


def line_of(event: Event) -> dict[str, object]:
    """The object that `events_of` reads as this event."""
    if isinstance(event, JobSize):
        return {"event": "job", "job": event.job, "tasks": event.tasks}
    line: dict[str, object] = {"job": event.job, "task": event.task, "time": event.time}
    if isinstance(event, TaskEnd):
        told = {"state": event.state, "kind": event.failure, "message": event.message}
        return {"event": "end", **line, **{name: str(value) for name, value in told.items() if value}}
    if isinstance(event, TaskStart):
        line |= {name: value for name, value in (("machine", event.machine), ("item", event.item)) if value}
    if metrics := {name: value for name, value in event.metrics.items() if value is not None and math.isfinite(value)}:
        line["metrics"] = metrics
    return {"event": "start" if isinstance(event, TaskStart) else "sample", **line}


def _text(record: Mapping[str, object], field: str) -> str:
    if (value := record.get(field)) is None:
        raise ValueError(f"{field} is missing")
    if isinstance(value, bool) or not isinstance(value, _SCALARS):
        raise ValueError(f"{field} must be text or a number")
    return _name(str(value), field)


def _optional(record: Mapping[str, object], field: str) -> str | None:
    return None if record.get(field) in (None, "") else _text(record, field)


def _failure(record: Mapping[str, object], state: TaskState, message: str) -> Failure | None:
    if state is TaskState.SUCCEEDED:
        return None
    if kind := _optional(record, "kind"):
        if kind not in list(Failure):
            raise ValueError(f"kind must be one of {', '.join(Failure)}, not {quoted(kind)}")
        return Failure(kind)
    failure = failure_of(message) if message else Failure.ERROR
    failure = failure_of(str(record["state"])) if failure is Failure.ERROR else failure
    return failure if state is TaskState.FAILED or failure is not Failure.ERROR else None


def _name(text: str, what: str) -> str:
    if len(text) > LONGEST_NAME:
        raise ValueError(f"{what} is longer than the limit of {LONGEST_NAME:,} characters")
    is_plain = text.isascii() and text.isprintable()
    if not (name := text.strip() if is_plain else clean_label(text.encode(errors="backslashreplace").decode())):
        raise ValueError(f"{what} is empty")
    return name


def _number(record: Mapping[str, object], field: str) -> float:
    if (value := record.get(field)) is None:
        raise ValueError(f"{field} is missing")
    number = _as_float(value)
    if number is None or isinstance(value, bool) or not abs(number) < _LARGEST:
        raise ValueError(f"{field} must be a finite number, not {quoted(value)}")
    return number


def _as_float(value: object) -> float | None:
    try:
        return float(value) if isinstance(value, _SCALARS) else None
    except (ValueError, OverflowError):
        return None


def _metrics(values: object) -> dict[str, float | None]:
    """A value that is no number becomes NaN, which the monitor counts and reports, so that the event is not lost."""
    if values is None:
        return {}
    if not isinstance(values, _OBJECTS):
        raise ValueError("metrics must be an object of names and numbers")
    if len(values) > MAX_METRICS:
        raise ValueError(f"there are more metrics than the limit of {MAX_METRICS}")
    return {
        _name(str(name), "the name of a metric"): math.nan if (number := _as_float(value)) is None else number
        for name, value in values.items()
        if value is not None
    }


def _state(record: Mapping[str, object]) -> TaskState:
    if record.get("state") in (None, ""):
        return TaskState.SUCCEEDED
    state = STATE_WORDS.get(_text(record, "state").lower())
    if state in (None, TaskState.RUNNING):
        raise ValueError(f"state must be succeeded, failed or killed, not {quoted(record['state'])}")
    return state
