"""Saved GLUE2 messages as a job log."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import polars as pl

from jobcast.core.jobs import JOB_SCHEMA, JobState
from jobcast.io.parsing.json_records import json_records, looks_like_json
from jobcast.io.parsing.read_report import LINE
from jobcast.io.parsing.source import Source
from jobcast.karnak.glue2.activities import LIVE, Observation, activities_of
from jobcast.karnak.glue2.attempts import Attempt, merge


def is_glue2(source: Source) -> bool:
    marks = ('"ComputingActivity"', '"LocalIDFromManager"', '"PublisherInfo"')
    return looks_like_json(source) and any(mark in source.head for mark in marks)


def glue2_jobs(sources: Iterator[Source]) -> Iterator[pl.DataFrame]:
    # Snapshots repeat most jobs unchanged, so only the first and last time of each distinct observation are kept.
    seen: defaultdict[tuple[str, str], dict[Observation, tuple[float, float]]] = defaultdict(dict)
    lines: dict[tuple[str, str], int] = {}
    snapshots: set[tuple[str, float]] = set()
    for source in sources:
        for line, record in json_records(source):
            message = activities_of(source, line, record)
            if message.is_snapshot and message.time:
                snapshots.add((message.observations[0].system if message.observations else "", message.time))
            for one in message.observations:
                at = one.seen_at or one.end or one.start or one.submit or 0.0
                job, state = (one.system, one.job), replace(one, seen_at=None, position=None)
                first, last = seen[job].get(state, (at, at))
                seen[job][state] = min(first, at), max(last, at)
                lines.setdefault(job, line)
            source.report.accept(len(message.observations))
    times = {system: sorted(at for of, at in snapshots if of in (system, "")) for system in {key[0] for key in seen}}
    rows = [row | {LINE: lines[job]} for job, states in seen.items() for row in _attempts(states, times[job[0]])]
    yield pl.DataFrame(rows, pl.Schema({LINE: pl.Int64(), **JOB_SCHEMA}))


def _attempts(states: dict[Observation, tuple[float, float]], snapshot_times: list[float]) -> list[Attempt]:
    history = [replace(state, seen_at=at) for state, times in states.items() for at in set(times)]
    history.sort(key=lambda one: (one.seen_at, one.state not in LIVE, one.state != JobState.PENDING))
    merge(history, attempts := list[Attempt]())
    if not attempts:
        return [{"job": history[0].job}]  # It is then reported as having no time of submission.
    for earlier, later in pairwise(attempts):
        if earlier["state"] == JobState.REQUEUED and earlier["end"] == later["submit"]:  # A log keeps the submission.
            later |= {"submit": earlier["submit"], "eligible": later["eligible"] or later["submit"]}
    missing_from = bisect_right(snapshot_times, history[-1].seen_at or 0)
    if attempts[-1]["end"] is None and missing_from < len(snapshot_times):
        attempts[-1] |= {"end": snapshot_times[missing_from], "state": JobState.UNKNOWN.value}
    return attempts
