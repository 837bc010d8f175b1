"""GLUE2 computing activities in JSON, as the Information Publishing Framework sends and saves them.

Where a state and a time disagree, the state is right: the publisher passes a scheduler's projections on as facts.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

import msgspec
import polars as pl

from jobcast.core.jobs import JOB_SCHEMA, JobState
from jobcast.core.reading import ReadingNotes, ReadOptions
from jobcast.io.parsing.job_states import parse_state
from jobcast.io.parsing.json_records import Record, json_records, looks_like_json, shaped
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.source import Source

_STATES = {
    **dict.fromkeys(("pending", "held"), JobState.PENDING),
    **dict.fromkeys(("starting", "running", "suspended"), JobState.RUNNING),
    **dict.fromkeys(("finishing", "finished"), JobState.COMPLETED),
    **dict.fromkeys(("terminating", "terminated"), JobState.CANCELLED),
    "failed": JobState.FAILED,
}
_SCHEMA = pl.Schema({LINE: pl.Int64(), **JOB_SCHEMA})
_LIVE = (JobState.PENDING, JobState.RUNNING)
_LARGE = 2**53


class _Extension(msgspec.Struct, rename="pascal"):
    local_account: str | None = None
    priority: float | None = None


class _Activity(msgspec.Struct, rename="pascal"):
    job: str | int = msgspec.field(name="LocalIDFromManager")
    state: list[str] | str = ""
    urn: str = msgspec.field(default="", name="ID")
    creation_time: datetime | None = None
    submission_time: datetime | None = None
    computing_manager_submission_time: datetime | None = None
    start_time: datetime | None = None
    end_time: datetime | None = None
    computing_manager_end_time: datetime | None = None
    queue: str | None = None
    name: str | None = None
    local_owner: str | None = None
    user_domain: str | None = None
    requested_slots: float | None = None
    requested_total_wall_time: float | None = None
    waiting_position: int | None = None
    extension: _Extension | None = None


@dataclass(frozen=True)
class Observation:
    """One job as one message shows it, without projections. Whatever shares a name with a job column means the same."""

    job: str
    system: str
    seen_at: float | None
    state: JobState
    held: bool
    submit: float | None
    start: float | None
    """Never set for a cancelled job, whose message may give the time of the cancellation as its start."""
    end: float | None
    user: str | None
    account: str | None
    queue: str | None
    name: str | None
    cpus: float | None
    limit_s: float | None
    position: int | None
    priority: float | None


@dataclass(frozen=True)
class Glue2Message:
    is_snapshot: bool
    """A snapshot lists the whole queue in its order, so a job that it lacks has ended. An event is about one job."""
    observations: list[Observation]
    notes: ReadingNotes


def parse_glue2_message(body: str | bytes, *, name: str = "GLUE2 message") -> Glue2Message:
    """Read one snapshot or event. Unreadable jobs in a snapshot are counted in the notes."""
    source = Source.of(body, name, ReadOptions())
    records = list(json_records(source)) if looks_like_json(source) else []
    if len(records) != 1 or (
        not (observations := _observations(source, *records[0])) and not _is_snapshot(records[0][1])
    ):
        causes = [rows.reason for rows in source.report.notes().left_out]
        raise source.error(": ".join(["not one snapshot or event of computing activities", *causes[:1]]))
    return Glue2Message(_is_snapshot(records[0][1]), observations, source.report.notes())


def is_glue2(source: Source) -> bool:
    marks = ('"ComputingActivity"', '"LocalIDFromManager"', '"PublisherInfo"')
    return looks_like_json(source) and any(mark in source.head for mark in marks)


def glue2_jobs(sources: Iterator[Source]) -> Iterator[pl.DataFrame]:
    """Join what all messages say about each job, in the order in which it was seen."""
    # Snapshots repeat most jobs unchanged, so only the first and last time of each distinct observation are kept.
    seen: dict[Observation, tuple[float, float, int]] = {}
    snapshots: set[tuple[str, float]] = set()
    for source in sources:
        for line, record in json_records(source):
            observations = _observations(source, line, record)
            times = [observation.seen_at for observation in observations if observation.seen_at is not None]
            if _is_snapshot(record) and (taken_at := min(times, default=_published_at(record))) is not None:
                snapshots.add((observations[0].system if observations else "", taken_at))
            for observation in observations:
                at = observation.seen_at or observation.end or observation.start or observation.submit or 0.0
                key = replace(observation, seen_at=None, position=None, priority=None)
                first, last, first_line = seen.get(key, (at, at, line))
                seen[key] = (min(first, at), max(last, at), first_line)
            source.report.accept(len(observations))
    history = [(at, observation, line) for observation, (*times, line) in seen.items() for at in sorted(set(times))]
    history.sort(key=lambda entry: (entry[0], entry[1].state not in _LIVE, entry[1].state != JobState.PENDING))
    attempts = _attempts(history)
    _end_missing_jobs(attempts, snapshots)
    yield pl.DataFrame([{name: attempt.get(name) for name in _SCHEMA} for attempt in attempts], _SCHEMA)


def _is_snapshot(record: Record) -> bool:
    return "ComputingActivity" in record or ("PublisherInfo" in record and "ComputingShare" not in record)


def _published_at(record: Record) -> float | None:
    try:
        return _epoch_s(msgspec.convert(record["PublisherInfo"][0]["CreationTime"], datetime))
    except (LookupError, TypeError, ValueError, msgspec.ValidationError):
        return None


def _observations(source: Source, line: int, record: Record) -> list[Observation]:
    listed = record.get("ComputingActivity") or [] if _is_snapshot(record) else [record]
    activities = (shaped(source, line, each, _Activity) for each in (listed if isinstance(listed, list) else [listed]))
    return [_observation(activity) for activity in activities if activity]


def _observation(activity: _Activity) -> Observation:
    names = [activity.state] if isinstance(activity.state, str) else activity.state
    general, own = ([name.rpartition(":")[2].lower()[:50] for name in names] + ["", ""])[:2]
    state = _STATES.get(general, JobState.UNKNOWN)
    detail = parse_state(own) if own.isascii() else JobState.UNKNOWN
    if state == JobState.UNKNOWN or (state not in _LIVE and detail not in (*_LIVE, JobState.UNKNOWN)):
        state = detail
    seen_at, start = _epoch_s(activity.creation_time), _epoch_s(activity.start_time)
    may_have_run = state not in (JobState.PENDING, JobState.CANCELLED, JobState.UNKNOWN)
    is_over = state not in (*_LIVE, JobState.UNKNOWN)
    job, slots, total_s = str(activity.job), activity.requested_slots, activity.requested_total_wall_time
    extension = activity.extension or _Extension()
    return Observation(
        job=job,
        system=activity.urn.partition(f":{job}.")[2],
        seen_at=seen_at,
        state=state,
        held=general == "held",
        submit=_epoch_s(activity.submission_time or activity.computing_manager_submission_time),
        start=start if may_have_run and start is not None and start <= (seen_at or start) else None,
        end=_epoch_s(activity.end_time or activity.computing_manager_end_time) or seen_at if is_over else None,
        user=activity.local_owner,
        account=activity.user_domain or extension.local_account,
        queue=activity.queue,
        name=activity.name,
        cpus=slots if slots and 0 < slots < _LARGE else None,
        limit_s=total_s / slots if slots and total_s and 0 < slots < _LARGE else None,
        position=activity.waiting_position,
        priority=extension.priority,
    )


def _epoch_s(time: datetime | None) -> float | None:
    return None if time is None or time.year <= 1970 else time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _attempts(history: list[tuple[float, Observation, int]]) -> list[dict[str, Any]]:
    attempts: list[dict[str, Any]] = []
    latest: dict[tuple[str, str], dict[str, Any]] = {}
    for at, observation, line in history:
        known = {name: value for name, value in asdict(observation).items() if value is not None}
        attempt = latest.get((observation.system, observation.job))
        if attempt is None or _is_another_attempt(attempt, observation):
            earlier, attempt = attempt, {LINE: line, "held": True}
            if earlier and earlier["state"] in _LIVE:
                earlier["state"] = JobState.REQUEUED if "start" in earlier else JobState.UNKNOWN
                earlier["end"] = max(min(at, observation.start or at), earlier.get("start", 0))
            if earlier and observation.submit in (None, earlier.get("submit")):
                attempt |= {"submit": earlier.get("submit"), "eligible": earlier.get("end")}
            attempts.append(attempt)
            latest[observation.system, observation.job] = attempt
        elif attempt["held"] and not observation.held and observation.state in _LIVE:
            attempt["eligible"] = at  # Its release lies between two observations, and is known at the second.
        if observation.state == JobState.UNKNOWN or ("end" in attempt and observation.state in _LIVE):
            known["state"] = attempt.get("state", observation.state)
        known["held"] = attempt["held"] and (
            observation.held or (observation.state not in _LIVE and "state" in attempt)
        )
        attempt |= known | {"seen_at": at, **({"end": attempt["end"]} if "end" in attempt else {})}
    return attempts


def _is_another_attempt(attempt: dict[str, Any], observation: Observation) -> bool:
    """Whether the job has been requeued, or its id reused."""
    # An event's times come from a log line, and may be a second or two off.
    moved = any(
        abs(time - (attempt.get(name) or time)) > 5
        for name, time in (("submit", observation.submit), ("start", observation.start))
        if time is not None
    )
    return moved or (observation.state == JobState.PENDING and "start" in attempt)


def _end_missing_jobs(attempts: list[dict[str, Any]], snapshots: set[tuple[str, float]]) -> None:
    systems = {attempt["system"] for attempt in attempts}
    times = {system: sorted(at for of, at in snapshots if of in (system, "")) for system in systems}
    for attempt in attempts:
        later = times[attempt["system"]]
        if attempt["state"] in _LIVE and (index := bisect_right(later, attempt["seen_at"])) < len(later):
            attempt |= {"state": JobState.UNKNOWN, "end": later[index]}
        attempt["state"] = attempt["state"].value
