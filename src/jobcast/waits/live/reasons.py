"""Why a job will wait. No reason names a job, user or account."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jobcast.core.reasons import Amount, Reason, ReasonKind
from jobcast.waits.features.default import NAMES
from jobcast.waits.past import Features
from jobcast.waits.queue.stated import StatedPlan

_NOTABLE_WAIT_S = 60
_TELLING = ("queue.jobs_ahead", "user.running", "user.earlier_jobs", "gpus", "size.last_wait_s")
_SIMULATED = ("priority_playout_s", "alone_s")
_COLUMNS = np.array([NAMES.index(name) for name in (*_TELLING, *_SIMULATED)])


class _Facts(NamedTuple):
    """What is unknown is NaN, which compares as false."""

    ahead: float
    own_running: float
    own_pending: float
    gpus: float
    last_wait_s: float
    planned_s: float
    room_in_s: float
    reserved_s: float
    is_held_by_policy: float


def wait_reasons(features: Features, plan: StatedPlan | None) -> list[list[Reason]]:
    """Those of each job, the most telling first."""
    facts = np.zeros((len(features), len(_Facts._fields)))
    facts[:, : len(_COLUMNS)] = features.take(_COLUMNS, axis=1)
    if plan:
        facts.T[len(_TELLING) :] = plan.expected_s, plan.alone_s, plan.earliest_s, plan.is_held_by_policy
    return [list(_reasons(_Facts(*row))) for row in facts.tolist()]


def _reasons(facts: _Facts) -> Iterator[Reason]:
    if facts.reserved_s:
        yield ReasonKind.RESERVATION(Amount(facts.reserved_s, "seconds"))
    if facts.is_held_by_policy:
        yield ReasonKind.AT_A_LIMIT()
    few = {0: ReasonKind.NO_JOB_AHEAD, 1: ReasonKind.ONE_JOB_AHEAD}
    ahead = few.get(int(facts.ahead), ReasonKind.JOBS_AHEAD)(facts.ahead)
    yield ReasonKind.OWN_JOBS_RUNNING(ahead, facts.own_running) if facts.own_running > 0 else ahead
    if facts.ahead and not facts.planned_s:
        yield ReasonKind.ROOM_NOW()
    if facts.own_pending > 0:
        yield ReasonKind.OWN_JOBS_AHEAD(facts.own_pending)
    if facts.room_in_s > facts.reserved_s:
        room = ReasonKind.ROOM_LATER("GPUs and CPUs" if facts.gpus else "CPUs", Amount(facts.room_in_s, "seconds"))
        yield ReasonKind.ROOM_CONTESTED(room) if facts.ahead else room
    if facts.last_wait_s >= _NOTABLE_WAIT_S and (facts.ahead or facts.room_in_s):
        yield ReasonKind.LAST_WAIT(Amount(facts.last_wait_s, "seconds"))
