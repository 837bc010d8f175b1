"""Waits as several simulations see them. No one scheduling policy is assumed: the model learns which to believe."""

import numpy as np

from jobcast.records.forecasts import Floats, Indices
from jobcast.runtime.compiled import kernel
from jobcast.waits.queue.backfill import Demand, plan_waits_s
from jobcast.waits.queue.bundles import Problem, Shrinker
from jobcast.waits.queue.playout import playout_waits_s
from jobcast.waits.queue.state import EXPECTED, LIMIT, Lineup, QueueState
from jobcast.waits.queue.timeline import Kind

NAMES = (
    *("alone_on_limits_s", "alone_s", "plan_on_limits_s", "plan_s", "priority_plan_on_limits_s"),
    *("arrival_playout_s", "priority_playout_s", "smallest_first_playout_s", "fair_playout_s"),
    *("lucky_playout_s", "middling_playout_s", "unlucky_playout_s"),
)
# Half of the drawn run times are played in the order of arrival, and half by priority.
_ARRIVAL_ROWS, _PRIORITY_ROWS, _EXPECTED_ROW = np.array([EXPECTED, 2, 4, 6]), np.array([EXPECTED, 3, 5, 7]), [EXPECTED]


def simulated_waits_s(
    state: QueueState, lineup: Lineup, demand: Demand, left_s: Floats, by_priority: Indices
) -> Floats:
    """One row per name, and one column per wanted job."""
    jobs, running_count, wanted = lineup
    shrinker = Shrinker(state, lineup, demand, left_s)
    work = demand.amounts[running_count:, 0] * left_s[:2, running_count:]
    users = state.jobs["groups"][jobs[running_count:], Kind.USER]
    arrival, priority, smallest_first, fair = (
        shrinker.problem(order)
        for order in (
            lineup.pending_places(),
            by_priority,
            running_count + work[LIMIT].argsort(kind="stable"),
            running_count
            + _users_work_so_far(users, users.argsort(kind="stable"), work[EXPECTED]).argsort(kind="stable"),
        )
    )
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


def _plan(problem: Problem, row: int) -> Floats:
    waits_s = np.empty(problem.left_s.shape[1])
    waits_s[problem.order] = plan_waits_s(problem.demand, problem.left_s[row], problem.running_count, problem.order)
    return waits_s[problem.wanted]


def _play(problem: Problem, rows: Indices | list[int]) -> Floats:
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
