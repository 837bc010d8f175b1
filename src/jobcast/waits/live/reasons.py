"""Why a job will wait, in plain words. No sentence names a job, user or account."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jobcast.core.durations import format_duration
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


def wait_reasons(features: Features, plan: StatedPlan | None) -> list[list[str]]:
    """Sentences for each job, the most telling first."""
    facts = np.zeros((len(features), len(_Facts._fields)))
    facts[:, : len(_COLUMNS)] = features.take(_COLUMNS, axis=1)
    if plan:
        facts.T[len(_TELLING) :] = plan.expected_s, plan.alone_s, plan.earliest_s, plan.is_held_by_policy
    return [list(_sentences(_Facts(*row))) for row in facts.tolist()]


def _sentences(facts: _Facts) -> Iterator[str]:
    if facts.reserved_s:
        yield f"a reservation keeps it out for the next {format_duration(facts.reserved_s)}"
    if facts.is_held_by_policy:
        yield "a limit on the user, account, QOS or array holds it until earlier jobs end"
    line = f"{_jobs(facts.ahead)} ahead in this partition"
    yield f"{line}, and you already have {facts.own_running:,.0f} running" if facts.own_running > 0 else line
    if facts.ahead and not facts.planned_s:
        yield "there seems to be room for it now, without delaying them"
    if facts.own_pending > 0:
        yield f"you have {facts.own_pending:,.0f} queued before this one"
    if facts.room_in_s > facts.reserved_s:
        needs = "GPUs and CPUs" if facts.gpus else "CPUs"
        line = f"running jobs should free enough {needs} in about {format_duration(facts.room_in_s)}"
        yield f"{line}, though jobs ahead may take them" if facts.ahead else line
    if facts.last_wait_s >= _NOTABLE_WAIT_S and (facts.ahead or facts.room_in_s):
        yield f"the last job of this size to start had waited {format_duration(facts.last_wait_s)}"


def _jobs(count: float) -> str:
    return {0: "no job is", 1: "1 job is"}.get(int(count), f"{count:,.0f} jobs are")
