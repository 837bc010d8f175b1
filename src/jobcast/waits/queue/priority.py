"""The scheduler's order, learned from which jobs it started before which. A log keeps no priorities."""

from typing import Any

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.records import ACCOUNT, JOBS, NO_GROUP, QUEUE, SYSTEM_GROUP, UNKNOWN_LIMIT_S, USER, Records

_TRAIT_COUNT = 8
_MAX_COMPARED = 48
_LEARNING_RATE = 0.02


def first_come_first_served() -> Floats:
    """The weights to begin with."""
    return np.eye(1, _TRAIT_COUNT).ravel()


@kernel
def limit_of(job: Any) -> float:
    return UNKNOWN_LIMIT_S if np.isnan(job["limit_s"]) else job["limit_s"]


@kernel
def _priority(job: Any, groups: Records, weights: Floats, now: float, traits: Floats) -> float:
    user, account = groups[job["groups"][USER]], groups[job["groups"][ACCOUNT]]
    total_usage = groups[SYSTEM_GROUP]["usage"] + 1
    traits[0] = np.log(max(now - job["queued_at"], 0.0) + 60) / 2
    traits[1] = np.log(job["amounts"][groups[SYSTEM_GROUP]["unit"]]) / 2
    traits[2] = np.log(limit_of(job)) / 2
    traits[3] = np.log(1 + user["in_use"][JOBS])
    traits[4] = np.sqrt(user["usage"] / total_usage) * 3
    traits[5] = np.sqrt(account["usage"] / total_usage) * 3
    traits[6] = np.log(1 + job["passed_over"])
    traits[7] = np.log(1 + min(job["user_backlog"], user["pending"]))
    score: float = user["priority_bias"] + account["priority_bias"] + groups[job["groups"][QUEUE]]["priority_bias"]
    for i in range(_TRAIT_COUNT):
        score += weights[i] * traits[i]
    return score


@kernel
def learned_priorities(jobs: Records, groups: Records, weights: Floats, rows: Indices, now: float) -> Floats:
    """Higher starts first."""
    scores, traits = np.empty(len(rows)), np.empty(_TRAIT_COUNT)
    for i in range(len(rows)):
        scores[i] = _priority(jobs[rows[i]], groups, weights, now, traits)
    return scores


@kernel
def learn_from_start(
    jobs: Records, groups: Records, weights: Floats, pending: Indices, started: Any, now: float
) -> None:
    """One step of pairwise logistic regression: the job that started beat those that had room to start too."""
    system = groups[SYSTEM_GROUP]
    unit = system["unit"]
    room = max(started["amounts"][unit], system["sizes"][unit] - system["in_use"][unit])
    own_traits, other_traits = np.empty(_TRAIT_COUNT), np.empty(_TRAIT_COUNT)
    own_score = _priority(started, groups, weights, now, own_traits)
    stride = len(pending) // _MAX_COMPARED + 1
    step = _LEARNING_RATE / np.sqrt(1 + len(pending) // stride)
    for place in range(int(system["starts"]) % stride, len(pending), stride):
        other = jobs[pending[place]]
        if other["amounts"][unit] > room:
            continue
        surprise = step / (1 + np.exp(own_score - _priority(other, groups, weights, now, other_traits)))
        for i in range(_TRAIT_COUNT):
            weights[i] += surprise * (own_traits[i] - other_traits[i])
        for grouping in range(QUEUE, ACCOUNT + 1):
            above, below = started["groups"][grouping], other["groups"][grouping]
            if above != NO_GROUP and below != NO_GROUP:
                groups[above]["priority_bias"] += 3 * surprise
                groups[below]["priority_bias"] -= 3 * surprise
        is_no_larger = other["amounts"][unit] <= started["amounts"][unit] and limit_of(other) <= limit_of(started)
        if is_no_larger and other["queued_at"] < started["queued_at"]:
            other["passed_over"] += stride
            for grouping in range(len(other["groups"])):
                if other["groups"][grouping] != NO_GROUP:
                    groups[other["groups"][grouping]]["passed_over_at"] = now
