"""Why a job will wait. No reason names a job, user or account."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jobcast.core.reasons import Amount, Reason, ReasonKind
from jobcast.waits.features.default import NAMES
from jobcast.waits.models.planned import NOTABLE_DELAY_S
from jobcast.waits.queries import Features

_NOTABLE_WAIT_S = 60
_FROM_HISTORY = (
    *("queue.jobs_ahead", "by_priority_s", "alone_s"),
    *("user.running", "user.earlier_jobs", "gpus", "size.last_wait_s"),
)
_FROM_SNAPSHOT = ("jobs_ahead", "plan_s", "alone_s", "earliest_s", "plan_on_limits_s", "plan_on_hardware_s")
_COLUMNS = [NAMES.index(name) for name in (*_FROM_HISTORY, *(f"snapshot.{name}" for name in _FROM_SNAPSHOT[3:]))]
_BETTER_COLUMNS = [NAMES.index(f"snapshot.{name}") for name in _FROM_SNAPSHOT[:3]]


class _Facts(NamedTuple):
    """What is unknown is NaN, which compares as false."""

    ahead: float
    planned_s: float
    room_in_s: float
    own_running: float
    own_pending: float
    gpus: float
    last_wait_s: float
    reserved_s: float
    on_limits_s: float
    on_hardware_s: float


def wait_reasons(features: Features) -> list[list[Reason]]:
    """Those of each job, the most telling first. What a snapshot says counts for more than what was learned."""
    facts, better = features[:, _COLUMNS], features[:, _BETTER_COLUMNS]
    facts[:, : better.shape[1]] = np.where(np.isnan(better), facts[:, : better.shape[1]], better)
    return [list(_reasons(_Facts(*row))) for row in facts.tolist()]


def _reasons(facts: _Facts) -> Iterator[Reason]:
    if facts.reserved_s > 0:
        yield ReasonKind.RESERVATION(Amount(facts.reserved_s, "seconds"))
    if facts.on_limits_s > 2 * facts.on_hardware_s + NOTABLE_DELAY_S:
        yield ReasonKind.AT_A_LIMIT()
    few = {0: ReasonKind.NO_JOB_AHEAD, 1: ReasonKind.ONE_JOB_AHEAD}
    ahead = few.get(int(facts.ahead), ReasonKind.JOBS_AHEAD)(facts.ahead)
    yield ReasonKind.OWN_JOBS_RUNNING(ahead, facts.own_running) if facts.own_running > 0 else ahead
    if facts.ahead and not facts.planned_s:
        yield ReasonKind.ROOM_NOW()
    if facts.own_pending > 0:
        yield ReasonKind.OWN_JOBS_AHEAD(facts.own_pending)
    if facts.room_in_s > np.nan_to_num(facts.reserved_s):
        room = ReasonKind.ROOM_LATER("GPUs and CPUs" if facts.gpus else "CPUs", Amount(facts.room_in_s, "seconds"))
        yield ReasonKind.ROOM_CONTESTED(room) if facts.ahead else room
    if facts.last_wait_s >= _NOTABLE_WAIT_S and (facts.ahead or facts.room_in_s):
        yield ReasonKind.LAST_WAIT(Amount(facts.last_wait_s, "seconds"))
