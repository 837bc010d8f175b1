"""What only a live scheduler tells: its priorities, its own estimates, and its real sizes, limits and reservations.

These are features of their own, and NaN in a log, so that the others mean the same in training and in service.
"""

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.waits.features.simulated import planned_s
from jobcast.waits.queue.backfill import Demand, plan_waits_s
from jobcast.waits.queue.bundles import Bundler
from jobcast.waits.queue.records import ACCOUNT, QUEUE, SIZE, USER
from jobcast.waits.queue.state import Present, QueueState
from jobcast.waits.queue.time_left import EXPECTED, LIMIT

NAMES = (
    "snapshot.jobs_ahead",  # In its queue.
    "snapshot.estimate_s",
    "snapshot.plan_s",
    "snapshot.plan_on_limits_s",
    "snapshot.plan_on_hardware_s",  # If no policy held any job back.
    "snapshot.alone_s",  # The same, and if no other job were pending.
    "snapshot.earliest_s",  # On an empty machine, where only reservations are in the way.
)


def describe_snapshot(
    state: QueueState, present: Present, learned: Demand, left_s: Floats, learned_priorities: Floats
) -> Floats:
    """One row per wanted job."""
    rows, running_count, wanted = present
    features = np.full((len(wanted), len(NAMES)), np.nan)
    if not state.has_snapshot():
        return features
    priorities, groups = state.jobs["priority"][rows[running_count:]], state.jobs["groups"][rows]
    order = running_count + (-_completed(priorities, learned_priorities, groups[running_count:])).argsort(kind="stable")
    by_queue, ahead = order[groups[order, QUEUE].argsort(kind="stable")], np.empty(len(rows))
    ahead[by_queue] = np.arange(len(order)) - groups[by_queue, QUEUE].searchsorted(groups[by_queue, QUEUE])
    features[:, 0] = ahead[wanted]
    features[:, 1] = np.maximum(state.jobs["estimated_start_at"][rows[wanted]] - state.now, 0)

    demand = hardware = state.stated.demand(rows) if state.stated else learned
    if state.stated and (state.stated.is_policy[demand.pools] * demand.amounts).any():
        hardware = demand._replace(sizes=np.where(state.stated.is_policy, np.inf, demand.sizes))
    order = order[: np.flatnonzero(np.isin(order, wanted))[-1] + 1]
    claims = ((demand.pools + 1) * (demand.amounts > 0)) @ (1_000_003 ** np.arange(1, demand.pools.shape[1] + 1))
    classes = np.unique(claims + groups[:, SIZE], return_inverse=True)[1]
    problem = Bundler(present, demand, left_s, classes).problem(order)
    on_hardware = problem._replace(demand=problem.demand._replace(sizes=hardware.sizes))
    features[:, 2], features[:, 3] = planned_s(problem, EXPECTED), planned_s(problem, LIMIT)
    features[:, 4] = features[:, 2] if hardware is demand else planned_s(on_hardware, EXPECTED)
    features[:, 5] = plan_waits_s(hardware, left_s[EXPECTED], running_count, wanted, alone=True)
    features[:, 6] = plan_waits_s(demand, left_s[LIMIT], 0, wanted, alone=True)
    return features


def _completed(priorities: Floats, learned: Floats, groups: Indices) -> Floats:
    """A job without a priority gets the one at its rank in the learned order.

    If it is the last to arrive, it does better to take that of its owner's newest job in the same queue.
    """
    if not (known := ~np.isnan(priorities)).any():
        return learned
    rank = np.maximum(np.searchsorted(np.sort(learned[known]), learned) - 1, 0)
    completed: Floats = np.where(known, priorities, np.sort(priorities[known])[rank])
    for grouping in (ACCOUNT, USER) if not known[-1] else ():
        alike = known & (groups[:, grouping] == groups[-1, grouping]) & (groups[:, QUEUE] == groups[-1, QUEUE])
        if groups[-1, grouping] and alike.any():
            completed[-1] = priorities[alike][-1]
    return completed
