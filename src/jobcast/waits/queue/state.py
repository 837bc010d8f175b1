"""The queue's state, changed only by events in time order. Live forecasts and backtests both read this."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.timeline import EVENT, NO_GROUP, PERSONAL_KINDS, REQUEST, START, SUBMIT, Kind, Timeline

Records = NDArray[Any]

UNKNOWN_LIMIT_S = 86400.0

_RUNS_KEPT = 6
_PEAK_DAYS = 14
_FREAK_DAYS = 3  # Logs hold moments with more in use than the whole machine has.
_PACE_MEMORY = 0.98
_USAGE_MEMORY_S = 7 * 86400.0
_RIVALS_PER_START = 48
_ORDER_TRAITS = 8
_ORDER_STEP = 0.02

JOB = np.dtype(
    [
        *((name, REQUEST[name]) for name in REQUEST.names or ()),
        ("submitted", "?"),
        ("started_at", "f8"),  # This and the next are NaN until they are seen.
        ("ended_at", "f8"),
        ("passed_over", "f8"),  # Times that a later job, no smaller and no shorter, was seen to start first.
        ("user_backlog", "f8"),  # Its user's pending jobs when it joined them.
    ],
    align=True,
)
GROUP = np.dtype(
    [
        *((name, "f8") for name in ("pending", "running", "cpus", "gpus", "starts", "ends")),
        *((name, "f8") for name in ("last_submit_at", "last_start_at", "last_end_at", "last_wait_s")),
        *((name, "f8") for name in ("recent_log_wait", "usual_log_wait", "usage", "order_bias")),
        # Its pace: time with a job pending, and the starts and CPU-seconds that it got meanwhile. All three fade.
        *((name, "f8") for name in ("backlog_time", "backlog_starts", "backlog_work", "counted_at")),
        ("passed_over_at", "f8"),
        ("last_job", "i8"),
        ("peak_day", "i8"),
        ("peak_days", "i8"),
        ("peaks", "f4", (3, _PEAK_DAYS)),  # Of CPUs, GPUs and jobs in use, on each of its last days with a start.
        ("sizes", "f4", 3),  # The same three, as high as they get on a busy day.
        ("queue_sizes", "f8"),  # Of the whole system only: the sum of its queues' sizes in CPUs.
        ("runs_s", "f4", _RUNS_KEPT),  # Latest first.
        ("run_shares", "f4", _RUNS_KEPT),  # Of their limits.
    ],
    align=True,
)


class Lineup(NamedTuple):
    """The running jobs, and then the pending ones in their order of arrival. A place is an index into `jobs`."""

    jobs: Indices
    running_count: int
    wanted_places: Indices

    def pending_places(self) -> Indices:
        return np.arange(self.running_count, len(self.jobs))


@dataclass(frozen=True)
class SavedState:
    now: float
    jobs: bytearray  # The running ones, the pending ones, each group's latest, and the spare row.
    running_count: int
    pending_count: int
    groups: bytearray
    order_weights: bytearray


class QueueState:
    def __init__(self, timeline: Timeline) -> None:
        self.jobs: Records = np.zeros(len(timeline.requests) + 1, JOB)  # The spare row is for `imagine`.
        for name in REQUEST.names or ():
            self.jobs[name][:-1] = timeline.requests[name]
        self.jobs["started_at"] = self.jobs["ended_at"] = np.nan
        self.jobs["user_backlog"] = np.inf
        self.groups: Records = np.zeros(timeline.group_count, GROUP)
        for name in GROUP.names or ():
            if name.endswith(("_at", "_s", "_wait", "_shares")):
                self.groups[name] = np.nan
        self.groups["last_job"] = -1
        self.now = -np.inf
        self._events = timeline.events
        self._applied = 0
        self._lines = np.zeros((2, len(self.jobs)), np.int64)
        self._lengths = np.zeros(2, np.int64)
        self._order_weights = np.zeros(_ORDER_TRAITS)
        self._order_weights[0] = 1.0  # First come, first served, until the starts show otherwise.

    def saved(self) -> SavedState:
        """Enough to describe jobs at this moment, though not to advance. Their numbers become their places."""
        present, groups = self.whole_lineup().jobs, self.groups.copy()
        has_latest = groups["last_job"] >= 0
        latest, places = np.unique(groups["last_job"][has_latest], return_inverse=True)
        groups["last_job"][has_latest], groups["peaks"] = len(present) + places, 0
        jobs = self.jobs[np.concatenate([present, latest, [len(self.jobs) - 1]])]
        jobs_bytes, groups_bytes, weights = (
            bytearray(one.view(np.uint8)) for one in (jobs, groups, self._order_weights)
        )
        return SavedState(self.now, jobs_bytes, len(self.running), len(self.pending), groups_bytes, weights)

    @classmethod
    def restored(cls, saved: SavedState) -> Self:
        state = cls.__new__(cls)
        state.jobs, state.groups = np.frombuffer(saved.jobs, JOB), np.frombuffer(saved.groups, GROUP)
        state.now, state._order_weights = saved.now, np.frombuffer(saved.order_weights)
        state._events, state._applied = np.empty(0, EVENT), 0
        state._lengths = np.array([saved.pending_count, saved.running_count])
        state._lines = np.arange(state._lengths.max()) + np.array([[saved.running_count], [0]])
        return state

    @property
    def pending(self) -> Indices:
        """In the order of arrival."""
        return self._lines[0, : self._lengths[0]]

    @property
    def running(self) -> Indices:
        return self._lines[1, : self._lengths[1]]

    def advance(self, event_count: int, now: float) -> None:
        """Apply the timeline's events up to, and without, number `event_count`."""
        if event_count > self._applied:
            events = self._events[self._applied : event_count]
            _apply(self.jobs, self.groups, self._lines, self._lengths, self._order_weights, events, _ROLES)
            self._applied = event_count
        self.now = float(now)

    def imagine(self, request: np.void, *, nameless: bool = False) -> int:
        """Give a hypothetical job a number, which holds until the next one is imagined."""
        for name in REQUEST.names or ():
            self.jobs[name][-1] = request[name]
        if nameless:
            self.jobs["groups"][-1, list(PERSONAL_KINDS)] = NO_GROUP
        return len(self.jobs) - 1

    def lineup(self, wanted: Indices) -> Lineup:
        """`wanted` is some pending jobs, or one job that is not yet submitted, which then joins the end of the line."""
        running = self.running
        if not self.jobs[wanted[0]]["submitted"]:
            jobs = np.concatenate((running, self.pending, wanted))
            return Lineup(jobs, len(running), np.array([len(jobs) - 1]))
        jobs = np.concatenate((running, self.pending))
        if len(wanted) == 1:
            return Lineup(jobs, len(running), (jobs == wanted[0]).nonzero()[0])
        by_number = jobs.argsort()
        return Lineup(jobs, len(running), by_number[jobs[by_number].searchsorted(wanted)])

    def whole_lineup(self) -> Lineup:
        """With all the pending jobs wanted."""
        jobs = np.concatenate([self.running, self.pending])
        return Lineup(jobs, len(self.running), np.arange(len(self.running), len(jobs)))

    def order_scores(self, jobs: Indices) -> Floats:
        """How much the scheduler favours each job, as learned from which jobs it started before which."""
        return _order_scores(self.jobs, self.groups, self._order_weights, jobs, self.now, _ROLES)


