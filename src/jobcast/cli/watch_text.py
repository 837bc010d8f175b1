"""The words of `jobcast watch`, shared by the live view and the plain lines."""

from datetime import datetime

from jobcast.core.durations import format_duration
from jobcast.core.flags import Flag, Interval, JobStatus
from jobcast.stragglers.job import MIN_TO_COMPARE

_EPOCH_TIMES = (1e9, 1e10)


def moment(time: float) -> str:
    """The time of day, or the seconds on a clock that does not count from 1970."""
    is_epoch = _EPOCH_TIMES[0] < time < _EPOCH_TIMES[1]
    return f"{datetime.fromtimestamp(time).astimezone():%H:%M:%S}" if is_epoch else f"{time:,.1f} s"


def span(interval: Interval) -> str:
    low, median, high = (format_duration(max(seconds, 0)) for seconds in interval)
    return f"{median} ({low} to {high})"


def counts(status: JobStatus) -> str:
    parts = [f"{status.succeeded:,}{f' of {status.expected:,}' if status.expected else ''} done"]
    parts += [f"{count:,} {state}" for state in ("running", "failed", "flagged") if (count := getattr(status, state))]
    return ", ".join(parts)


def is_over(status: JobStatus) -> bool:
    return not status.running and status.succeeded + status.failed >= (status.expected or 0)


def finish_forecast(status: JobStatus) -> str:
    """Nothing once the job is over, unless it was too small for the lack of flags to mean anything."""
    if status.too_small and not status.flagged and (status.expected or 0) < MIN_TO_COMPARE:
        return f"too small to compare (under {MIN_TO_COMPARE} tasks)"
    if is_over(status):
        return ""
    if status.finish is None:
        return "no finish forecast until a task has succeeded"
    left = Interval(*(time - status.time for time in status.finish))
    subject = "finish" if status.expected else "the tasks so far finish"
    return f"{subject} in {span(left)}, at {moment(status.finish.median)}"


def progress_line(status: JobStatus, title: str | None) -> str:
    name = f"{status.job} ({title})" if title else status.job
    return "; ".join(filter(None, [f"job {name}: {counts(status)}", finish_forecast(status)]))


def why(flag: Flag) -> str:
    return f"{flag.cause.label}: {flag.evidence}" if flag.cause else flag.evidence


def flag_heading(flag: Flag) -> str:
    place = f" on {flag.machine}" if flag.machine else ""
    if flag.left_s and not flag.left_s.high:
        state = f"took {format_duration(flag.age_s)}"
    else:
        state = f"has run {format_duration(flag.age_s)}" + (f", {span(flag.left_s)} left" if flag.left_s else "")
    return f"job {flag.job}: task {flag.task}{place} is flagged: {state}"
