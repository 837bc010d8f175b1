"""What observations of a job, in whatever order and however often they come, tell of its attempts."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from jobcast.core.jobs import JOB_SCHEMA, JobState
from jobcast.karnak.glue2.activities import LIVE, Observation

Attempt = dict[str, Any]
"""A row of the table of jobs."""

_SLACK_S = 5  # An event's times come from a line in a log, and may be a little off.
_DETAILS = ("user", "account", "queue", "name", "cpus", "limit_s")


def merge(observations: Iterable[Observation], attempts: list[Attempt]) -> list[Observation]:
    """Bring one job's attempts up to date. Gives back what has no time of submission, and fits none of them."""
    unplaced = []
    for observation in sorted(observations, key=lambda one: one.submit is None):
        if found := _attempt_for(observation, attempts):
            _apply(observation, _after_requeues(observation, found, attempts))
        else:
            unplaced.append(observation)
    for attempt, following in pairwise(attempts):
        if attempt["end"] is None:  # It is over once its id has been submitted again.
            attempt |= {"end": max(following["submit"], attempt["start"] or 0), "state": JobState.UNKNOWN.value}
    return unplaced


def _new_attempt(observation: Observation, submit: float) -> Attempt:
    return dict.fromkeys(JOB_SCHEMA) | {"job": observation.job, "submit": submit, "held": observation.held}


def _attempt_for(observation: Observation, attempts: list[Attempt]) -> Attempt | None:
    if observation.submit is None:
        return next((one for one in reversed(attempts) if one["submit"] <= (observation.seen_at or 0) + _SLACK_S), None)
    for attempt in attempts:
        if abs(attempt["submit"] - observation.submit) <= _SLACK_S:
            return attempt
    attempts.append(attempt := _new_attempt(observation, observation.submit))
    attempts.sort(key=lambda one: one["submit"])
    return attempt


def _after_requeues(observation: Observation, attempt: Attempt, attempts: list[Attempt]) -> Attempt:
    """A requeued job may keep its time of submission. As in Slurm, its next attempt gets the time of the requeue."""
    seen_at = observation.seen_at or 0
    for later in attempts:
        if attempt["state"] == JobState.REQUEUED and attempt["end"] == later["submit"] <= seen_at:
            attempt = later
    requeued_at = seen_at if observation.state == JobState.PENDING else observation.start or 0
    if attempt["start"] is None or requeued_at <= attempt["start"] + _SLACK_S:
        return attempt
    if attempt["state"] == JobState.REQUEUED or any(other["submit"] > attempt["submit"] for other in attempts):
        return attempt
    attempts.append(_new_attempt(observation, requeued_at))
    attempt |= {"end": requeued_at, "state": JobState.REQUEUED.value}
    return attempts[-1]


def _apply(observation: Observation, attempt: Attempt) -> None:
    seen_at, is_live = observation.seen_at or 0, observation.state in LIVE
    for name in _DETAILS:
        if (value := getattr(observation, name)) is not None and (attempt[name] is None or attempt["end"] is None):
            attempt[name] = value
    if seen_at < (attempt["eligible"] or 0):
        return  # It tells of the time before a release.
    is_guess = attempt["state"] == JobState.UNKNOWN
    if is_live and attempt["end"] is not None and seen_at > attempt["end"] + (0 if is_guess else _SLACK_S):
        attempt["end"] = None
    if observation.start is not None and attempt["start"] is None:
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