# Kernels take no constants from other files, so these are passed in.
_ROLES = (SUBMIT, START, *map(int, (Kind.SYSTEM, Kind.QUEUE, Kind.USER, Kind.ACCOUNT)))
_SUBMIT, _START, _SYSTEM, _QUEUE, _USER, _ACCOUNT = range(6)
Roles = tuple[int, ...]


@kernel
def _apply(
    jobs: Records, groups: Records, lines: Indices, lengths: Indices, weights: Floats, events: Records, roles: Roles
) -> None:
    for event in events:
        number, now = event["job"], event["time"]
        job = jobs[number]
        if event["change"] == roles[_SUBMIT]:
            _join(lines, lengths, 0, number)
            job["submitted"] = True
            job["user_backlog"] = groups[job["groups"][roles[_USER]]]["pending"]
        else:
            _leave(lines, lengths, 0 if np.isnan(job["started_at"]) else 1, number)
        if event["change"] == roles[_START]:
            _learn_order(jobs, groups, weights, lines[0, : lengths[0]], number, now, roles)
            _join(lines, lengths, 1, number)
            job["started_at"] = now
        elif event["change"] != roles[_SUBMIT]:
            job["ended_at"] = now
        queue = groups[job["groups"][roles[_QUEUE]]]
        size_before = queue["sizes"][0]
        for group_number in job["groups"]:
            if group_number == 0:
                continue
            group = groups[group_number]
            if group["pending"]:
                group["backlog_time"] += now - group["counted_at"]
                group["backlog_work"] += (now - group["counted_at"]) * group["cpus"]
            group["counted_at"] = now
            if event["change"] == roles[_SUBMIT]:
                group["pending"] += 1
                group["last_submit_at"], group["last_job"] = now, number
            elif event["change"] == roles[_START]:
                _count_start(group, job, now, _FREAK_DAYS * (group_number == job["groups"][roles[_SYSTEM]]))
            elif np.isnan(job["started_at"]):
                group["pending"] -= 1
            else:
                _count_end(group, job, now)
        groups[job["groups"][roles[_SYSTEM]]]["queue_sizes"] += queue["sizes"][0] - size_before


