"""The words of `jobcast watch`, shared by the live view and the plain lines."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime

from jobcast.core.durations import format_duration
from jobcast.core.failures import Failure
from jobcast.core.flags import Flag, Interval, JobStatus
from jobcast.core.text import counted
from jobcast.stragglers.job import MIN_TO_COMPARE
from jobcast.stragglers.watching.session import WatchSession

_NAMES_SHOWN = 6
_JOBS_SUMMED_UP = 20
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
    if status.steps is not None:
        parts = [f"{counted(status.steps, 'step')} of {counted(status.expected or 0, 'rank')}"]
    states = ("running", "suspended", "failed", "flagged")
    parts += [f"{count:,} {state}" for state in states if (count := getattr(status, state))]
    return ", ".join(parts)


def is_over(status: JobStatus) -> bool:
    return not (status.running or status.suspended) and status.succeeded + status.failed >= (status.expected or 0)


def finish_forecast(status: JobStatus) -> str:
    """Nothing once the job is over, unless it was too small for the lack of flags to mean anything."""
    if status.too_small and not status.flagged and (status.expected or 0) < MIN_TO_COMPARE:
        return f"too small to compare (under {MIN_TO_COMPARE} tasks)"
    if is_over(status) or status.steps is not None:
        return ""
    if status.suspended:
        return "no finish forecast while tasks are suspended"
    if not (status.finish and status.left_s):
        return "no finish forecast until a task has succeeded"
    subject = "finish" if status.expected else "the tasks so far finish"
    return f"{subject} in {span(status.left_s)}, at {moment(status.finish.median)}"


def progress_line(status: JobStatus, title: str | None) -> str:
    name = f"{status.job} ({title})" if title else status.job
    return "; ".join(filter(None, [f"job {name}: {counts(status)}", finish_forecast(status)]))


def why(flag: Flag) -> str:
    return f"{flag.cause.label}: {flag.evidence}" if flag.cause else flag.evidence


def listed(names: Sequence[str], count: int = 0) -> str:
    shown = names[: _NAMES_SHOWN + (len(names) == _NAMES_SHOWN + 1)]
    rest = max(count, len(names)) - len(shown)
    return ", ".join(shown) + f" and {rest:,} more" * bool(rest)


def fate(kind: Failure | None, *, is_one: bool) -> str:
    words = kind.words if kind else "were cancelled"
    return words.replace("were", "was") if is_one else words


def summary(session: WatchSession) -> Iterator[str]:
    """Of many jobs, those with trouble come before the latest others."""
    jobs = session.jobs
    ranked = sorted(jobs, key=lambda job: (bool(session.outcomes[job].failed), bool(session.outcomes[job].flagged)))
    shown = set(ranked[-_JOBS_SUMMED_UP:])
    if len(jobs) > len(shown):
        yield f"{len(shown)} of the last {len(jobs):,} jobs:"
    for job in filter(shown.__contains__, jobs):
        status, outcome = session.status(job), session.outcomes[job]
        yield progress_line(status, session.title(job))
        for kind in dict.fromkeys(outcome.failed.values()):
            names = [session.name(job, task) for task, its in outcome.failed.items() if its is kind]
            yield f"  {fate(kind, is_one=len(names) == 1)}: {listed(names)}"
        if outcome.flagged:
            yield f"  flagged: {listed([session.name(job, task) for task in outcome.flagged], status.flagged)}"
    if session.resubmit:
        yield f"To submit again: {session.resubmit}"
    if session.explain:
        yield f"Where the time went: jobcast explain {shlex.quote(session.explain)}"
    elif session.has_failures or session.has_flags:
        yield "Watch with --record DIR, and jobcast explain DIR tells where the time went."
