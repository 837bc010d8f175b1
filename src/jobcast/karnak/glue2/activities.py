"""GLUE2 computing activities in JSON, as the Information Publishing Framework sends and saves them.

Where a state and a time disagree, the state is right: the publisher passes a scheduler's projections on as facts.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from jobcast.core.jobs import JobState
from jobcast.io.parsing.job_states import parse_state
from jobcast.io.parsing.json_records import Record, shaped
from jobcast.io.parsing.source import Source

LIVE = (JobState.PENDING, JobState.RUNNING)

_STATES = {
    **dict.fromkeys(("pending", "held"), JobState.PENDING),
    **dict.fromkeys(("starting", "running", "suspended"), JobState.RUNNING),
    **dict.fromkeys(("finishing", "finished"), JobState.COMPLETED),
    **dict.fromkeys(("terminating", "terminated"), JobState.CANCELLED),
    "failed": JobState.FAILED,
}
_LARGE = 2**53


class _Extension(msgspec.Struct, rename="pascal"):
    local_account: str | None = None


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


@dataclass(frozen=True)
class Activities:
    time: float
    """0 if the message does not tell."""
    is_snapshot: bool
    """A snapshot lists the whole queue in its order, so a job that it lacks has ended. An event is about one job."""
    observations: list[Observation]


def activities_of(source: Source, line: int, record: Record) -> Activities:
    """Unreadable jobs go into the source's report."""
    is_snapshot = "ComputingActivity" in record or ("PublisherInfo" in record and "ComputingShare" not in record)
    listed = record.get("ComputingActivity") or [] if is_snapshot else [record]
    activities = (shaped(source, line, each, _Activity) for each in (listed if isinstance(listed, list) else [listed]))
    observations = [_observation(activity) for activity in activities if activity]
    time = min((one.seen_at for one in observations if one.seen_at), default=_published_at(record))
    return Activities(time or 0, is_snapshot, observations)


def _published_at(record: Record) -> float | None:
    """The only time that a snapshot of an empty queue has."""
    try:
        return epoch_s(msgspec.convert(record["PublisherInfo"][0]["CreationTime"], datetime))
    except (LookupError, TypeError, ValueError, msgspec.ValidationError):
        return None


def _observation(activity: _Activity) -> Observation:
    names = [activity.state] if isinstance(activity.state, str) else activity.state
    general, own = ([name.rpartition(":")[2].lower()[:50] for name in names] + ["", ""])[:2]
    state = _STATES.get(general, JobState.UNKNOWN)
    detail = parse_state(own) if own.isascii() else JobState.UNKNOWN
    if state == JobState.UNKNOWN or (state not in LIVE and detail not in (*LIVE, JobState.UNKNOWN)):
        state = detail
    seen_at, start = epoch_s(activity.creation_time), epoch_s(activity.start_time)
    may_have_run = state not in (JobState.PENDING, JobState.CANCELLED, JobState.UNKNOWN)
    is_over = state not in (*LIVE, JobState.UNKNOWN)
    job, slots, total_s = str(activity.job), activity.requested_slots, activity.requested_total_wall_time
    extension = activity.extension or _Extension()
    return Observation(
        job=job,
        system=activity.urn.partition(f":{job}.")[2],
        seen_at=seen_at,
        state=state,
        held=general == "held",
        submit=epoch_s(activity.submission_time or activity.computing_manager_submission_time),
        start=start if may_have_run and start is not None and start <= (seen_at or start) else None,
        end=epoch_s(activity.end_time or activity.computing_manager_end_time) or seen_at if is_over else None,
        user=activity.local_owner,
        account=activity.user_domain or extension.local_account,
        queue=activity.queue,
        name=activity.name,
        cpus=slots if slots and 0 < slots < _LARGE else None,
        limit_s=total_s / slots if slots and total_s and 0 < slots < _LARGE else None,
        position=activity.waiting_position,
    )


def undated_event(seen: Observation) -> bytes:
    """An event without a time of submission, from which `activities_of` reads the same again."""
    general = "held" if seen.held else next((name for name, state in _STATES.items() if state == seen.state), "")
    seen_at, start, end = (
        datetime.fromtimestamp(at, UTC) if at else None for at in (seen.seen_at, seen.start, seen.end)
    )
    activity = _Activity(
        job=seen.job,
        state=[general, seen.state.value],
        urn=f"urn:glue2:ComputingActivity:{seen.job}.{seen.system}",
        creation_time=seen_at,
        start_time=start,
        end_time=end,
        queue=seen.queue,
        name=seen.name,
        local_owner=seen.user,
        user_domain=seen.account,
        requested_slots=seen.cpus,
        requested_total_wall_time=seen.limit_s and seen.cpus and seen.limit_s * seen.cpus,
        waiting_position=seen.position,
    )
    return msgspec.json.encode(activity)


def epoch_s(time: datetime | None) -> float | None:
    return None if time is None or time.year <= 1970 else time.replace(tzinfo=time.tzinfo or UTC).timestamp()