@kernel
def _join(lines: Indices, lengths: Indices, line: int, job: int) -> None:
    lines[line, lengths[line]] = job
    lengths[line] += 1


@kernel
def _leave(lines: Indices, lengths: Indices, line: int, job: int) -> None:
    jobs = lines[line]
    lengths[line] -= 1
    place = lengths[line]
    while jobs[place] != job:
        place -= 1
    behind, moved = jobs[place + 1 : lengths[line] + 1], jobs[place:]
    for i in range(len(behind)):
        moved[i] = behind[i]


@kernel
def _count_start(group: Any, job: Any, now: float, freak_days: int) -> None:
    group["pending"] -= 1
    group["running"] += 1
    group["cpus"] += job["cpus"]
    group["gpus"] += job["gpus"]
    group["starts"] += 1
    wait_s = now - job["queued_at"]
    log_wait = np.log(wait_s + 60)
    if group["starts"] == 1:
        group["recent_log_wait"] = group["usual_log_wait"] = log_wait
    group["recent_log_wait"] += max(0.3, 1 / group["starts"]) * (log_wait - group["recent_log_wait"])
    group["usual_log_wait"] += max(0.03, 1 / group["starts"]) * (log_wait - group["usual_log_wait"])
    group["backlog_time"] *= _PACE_MEMORY
    group["backlog_work"] *= _PACE_MEMORY
    group["backlog_starts"] = 1 + group["backlog_starts"] * _PACE_MEMORY
    group["last_start_at"], group["last_wait_s"] = now, wait_s
    day = int(now // 86400)
    new_day = day != group["peak_day"] or group["peak_days"] == 0
    if new_day:
        group["peak_day"] = day
        group["peak_days"] += 1
    today = (group["peak_days"] - 1) % _PEAK_DAYS
    for resource, in_use in enumerate((group["cpus"], group["gpus"], group["running"])):
        if new_day or in_use > group["peaks"][resource, today]:
            group["peaks"][resource, today] = in_use
            group["sizes"][resource] = _high_value(group["peaks"][resource], min(group["peak_days"] // 4, freak_days))


@kernel
def _high_value(values: NDArray[np.float32], skipped: int) -> float:
    """The highest value, once the `skipped` highest are left aside."""
    best = 0.0
    for value in values:
        at_least = 0
        for other in values:
            at_least += other >= value
        if at_least > skipped:
            best = max(best, value)
    return best


@kernel
def _count_end(group: Any, job: Any, now: float) -> None:
    group["running"] -= 1
    group["cpus"] -= job["cpus"]
    group["gpus"] -= job["gpus"]
    run_s = now - job["started_at"]
    group["usage"] = _usage(group, now) + job["cpus"] * run_s
    group["ends"] += 1
    group["last_end_at"] = now
    for i in range(_RUNS_KEPT - 1, 0, -1):
        group["runs_s"][i], group["run_shares"][i] = group["runs_s"][i - 1], group["run_shares"][i - 1]
    group["runs_s"][0], group["run_shares"][0] = run_s, min(run_s / _limit_s(job), 1.0)


@kernel
def _usage(group: Any, now: float) -> float:
    """CPU-seconds of ended jobs, fading as under fair-share."""
    return group["usage"] * np.exp((group["last_end_at"] - now) / _USAGE_MEMORY_S) if group["ends"] else 0.0


@kernel
def _limit_s(job: Any) -> float:
    return UNKNOWN_LIMIT_S if np.isnan(job["limit_s"]) else job["limit_s"]


@kernel
def _order_score(job: Any, groups: Records, weights: Floats, now: float, roles: Roles, traits: Floats) -> float:
    user, account = groups[job["groups"][roles[_USER]]], groups[job["groups"][roles[_ACCOUNT]]]
    total_usage = groups[job["groups"][roles[_SYSTEM]]]["usage"] + 1
    traits[0] = np.log(now - job["queued_at"] + 60) / 2
    traits[1] = np.log(job["cpus"]) / 2
    traits[2] = np.log(_limit_s(job)) / 2
    traits[3] = np.log(1 + user["running"])
    traits[4] = np.sqrt(user["usage"] / total_usage) * 3
    traits[5] = np.sqrt(account["usage"] / total_usage) * 3
    traits[6] = np.log(1 + job["passed_over"])
    traits[7] = np.log(1 + min(job["user_backlog"], user["pending"]))
    score: float = user["order_bias"] + account["order_bias"] + groups[job["groups"][roles[_QUEUE]]]["order_bias"]
    for i in range(_ORDER_TRAITS):
        score += weights[i] * traits[i]
    return score


@kernel
def _order_scores(jobs: Records, groups: Records, weights: Floats, wanted: Indices, now: float, roles: Roles) -> Floats:
    scores, traits = np.empty(len(wanted)), np.empty(_ORDER_TRAITS)
    for i, number in enumerate(wanted):
        scores[i] = _order_score(jobs[number], groups, weights, now, roles, traits)
    return scores


@kernel
def _learn_order(
    jobs: Records, groups: Records, weights: Floats, pending: Indices, started: int, now: float, roles: Roles
) -> None:
    """One step of pairwise logistic regression: the job that started beat those that had room to start too."""
    winner = jobs[started]
    system = groups[winner["groups"][roles[_SYSTEM]]]
    room_cpus = max(winner["cpus"], system["sizes"][0] - system["cpus"])
    winner_traits, rival_traits = np.empty(_ORDER_TRAITS), np.empty(_ORDER_TRAITS)
    winner_score = _order_score(winner, groups, weights, now, roles, winner_traits)
    stride = len(pending) // _RIVALS_PER_START + 1
    rivals = pending[int(system["starts"]) % stride :: stride]
    step = _ORDER_STEP / np.sqrt(1 + len(rivals))
    for number in rivals:
        rival = jobs[number]
        if rival["cpus"] > room_cpus:
            continue
        lead = winner_score - _order_score(rival, groups, weights, now, roles, rival_traits)
        surprise = step / (1 + np.exp(lead))
        for i in range(_ORDER_TRAITS):
            weights[i] += surprise * (winner_traits[i] - rival_traits[i])
        for role in (_QUEUE, _USER, _ACCOUNT):
            above, below = winner["groups"][roles[role]], rival["groups"][roles[role]]
            if above != 0 and below != 0:
                groups[above]["order_bias"] += 3 * surprise
                groups[below]["order_bias"] -= 3 * surprise
        if (
            rival["queued_at"] < winner["queued_at"]
            and rival["cpus"] <= winner["cpus"]
            and _limit_s(rival) <= _limit_s(winner)
        ):
            rival["passed_over"] += stride
            for group in rival["groups"]:
                if group != 0:
                    groups[group]["passed_over_at"] = now
