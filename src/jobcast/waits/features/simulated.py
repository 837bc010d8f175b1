"""Waits as several simulations see them. No one scheduling policy is assumed: the model learns which to believe."""

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.waits.queue.backfill import Demand, plan_waits_s
from jobcast.waits.queue.bundles import Bundler, Problem
from jobcast.waits.queue.records import HYPOTHETICAL_ROW, NO_GROUP, SIZE, USER, USER_SHAPE
from jobcast.waits.queue.simulation import simulated_waits_s
from jobcast.waits.queue.state import Present, QueueState
from jobcast.waits.queue.time_left import EXPECTED, LIMIT

NAMES = (
    *("alone_on_limits_s", "alone_s", "plan_on_limits_s", "plan_s", "priority_plan_on_limits_s"),
    *("by_arrival_s", "by_priority_s", "smallest_first_s", "fair_share_s"),
    *("shortest_draw_s", "median_draw_s", "longest_draw_s"),
)
# Half of the drawn run times are simulated in the order of arrival, and half by priority.
_ARRIVAL_ROWS, _PRIORITY_ROWS, _EXPECTED_ROW = map(np.array, ([EXPECTED, 2, 4, 6], [EXPECTED, 3, 5, 7], [EXPECTED]))


def describe_simulations(
    state: QueueState, present: Present, demand: Demand, left_s: Floats, by_priority: Indices
) -> Floats:
    """One row per wanted job."""
    rows, running_count, wanted = present
    if (np.bincount(demand.pools.ravel(), demand.amounts.ravel()) <= demand.sizes).all():
        return np.zeros((len(wanted), len(NAMES)))
    groups = state.jobs["groups"][rows]
    classes = groups[:, SIZE].astype(np.int64)
    joins_burst = rows[-1] == HYPOTHETICAL_ROW and state.groups["pending"][groups[-1, USER_SHAPE]] > 0
    if rows[-1] == HYPOTHETICAL_ROW and not (groups[-1, USER] or joins_burst):
        classes[-1] = NO_GROUP  # With neither a user nor identical jobs, nothing ties it to its neighbours.
    bundler = Bundler(present, demand, left_s, classes)
    work = demand.amounts[running_count:, 0] * left_s[: EXPECTED + 1, running_count:]
    keys = work[LIMIT], totals_so_far(groups[running_count:, USER], work[EXPECTED])  # The second shares out equally.
    orders = (running_count + key.argsort(kind="stable") for key in keys)
    arrival, priority, smallest_first, fair = (
        _widened(bundler.problem(order, closes_gaps=joins_burst))
        for order in (present.pending_places(), by_priority, *orders)
    )
    by_arrival_s, by_priority_s = _simulated(arrival, _ARRIVAL_ROWS), _simulated(priority, _PRIORITY_ROWS)
    drawn_s = np.concatenate([by_arrival_s[1:], by_priority_s[1:]])
    drawn_s.sort(axis=0)
    return np.array(
        [
            plan_waits_s(demand, left_s[LIMIT], running_count, wanted, alone=True),
            plan_waits_s(demand, left_s[EXPECTED], running_count, wanted, alone=True),
            planned_s(arrival, LIMIT),
            planned_s(arrival, EXPECTED),
            planned_s(priority, LIMIT),
            by_arrival_s[0],
            by_priority_s[0],
            _simulated(smallest_first, _EXPECTED_ROW)[0],
            _simulated(fair, _EXPECTED_ROW)[0],
            drawn_s[0],
            (drawn_s[2] + drawn_s[3]) / 2,
            drawn_s[-1],
        ]
    ).T


def planned_s(problem: Problem, row: int) -> Floats:
    waits_s = np.empty(problem.left_s.shape[1])
    waits_s[problem.order] = plan_waits_s(problem.demand, problem.left_s[row], problem.running_count, problem.order)
    return waits_s[problem.wanted]


def _widened(problem: Problem) -> Problem:
    """A request at the end of a burst lands in its last bundle, which is narrow and would pass the others."""
    if (needs := problem.demand.needs) is None:
        return problem
    problem.demand.amounts[problem.wanted] = needs[problem.wanted]
    return problem._replace(demand=problem.demand._replace(needs=None))


def _simulated(problem: Problem, rows: Indices) -> Floats:
    demand, left_s, running_count, order, wanted = problem
    return simulated_waits_s(demand, left_s[LIMIT], left_s.take(rows, axis=0), running_count, order, wanted)


def totals_so_far(keys: Indices, values: Floats) -> Floats:
    """The running total of the values with the same key."""
    by_key, so_far = keys.argsort(kind="stable"), np.empty(len(values))
    keys, totals = keys[by_key], values[by_key].cumsum()
    so_far[by_key] = totals - (totals - values[by_key])[keys.searchsorted(keys)]
    return so_far
