"""The state of a queue, moved on by events in time order. Every feature of every model is read from this."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from jobcast.core.durations import DAY_S, WEEK_S
from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue import priority
from jobcast.waits.queue.records import (
    CPUS,
    EMPTY_GROUPS,
    GROUP_MEMORY_S,
    HYPOTHETICAL_ROW,
    JOBS,
    NO_GROUP,
    NODES,
    OUTSIDE,
    PEAK_DAYS,
    PENDING,
    QUEUE,
    REQUEST,
    RUNNING,
    RUNS_KEPT,
    SYSTEM,
    SYSTEM_GROUP,
    USER,
    USER_SHAPE,
    Records,
    joined,
    new_groups,
    new_jobs,
)
from jobcast.waits.queue.stated import StatedPools

_OUTLIER_DAYS = 3  # Logs hold moments with more in use than the whole machine has.
_CLEAR_LEAD = 0.05
_PACE_MEMORY = 0.98
_USAGE_MEMORY_S = WEEK_S
_BLANK_JOB, _BLANK_GROUP = new_jobs(1), new_groups(1)


class Present(NamedTuple):
    """The running jobs, and then the pending ones in their order of arrival. A place is an index into `rows`."""

    rows: Indices
    running_count: int
    wanted_places: Indices

    def pending_places(self) -> Indices:
        return np.arange(self.running_count, len(self.rows))


@dataclass
class QueueState:
    jobs: Records = field(default_factory=lambda: new_jobs(HYPOTHETICAL_ROW + 1))
    groups: Records = field(default_factory=lambda: new_groups(EMPTY_GROUPS[-1] + 1))
    pending: Indices = field(default_factory=lambda: np.empty(0, np.int64))  # Rows, in the order of arrival.
    running: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    priority_weights: Floats = field(default_factory=priority.first_come_first_served)
    now: float = -np.inf
    stated: StatedPools | None = None  # Only at the moment of a snapshot.

    @property
    def unit(self) -> int:
        return int(self.groups["unit"][SYSTEM_GROUP])

    def copy(self) -> Self:
        jobs, groups = joined(self.jobs), joined(self.groups)
        return replace(self, jobs=jobs, groups=groups, priority_weights=self.priority_weights.copy())

    def without_snapshot(self) -> Self:
        """A copy, for the times before the snapshot."""
        state = replace(self.copy(), stated=None)
        state.jobs["priority"] = state.jobs["estimated_start_at"] = np.nan
        return state

    def has_snapshot(self) -> bool:
        return self.stated is not None or not np.isnan(self.jobs["priority"][self.pending]).all()

    def advance(self, events: Records, now: float) -> None:
        if len(events):
            room = np.empty(len(events), np.int64)
            pending, running = np.concatenate((self.pending, room)), np.concatenate((self.running, room))
            counts = np.array([len(self.pending), len(self.running)])
            _apply(self.jobs, self.groups, self.priority_weights, pending, running, counts, events, _BLANK_GROUP)
            self.pending, self.running = pending[: counts[0]], running[: counts[1]]
        self.now = float(now)

    def amend(self, rows: Indices, requests: Records) -> None:
        """Write what jobs ask for. Those in the queue may have been moved or resized, and are counted again."""
        self._count(rows, -1)
        for name in REQUEST.names or ():
            self.jobs[name][rows] = requests[name]
        is_running = self.jobs["stage"][rows, None] == RUNNING
        self.jobs["amounts"][rows] = np.where(is_running, self.jobs["allocated"][rows], requests["requested"])
        self._count(rows, 1)

    def suppose(self, request: Any) -> Indices:
        """Describe a hypothetical job in the row that is kept for one. It holds until the next is supposed."""
        self.jobs[HYPOTHETICAL_ROW] = _BLANK_JOB[0]
        job = self.jobs[HYPOTHETICAL_ROW]
        for name in REQUEST.names or ():
            job[name] = request[name]
        groups = job["groups"]
        is_forgotten = self.groups["counted_at"][groups] < self.now - GROUP_MEMORY_S
        is_forgotten &= self.groups["pending"][groups] + self.groups["in_use"][groups, JOBS] == 0
        groups[is_forgotten] = EMPTY_GROUPS[is_forgotten]
        job["queued_at"], job["amounts"] = self.now, job["requested"]
        job["previous"], job["user_backlog"] = self.groups["last_job"][groups], np.inf
        job["identical_backlog"] = self.groups["pending"][groups[USER_SHAPE]]
        return np.array([HYPOTHETICAL_ROW])

    def present(self, wanted: Indices) -> Present:
        """`wanted` is some pending jobs, or the hypothetical one, which then joins the end of the queue."""
        rows = np.concatenate((self.running, self.pending, wanted[:1][wanted[:1] == HYPOTHETICAL_ROW]))
        if len(wanted) == 1:
            return Present(rows, len(self.running), (rows == wanted[0]).nonzero()[0])
        by_row = rows.argsort()
        return Present(rows, len(self.running), by_row[rows[by_row].searchsorted(wanted)])

    def learned_priorities(self, rows: Indices) -> Floats:
        """Of pending jobs in their order of arrival, which identical jobs keep."""
        scores = priority.learned_priorities(self.jobs, self.groups, self.priority_weights, rows, self.now)
        identical = self.jobs["groups"][rows, USER_SHAPE]
        scores[identical.argsort(kind="stable")] = scores[np.lexsort((-scores, identical))]
        return scores

    def _count(self, rows: Indices, sign: int) -> None:
        jobs, stages = self.jobs, self.jobs["stage"][rows]
        pending, running = rows[stages == PENDING], rows[stages == RUNNING]
        np.add.at(self.groups["pending"], jobs["groups"][pending], sign)
        np.add.at(self.groups["in_use"], jobs["groups"][running], sign * jobs["amounts"][running, None])
        self.groups["pending"][NO_GROUP] = self.groups["in_use"][NO_GROUP] = 0


@kernel
def _apply(
    jobs: Records,
    groups: Records,
    weights: Floats,
    pending: Indices,
    running: Indices,
    counts: Indices,
    events: Records,
    blank_group: Records,
) -> None:
    for turn in range(len(events)):
        row, now, stage = events[turn]["row"], events[turn]["time"], events[turn]["stage"]
        job = jobs[row]
        system = groups[SYSTEM_GROUP]
        unit = system["unit"]
        if job["stage"] == PENDING:
            counts[0] = _remove(pending, counts[0], row)
        elif job["stage"] == RUNNING:
            counts[1] = _remove(running, counts[1], row)
        if stage == PENDING:
            pending[counts[0]] = row
            counts[0] += 1
            job["left_at"] = np.inf
            job["user_backlog"] = groups[job["groups"][USER]]["pending"]
            job["identical_backlog"] = groups[job["groups"][USER_SHAPE]]["pending"]
        elif stage == RUNNING:
            priority.learn_from_start(jobs, groups, weights, pending[: counts[0]], job, now)
            running[counts[1]] = row
            counts[1] += 1
            job["started_at"] = now
            for resource in range(len(job["amounts"])):
                job["amounts"][resource] = job["allocated"][resource]
        else:
            job["left_at"] = now
        for grouping in range(len(job["groups"])):
            number = job["groups"][grouping]
            if number == NO_GROUP or (job["stage"] == OUTSIDE and stage != PENDING):
                continue
            group = groups[number]
            idle_s = now - group["counted_at"]
            if idle_s > GROUP_MEMORY_S and group["pending"] + group["in_use"][JOBS] == 0:
                groups[number] = blank_group[0]
            if idle_s > 0 and group["pending"] > 0:
                group["backlog_time"] += idle_s
                group["backlog_work"] += idle_s * group["in_use"][unit]
            if not idle_s < 0:  # A record may come late.
                group["counted_at"] = now
            group["pending"] += (stage == PENDING) - (job["stage"] == PENDING)
            if stage == PENDING:
                job["previous"][grouping], group["last_job"] = group["last_job"], row
            elif stage == RUNNING:
                _count_start(group, job, now, system, grouping)
            elif job["stage"] == RUNNING:
                _count_end(group, job, now, unit)
        job["stage"] = stage


@kernel
def _remove(rows: Indices, count: int, row: int) -> int:
    place = 0  # Most jobs that leave are among the oldest or the newest.
    while rows[place] != row and rows[count - 1 - place] != row:
        place += 1
    place = place if rows[place] == row else count - 1 - place
    behind, moved = rows[place + 1 : count], rows[place:]
    for i in range(len(behind)):
        moved[i] = behind[i]
    return count - 1


@kernel
def _count_start(group: Any, job: Any, now: float, system: Any, grouping: int) -> None:
    group["starts"] += 1
    wait_s = max(now - job["queued_at"], 0.0)
    log_wait = np.log(wait_s + 60)
    if group["starts"] == 1:
        group["recent_log_wait"] = group["usual_log_wait"] = log_wait
    group["recent_log_wait"] += max(0.3, 1 / group["starts"]) * (log_wait - group["recent_log_wait"])
    group["usual_log_wait"] += max(0.03, 1 / group["starts"]) * (log_wait - group["usual_log_wait"])
    group["backlog_time"] *= _PACE_MEMORY
    group["backlog_work"] *= _PACE_MEMORY
    group["backlog_starts"] = 1 + group["backlog_starts"] * _PACE_MEMORY
    group["last_start_at"], group["last_wait_s"] = now, wait_s
    day = int(now / DAY_S)
    is_new_day = day != group["peak_day"] or group["peak_days"] == 0
    if is_new_day:
        group["peak_day"] = day
        group["peak_days"] += 1
        if grouping == SYSTEM:
            _choose_unit(system)
    today = (group["peak_days"] - 1) % PEAK_DAYS
    skipped = min(group["peak_days"] // 4, _OUTLIER_DAYS * (grouping == SYSTEM))
    for resource in range(len(job["amounts"])):
        group["in_use"][resource] += job["amounts"][resource]
        if is_new_day or group["in_use"][resource] > group["peaks"][resource, today]:
            group["peaks"][resource, today] = group["in_use"][resource]
            size = _high_value(group["peaks"][resource], skipped)
            system["queue_sizes"][resource] += (size - group["sizes"][resource]) * (grouping == QUEUE)
            group["sizes"][resource] = size


@kernel
def _choose_unit(system: Any) -> None:
    """What runs out first peaks at the same height day after day."""
    lead = 0.0
    for day in range(PEAK_DAYS):
        lead += abs(system["peaks"][CPUS, day] / max(system["sizes"][CPUS], 1) - 1)
        lead -= abs(system["peaks"][NODES, day] / max(system["sizes"][NODES], 1) - 1)
    if abs(lead) > _CLEAR_LEAD * PEAK_DAYS:
        system["unit"] = NODES if lead > 0 else CPUS


@kernel
def _high_value(values: NDArray[np.float32], skipped: int) -> float:
    """The highest value, once the `skipped` highest are left aside."""
    best = 0.0
    for i in range(PEAK_DAYS):
        at_least = 0
        for other in range(PEAK_DAYS):
            at_least += values[other] >= values[i]
        if at_least > skipped and values[i] > best:
            best = values[i]
    return best


@kernel
def _count_end(group: Any, job: Any, now: float, unit: int) -> None:
    for resource in range(len(job["amounts"])):
        group["in_use"][resource] -= job["amounts"][resource]
    if job["is_lost"]:
        return
    run_s = now - job["started_at"]
    if group["ends"]:  # Usage fades, as under fair-share.
        group["usage"] *= np.exp((group["last_end_at"] - now) / _USAGE_MEMORY_S)
    group["usage"] += job["amounts"][unit] * run_s
    group["ends"] += 1
    group["last_end_at"] = now
    for i in range(RUNS_KEPT - 1, 0, -1):
        group["runs_s"][i], group["run_shares"][i] = group["runs_s"][i - 1], group["run_shares"][i - 1]
    group["runs_s"][0], group["run_shares"][0] = run_s, min(run_s / priority.limit_of(job), 1.0)
