"""Waits as several simulations see them. No one scheduling policy is assumed: the model learns which to believe."""

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.backfill import Demand, plan_waits_s
from jobcast.waits.queue.bookings import FIRST_IN_LINE, Bookings
from jobcast.waits.queue.bundles import Problem, Shrinker
from jobcast.waits.queue.playout import playout_waits_s
from jobcast.waits.queue.recorded_playout import RecordedPlayout
from jobcast.waits.queue.state import Lineup, QueueState
from jobcast.waits.queue.time_left import EXPECTED, LIMIT
from jobcast.waits.queue.timeline import Kind

NAMES = (
    *("alone_on_limits_s", "alone_s", "plan_on_limits_s", "plan_s", "priority_plan_on_limits_s"),
    *("arrival_playout_s", "priority_playout_s", "smallest_first_playout_s", "fair_playout_s"),
    *("lucky_playout_s", "middling_playout_s", "unlucky_playout_s"),
)
# Half of the drawn run times are played in the order of arrival, and half by priority.
_ARRIVAL_ROWS, _PRIORITY_ROWS, _EXPECTED_ROW = map(np.array, ([EXPECTED, 2, 4, 6], [EXPECTED, 3, 5, 7], [EXPECTED]))


def simulated_waits_s(
    state: QueueState, lineup: Lineup, demand: Demand, left_s: Floats, by_priority: Indices
) -> Floats:
    """One row per name, and one column per wanted job."""
    _, running_count, wanted = lineup
    shrinker = Shrinker(state, lineup, demand, left_s)
    orders = (running_count + key.argsort(kind="stable") for key in _work_keys(state, lineup, demand, left_s))
    arrival, priority, smallest_first, fair = map(shrinker.problem, (lineup.pending_places(), by_priority, *orders))
    by_arrival_s, by_priority_s = _play(arrival, _ARRIVAL_ROWS), _play(priority, _PRIORITY_ROWS)
    drawn_s = np.concatenate([by_arrival_s[1:], by_priority_s[1:]])
    drawn_s.sort(axis=0)
    return np.array(
        [
            plan_waits_s(demand, left_s[LIMIT], running_count, wanted, alone=True),
            plan_waits_s(demand, left_s[EXPECTED], running_count, wanted, alone=True),
            _plan(arrival, LIMIT),
            _plan(arrival, EXPECTED),
            _plan(priority, LIMIT),
            by_arrival_s[0],
            by_priority_s[0],
            _play(smallest_first, _EXPECTED_ROW)[0],
            _play(fair, _EXPECTED_ROW)[0],
            drawn_s[0],
            (drawn_s[2] + drawn_s[3]) / 2,
            drawn_s[-1],
        ]
    )


class NewcomerSimulations:
    """The same simulations of a long queue, made once for any number of newcomers. All its pending jobs are wanted."""

    def __init__(self, state: QueueState, lineup: Lineup, demand: Demand, left_s: Floats, by_priority: Indices) -> None:
        jobs, running_count, pending = lineup
        shrinker = Shrinker(state, lineup, demand, left_s)
        keys = _work_keys(state, lineup, demand, left_s)
        self._own_work, self._users_work = map(np.sort, keys)
        users = state.jobs["groups"][jobs[running_count:], Kind.USER]
        self._work_of_user = np.zeros(len(state.groups))
        np.maximum.at(self._work_of_user, users, keys[1])
        orders = (pending, by_priority, *(running_count + key.argsort(kind="stable") for key in keys))
        problems = [shrinker.problem(order) for order in orders]
        self._bundles_ahead = [
            np.append(0, np.maximum.accumulate(problem.wanted[order - running_count]) + 1 - problem.running_count)
            for problem, order in zip(problems, orders, strict=True)
        ]
        self._alone = [Bookings(demand, left_s[row], running_count, pending[:0]) for row in (LIMIT, EXPECTED)]
        self._plans = [
            Bookings(problem.demand, problem.left_s[row], problem.running_count, problem.order)
            for problem, row in ((problems[0], LIMIT), (problems[0], EXPECTED), (problems[1], LIMIT))
        ]
        self._playouts = [
            [RecordedPlayout(one.demand, one.left_s[LIMIT], one.left_s[row], one.running_count) for row in rows]
            for one, rows in zip(problems, (_ARRIVAL_ROWS, _PRIORITY_ROWS, _EXPECTED_ROW, _EXPECTED_ROW), strict=True)
        ]

    def waits_s(self, job: np.void, pools: Indices, amounts: Floats, left_s: Floats, turn: int) -> list[float]:
        """One for each name."""
        limit_s, run_s, cpus = left_s[LIMIT], left_s[EXPECTED], job["cpus"]
        users_work = self._work_of_user[job["groups"][Kind.USER]] + cpus * run_s
        by_work = (
            self._own_work.searchsorted(cpus * limit_s, "right"),
            self._users_work.searchsorted(users_work, "right"),
        )
        turns = [ahead[jobs] for ahead, jobs in zip(self._bundles_ahead, (-1, turn, *by_work), strict=True)]
        arrival_s, priority_s, smallest_first_s, fair_s = (
            [playout.wait_s(pools, amounts, limit_s, own_turn) for playout in playouts]
            for playouts, own_turn in zip(self._playouts, turns, strict=True)
        )
        drawn_s = sorted(arrival_s[1:] + priority_s[1:])
        return [
            self._alone[0].wait_s(pools, amounts, limit_s, FIRST_IN_LINE),
            self._alone[1].wait_s(pools, amounts, run_s, FIRST_IN_LINE),
            self._plans[0].wait_s(pools, amounts, limit_s, turns[0]),
            self._plans[1].wait_s(pools, amounts, run_s, turns[0]),
            self._plans[2].wait_s(pools, amounts, limit_s, turns[1]),
            *(arrival_s[0], priority_s[0], smallest_first_s[0], fair_s[0]),
            *(drawn_s[0], (drawn_s[2] + drawn_s[3]) / 2, drawn_s[-1]),
        ]


def _work_keys(state: QueueState, lineup: Lineup, demand: Demand, left_s: Floats) -> tuple[Floats, Floats]:
    """What the pending jobs are sorted by to serve the smallest first, and to serve users alike."""
    work = demand.amounts[lineup.running_count :, 0] * left_s[:2, lineup.running_count :]
    users = state.jobs["groups"][lineup.jobs[lineup.running_count :], Kind.USER]
    return work[LIMIT], _users_work_so_far(users, users.argsort(kind="stable"), work[EXPECTED])


def _plan(problem: Problem, row: int) -> Floats:
    waits_s = np.empty(problem.left_s.shape[1])
    waits_s[problem.order] = plan_waits_s(problem.demand, problem.left_s[row], problem.running_count, problem.order)
    return waits_s[problem.wanted]


def _play(problem: Problem, rows: Indices) -> Floats:
    demand, left_s, running_count, order, wanted = problem
    return playout_waits_s(demand, left_s[LIMIT], left_s.take(rows, axis=0), running_count, order, wanted)


@kernel
def _users_work_so_far(users: Indices, by_user: Indices, work: Floats) -> Floats:
    """Serving jobs in this order gives each user an equal share."""
    so_far, total = np.empty(len(work)), 0.0
    for turn, job in enumerate(by_user):
        total = work[job] + (total if turn and users[job] == users[by_user[turn - 1]] else 0.0)
        so_far[job] = total
    return so_far
