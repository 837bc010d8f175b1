"""Folding GLUE2 messages into the stored jobs, in whatever order, and however often, they come.

Each rule compares a message's own time with the times that are stored.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import polars as pl

from jobcast.core.durations import DAY_S
from jobcast.core.errors import JobcastError
from jobcast.core.jobs import JOB_SCHEMA, JobState
from jobcast.core.reading import ReadOptions
from jobcast.io.parsing.json_records import json_records, looks_like_json
from jobcast.io.parsing.source import Source
from jobcast.karnak.glue2.activities import Activities, Observation, activities_of, undated_event
from jobcast.karnak.glue2.attempts import Attempt, merge
from jobcast.karnak.glue2.limits import limits_of
from jobcast.service.archive.listings import HEARD, QUEUE_LIMITS, QUEUE_ORDER, QueueLimits, unpacked
from jobcast.store.store import Blob, Store, SystemTransaction
from jobcast.store.sync import ended_unseen

MAX_EARLY_EVENTS = 10_000

_EARLY_EVENTS = "early events"
_MAX_ID_LENGTH = 200

log = logging.getLogger(__name__)

Message = Activities | QueueLimits
SetAside = Callable[[list[bytes], str], None]
"""Keeps messages that are of no use now, given with the cause."""


def read_message(system: str, body: bytes, arrived_at: float) -> Message:
    """Raises `InputError` for a message that is of no use."""
    source = Source.of(body, "GLUE2 message", ReadOptions())
    records = [record for _, record in json_records(source)] if looks_like_json(source) else []
    if len(records) != 1:
        raise source.error("not one snapshot or event of computing activities")
    if records[0].get("ComputingShare") is not None:
        return limits_of(source, records[0], arrived_at)
    message = activities_of(source, 1, records[0])
    time, sound = min(message.time or arrived_at, arrived_at), []
    for one in message.observations:
        if _is_sound(one, arrived_at):
            sound.append(replace(one, seen_at=min(one.seen_at or time, arrived_at)))
        else:
            source.report.leave_out("it has an impossible id, time or limit", 1)
    for left_out in source.report.notes().left_out:
        if not sound:  # Which is not to say that the queue is empty.
            raise source.error(f"none of its jobs can be read: {left_out.reason}")
        log.warning("jobs were left out of a message", extra={"system": system, "cause": str(left_out)})
    return Activities(time, message.is_snapshot, sound)


def _is_sound(job: Observation, arrived_at: float) -> bool:
    latest = max(job.submit or 0, job.start or 0, job.end or 0)
    has_id = 0 < len(job.job) <= _MAX_ID_LENGTH and job.job.isprintable()
    return has_id and latest < arrived_at + DAY_S and (job.limit_s or 0) >= 0 and abs(job.position or 0) < 2**31


def archive_messages(
    store: Store, system: str, messages: Sequence[Message], set_aside: SetAside | None = None
) -> list[Message]:
    """All or nothing, but for messages that trip up the archiver and would stop all after them. It gives those back."""
    try:
        _archive_together(store, system, messages, set_aside)
    except JobcastError:
        raise
    except Exception:
        if len(messages) > 1:
            return [bad for message in messages for bad in archive_messages(store, system, [message], set_aside)]
        log.exception("a message cannot be stored", extra={"system": system})
        return list(messages)
    return []


def _archive_together(store: Store, system: str, messages: Sequence[Message], set_aside: SetAside | None) -> None:
    activities = [message for message in messages if isinstance(message, Activities)]
    events = [message for message in activities if not message.is_snapshot]
    with store.changing(system) as change:
        for limits in (message for message in messages if isinstance(message, QueueLimits)):
            _keep_if_newer(change, QUEUE_LIMITS, limits, limits.time)
        overdue = []
        if events:  # Together they cost hardly more than one.
            observations = [observation for event in events for observation in event.observations]
            together = Activities(min(event.time for event in events), False, observations)
            overdue += _archive_activities(change, system, together)
        for snapshot in (message for message in activities if message.is_snapshot):
            overdue += _archive_activities(change, system, snapshot)
        if overdue and set_aside:  # Before the commit, which forgets them.
            set_aside(list(map(undated_event, overdue)), "it has no time of submission, and its job is unknown")
        elif overdue:
            log.warning("events of unknown jobs were left out", extra={"system": system, "events": len(overdue)})
        if activities:
            _keep_if_newer(change, HEARD, None, max(message.time for message in activities))


def _keep_if_newer(change: SystemTransaction, name: str, value: object, time: float) -> None:
    if (kept := change.blob(name)) is None or kept.saved_at <= time:
        change.save_blob(name, Blob(msgspec.msgpack.encode(value), time))


def _archive_activities(change: SystemTransaction, system: str, message: Activities) -> list[Observation]:
    order = change.blob(QUEUE_ORDER)
    last_snapshot = order.saved_at if order else None
    observations = message.observations
    if message.is_snapshot:  # Sites may hide the time of submission, and then the first sight of a job stands for it.
        observations = _with_submissions(change, observations)
    overdue = _merge(change, system, observations)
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
    return overdue


def _with_submissions(change: SystemTransaction, observations: list[Observation]) -> list[Observation]:
    known = set(change.attempts_of([one.job for one in observations if one.submit is None])["job"])
    return [
        replace(one, submit=one.seen_at)
        if one.submit is None and one.job not in known and one.state == JobState.PENDING
        else one
        for one in observations
    ]


def _end_missing(
    change: SystemTransaction, jobs: pl.DataFrame, listed: list[str], time: float, seen_at: float | None
) -> None:
    # A job that was submitted or started as the snapshot was being taken may be missing from it.
    was_there = pl.max_horizontal("submit", "start") < time
    change.add_jobs(ended_unseen(jobs.filter(was_there, ~pl.col("job").is_in(listed)), time, seen_at))


def _merge(change: SystemTransaction, system: str, observations: list[Observation]) -> list[Observation]:
    """An event without a time of submission is put by until its job is known. Gives the oldest, if too many are."""
    early = unpacked(system, change.blob(_EARLY_EVENTS), list[Observation]) or []
    news: defaultdict[str, list[Observation]] = defaultdict(list)
    for one in (*observations, *early):
        news[one.job].append(one)
    ids = sorted({one.job for one in observations})
    stored = change.attempts_of(ids)
    attempts: defaultdict[str, list[Attempt]] = defaultdict(list)
    for attempt in stored.sort("submit").iter_rows(named=True):
        attempts[attempt["job"]].append(attempt)
    latest = [one for job in ids for one in merge(news.pop(job), attempts[job])]
    unplaced = list(dict.fromkeys([*(one for one in early if one.job in news), *latest]))
    if unplaced != early:
        change.save_blob(_EARLY_EVENTS, Blob(msgspec.msgpack.encode(unplaced[-MAX_EARLY_EVENTS:]), 0))
    merged = pl.DataFrame([one for of_job in attempts.values() for one in of_job], JOB_SCHEMA)
    change.add_jobs(merged.join(stored, on=list(JOB_SCHEMA), how="anti", nulls_equal=True), overwrite=True)
    return unplaced[:-MAX_EARLY_EVENTS]
