"""Folding GLUE2 messages into the stored jobs, in whatever order, and however often, they come.

A file is read whole and sorted (`activities`). A feed cannot be, so each rule here compares a message's own time
with the times that are stored.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import msgspec
import polars as pl

from jobcast.core.durations import DAY_S
from jobcast.core.errors import InputError, JobcastError
from jobcast.core.jobs import JOB_SCHEMA, JobState
from jobcast.karnak.glue2.activities import Observation, parse_glue2_message
from jobcast.karnak.glue2.limits import parse_glue2_limits, published_at
from jobcast.service.archive.listings import HEARD, QUEUE_LIMITS, QUEUE_ORDER, QueueLimits, unpacked
from jobcast.store.store import Blob, Change, Store
from jobcast.store.sync import ended_unseen

MAX_EARLY_EVENTS = 10_000

_EARLY_EVENTS = "early events"
_SLACK_S = 5  # An event's times come from a line in a log, and may be a little off.
_MAX_ID_LENGTH = 200
_LIVE = (JobState.PENDING, JobState.RUNNING)
_DETAILS = ("user", "account", "queue", "name", "cpus", "limit_s")
_Attempt = dict[str, Any]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Activities:
    time: float
    is_snapshot: bool
    observations: list[Observation]  # Each has its `seen_at`.


Message = Activities | QueueLimits


def read_message(system: str, body: bytes, arrived_at: float) -> Message:
    """Raises `InputError` for a message that is of no use."""
    if b'"ComputingShare"' in body and (limits := parse_glue2_limits(body, arrived_at)):
        return limits
    message = parse_glue2_message(body)
    for left_out in message.notes.left_out:
        log.warning("jobs were left out of a message", extra={"system": system, "cause": str(left_out)})
    stated = [one.seen_at for one in message.observations if one.seen_at] or [published_at(body) or arrived_at]
    time = min(*stated, arrived_at)
    observations = [replace(one, seen_at=min(one.seen_at or time, arrived_at)) for one in message.observations]
    sound = [one for one in observations if _is_sound(one, arrived_at)]
    if len(sound) < len(observations):
        cause = f"{len(observations) - len(sound):,} with an impossible id, time or limit"
        log.warning("jobs were left out of a message", extra={"system": system, "cause": cause})
    if not sound and (observations or message.notes.left_out):
        raise InputError("GLUE2 message", "none of its jobs can be read, which is not to say that the queue is empty")
    return Activities(time, message.is_snapshot, sound)


def _is_sound(job: Observation, arrived_at: float) -> bool:
    latest = max(job.submit or 0, job.start or 0, job.end or 0)
    has_id = 0 < len(job.job) <= _MAX_ID_LENGTH and job.job.isprintable()
    return has_id and latest < arrived_at + DAY_S and (job.limit_s or 0) >= 0 and abs(job.position or 0) < 2**31


def archive_messages(store: Store, system: str, messages: Sequence[Message]) -> None:
    """All or nothing, except that a message which trips up the archiver is dropped: it would stop all after it."""
    try:
        _archive_together(store, system, messages)
    except JobcastError:
        raise
    except Exception:
        if len(messages) == 1:
            log.exception("a bad message was dropped", extra={"system": system})
            return
        for message in messages:
            archive_messages(store, system, [message])


def _archive_together(store: Store, system: str, messages: Sequence[Message]) -> None:
    activities = [message for message in messages if isinstance(message, Activities)]
    events = [message for message in activities if not message.is_snapshot]
    with store.changing(system) as change:
        for limits in (message for message in messages if isinstance(message, QueueLimits)):
            _keep_if_newer(change, QUEUE_LIMITS, limits, limits.time)
        if events:  # Together they cost hardly more than one.
            observations = [observation for event in events for observation in event.observations]
            _archive_activities(change, system, Activities(min(event.time for event in events), False, observations))
        for snapshot in (message for message in activities if message.is_snapshot):
            _archive_activities(change, system, snapshot)
        if activities:
            _keep_if_newer(change, HEARD, None, max(message.time for message in activities))


def _keep_if_newer(change: Change, name: str, value: object, time: float) -> None:
    if (kept := change.blob(name)) is None or kept.saved_at <= time:
        change.save_blob(name, Blob(msgspec.msgpack.encode(value), time))


def _archive_activities(change: Change, system: str, message: Activities) -> None:
    order = change.blob(QUEUE_ORDER)
    last_snapshot = order.saved_at if order else None
    observations = message.observations
    if message.is_snapshot:  # Sites may hide the time of submission, and then the first sight of a job stands for it.
        observations = _with_submissions(change, observations)
    _merge(change, system, observations)
    if message.is_snapshot and message.time >= (last_snapshot or 0):
        listed = [one.job for one in sorted(observations, key=lambda one: one.position or 0)]
        change.save_blob(QUEUE_ORDER, Blob(msgspec.msgpack.encode(listed), message.time))
        _end_missing(change, change.open_jobs(), listed, message.time, last_snapshot)
    elif order and message.time < order.saved_at:  # Late news of jobs that the newest snapshot may no longer list.
        ids = {one.job for one in observations} - {
            one.job for one in observations if (one.seen_at or 0) >= order.saved_at
        }
        late = change.attempts_of(sorted(ids)).filter(pl.col("end").is_null())
        _end_missing(change, late, msgspec.msgpack.decode(order.data), order.saved_at, message.time)


def _with_submissions(change: Change, observations: list[Observation]) -> list[Observation]:
    known = set(change.attempts_of([one.job for one in observations if one.submit is None])["job"])
    return [
        replace(one, submit=one.seen_at)
        if one.submit is None and one.job not in known and one.state == JobState.PENDING
        else one
        for one in observations
    ]


def _end_missing(change: Change, jobs: pl.DataFrame, listed: list[str], time: float, seen_at: float | None) -> None:
    # A job that was submitted or started as the snapshot was being taken may be missing from it.
    was_there = pl.max_horizontal("submit", "start") < time
    change.add_jobs(ended_unseen(jobs.filter(was_there, ~pl.col("job").is_in(listed)), time, seen_at))


def _merge(change: Change, system: str, observations: list[Observation]) -> None:
    """An event without a time of submission is put by until its job is known."""
    early = unpacked(system, change.blob(_EARLY_EVENTS), list[Observation]) or []
    ids = {one.job for one in observations}
    stored = change.attempts_of(sorted(ids))
    attempts: defaultdict[str, list[_Attempt]] = defaultdict(list)
    for attempt in stored.sort("submit").iter_rows(named=True):
        attempts[attempt["job"]].append(attempt)
    unplaced = [one for one in early if one.job not in ids]
    for observation in sorted(
        (*observations, *(one for one in early if one.job in ids)), key=lambda one: one.submit is None
    ):
        if found := _attempt_for(observation, attempts[observation.job]):
            _apply(observation, _after_requeues(observation, found, attempts[observation.job]))
        else:
            unplaced.append(observation)
    if unplaced != early:
        unplaced = list(dict.fromkeys(unplaced))
        if (dropped := len(unplaced) - MAX_EARLY_EVENTS) > 0:
            log.warning("events of unknown jobs were dropped", extra={"system": system, "events": dropped})
        change.save_blob(_EARLY_EVENTS, Blob(msgspec.msgpack.encode(unplaced[-MAX_EARLY_EVENTS:]), 0))
    merged = pl.DataFrame([one for of_job in attempts.values() for one in _one_at_a_time(of_job)], JOB_SCHEMA)
    change.add_jobs(merged.join(stored, on=list(JOB_SCHEMA), how="anti", nulls_equal=True), overwrite=True)


def _attempt_for(observation: Observation, attempts: list[_Attempt]) -> _Attempt | None:
    if observation.submit is None:
        return next((one for one in reversed(attempts) if one["submit"] <= (observation.seen_at or 0) + _SLACK_S), None)
    for attempt in attempts:
        if abs(attempt["submit"] - observation.submit) <= _SLACK_S:
            return attempt
    attempt = dict.fromkeys(JOB_SCHEMA) | {
        "job": observation.job,
        "submit": observation.submit,
        "held": observation.held,
    }
    attempts.append(attempt)
    attempts.sort(key=lambda one: one["submit"])
    return attempt


def _after_requeues(observation: Observation, attempt: _Attempt, attempts: list[_Attempt]) -> _Attempt:
    """A requeued job may keep its time of submission. As in Slurm, its next attempt gets the time of the requeue."""
    seen_at = observation.seen_at or 0
    for later in attempts:
        if attempt["state"] == JobState.REQUEUED and attempt["end"] == later["submit"] <= seen_at:
            attempt = later
    if observation.state != JobState.PENDING or attempt["start"] is None or seen_at <= attempt["start"] + _SLACK_S:
        return attempt
    if attempt["state"] == JobState.REQUEUED or any(other["submit"] > attempt["submit"] for other in attempts):
        return attempt
    attempts.append(dict.fromkeys(JOB_SCHEMA) | {"job": observation.job, "submit": seen_at, "held": observation.held})
    attempt |= {"end": seen_at, "state": JobState.REQUEUED.value}
    return attempts[-1]


def _apply(observation: Observation, attempt: _Attempt) -> None:
    seen_at, is_live = observation.seen_at or 0, observation.state in _LIVE
    for name in _DETAILS:
        if (value := getattr(observation, name)) is not None and (attempt[name] is None or attempt["end"] is None):
            attempt[name] = value
    if seen_at < (attempt["eligible"] or 0):
        return  # It tells of the time before a release.
    is_guess = attempt["state"] == JobState.UNKNOWN
    if is_live and attempt["end"] is not None and seen_at > attempt["end"] + (0 if is_guess else _SLACK_S):
        attempt["end"] = None
    if observation.start is not None and (attempt["start"] is None or observation.start > attempt["start"] + _SLACK_S):
        attempt["start"] = max(observation.start, attempt["submit"])
    if attempt["held"] and not observation.held and (is_live or observation.start is not None):
        attempt |= {"held": False, "eligible": min(seen_at, attempt["start"] or seen_at)}
    elif observation.held and attempt["start"] is None and seen_at > (attempt["eligible"] or 0):
        attempt["held"] = True
    if observation.end is not None and (attempt["end"] is None or is_guess):
        attempt |= {"end": observation.end, "state": observation.state.value}
    if attempt["end"] is None:
        attempt["state"] = (JobState.PENDING if attempt["start"] is None else JobState.RUNNING).value
    else:
        attempt["end"] = max(attempt["end"], attempt["start"] or attempt["submit"])


def _one_at_a_time(attempts: list[_Attempt]) -> Iterable[_Attempt]:
    """An attempt is over once its id has been submitted again."""
    for attempt, following in pairwise(attempts):
        if attempt["end"] is None:
            attempt |= {"end": max(following["submit"], attempt["start"] or 0), "state": JobState.UNKNOWN.value}
    return attempts
