"""What only a live scheduler tells: its priorities, its own estimates, and its real sizes, limits and reservations.

These are features of their own, and NaN in a log, so that the others mean the same in training and in service.
"""

import numpy as np

from jobcast.core.durations import DAY_S
from jobcast.core.forecasts import Floats, Indices, Mask
from jobcast.waits.features.simulated import planned_s, totals_so_far
from jobcast.waits.queue.backfill import Demand, plan_waits_s, replanned_waits_s
from jobcast.waits.queue.bundles import Bundler
from jobcast.waits.queue.records import ACCOUNT, HYPOTHETICAL_ROW, QUEUE, SIZE, SYSTEM, USER, USER_SHAPE
from jobcast.waits.queue.state import Present, QueueState
from jobcast.waits.queue.time_left import EXPECTED, FIRST_DRAW, LIMIT

NAMES = (
    "snapshot.jobs_ahead",  # In its queue.
    "snapshot.estimate_s",
    "snapshot.plan_s",  # The middle of the simulations.
    "snapshot.plan_on_limits_s",
    *("snapshot.plan_low_s", "snapshot.plan_high_s"),  # A tenth of the simulations lie beyond each.
    "snapshot.plan_on_hardware_s",  # On time limits, if no policy held any job back.
    *("snapshot.room_low_s", "snapshot.room_s"),  # The tenth and the median, if no other job were pending.
    "snapshot.alone_s",  # That median, if no policy held it back either.
    "snapshot.earliest_s",  # On an empty machine, where only reservations are in the way.
    "snapshot.nodes_free_s",  # For a hypothetical job: on time limits, node by node.
    "snapshot.hidden_s",  # Where jobs are hidden: by when those that run in its queue will have ended.
)
_MIN_DRAWS, _MAX_DRAWS, _JOBS_DRAWN = 4, 16, 16_000  # Among many jobs, the draws differ little.
_SIMILAR, _RUN_WEIGHTS = [SYSTEM, USER, USER_SHAPE], np.outer([1, 2, 6], 0.65 ** np.arange(6)).ravel()
_PRIOR_WEIGHT, _TIMED_OUT_SHARE, _SKEW = 1.5, 0.12, 2.5
_LONG_QUEUE = 1000
_NO_ESTIMATE_S = 180 * DAY_S  # Slurm says a year if a job without a time limit is in the way.


def describe_snapshot(
    state: QueueState, present: Present, learned: Demand, left_s: Floats, learned_priorities: Floats
) -> Floats:
    """One row per wanted job."""
    rows, running_count, wanted = present
    if not state.has_snapshot():
        return np.full((len(wanted), len(NAMES)), np.nan)
    priorities, groups = state.jobs["priority"][rows[running_count:]], state.jobs["groups"][rows]
    order = running_count + (-_completed(priorities, learned_priorities, groups[running_count:])).argsort(kind="stable")
    by_queue, ahead = order[groups[order, QUEUE].argsort(kind="stable")], np.empty(len(rows))
    ahead[by_queue] = np.arange(len(order)) - groups[by_queue, QUEUE].searchsorted(groups[by_queue, QUEUE])
    estimate_s = np.maximum(state.jobs["estimated_start_at"][rows[wanted]] - state.now, 0)

    stated, runs_s = state.stated, _drawn_runs_s(state, rows, left_s[LIMIT])
    demand = hardware = planned = stated.demand(rows) if stated else learned
    if stated and (stated.is_policy[demand.pools] * demand.amounts).any():
        hardware = demand._replace(sizes=np.where(stated.is_policy, np.inf, demand.sizes))
        if len(order) > _LONG_QUEUE:
            in_order = np.append(np.arange(running_count), order)
            planned = demand.within(~_are_slack(demand, stated.is_policy, left_s[EXPECTED], in_order, wanted))
    claims = ((planned.pools + 1) * (planned.amounts > 0)) @ (1_000_003 ** np.arange(1, planned.pools.shape[1] + 1))
    classes = np.unique(claims + groups[:, SIZE], return_inverse=True)[1]
    classes[rows == HYPOTHETICAL_ROW] = len(rows)  # Its own time limit is what a user weighs.
    problem = Bundler(present, planned, np.vstack([left_s[: EXPECTED + 1], runs_s]), classes).problem(
        order, closes_gaps=True
    )
    limits_s, arguments = problem.left_s[LIMIT], problem[2:]
    waits_s = np.array(
        [replanned_waits_s(problem.demand, limits_s, one, *arguments) for one in problem.left_s[FIRST_DRAW:]]
    )

    runs_s[:, running_count:] = left_s[LIMIT, running_count:]
    runs_s[:, :running_count] *= ~np.isin(rows[:running_count], stated.unsure_rows if stated else [])

    is_needed = np.bincount(demand.pools[wanted].ravel(), demand.amounts[wanted].ravel(), len(demand.sizes)) > 0
    in_the_way = np.flatnonzero((is_needed[demand.pools[:running_count]] * demand.amounts[:running_count]).any(axis=1))
    few = np.append(in_the_way, wanted)

    def alone_s(pools: Demand, durations_s: Floats, running_count: int) -> Floats:
        pools = pools._replace(pools=pools.pools[few], amounts=pools.amounts[few])
        return plan_waits_s(pools, durations_s[few], running_count, np.arange(len(in_the_way), len(few)), alone=True)

    def drawn_alone_s(pools: Demand) -> Floats:
        return np.quantile([alone_s(pools, one, len(in_the_way)) for one in runs_s], [0.1, 0.5], 0)

    room_s, nodes_free_s = drawn_alone_s(demand), np.zeros(len(wanted))
    if stated and rows[-1] == HYPOTHETICAL_ROW:
        nodes_free_s[:] = stated.room.unplanned_s if ahead[-1] or stated.hides_jobs else stated.room.free_s
    hidden_s = np.full(len(state.groups), 0 if stated and stated.hides_jobs else np.nan)
    if stated and stated.hides_jobs:
        np.maximum.at(hidden_s, groups[:running_count, QUEUE], left_s[LIMIT, :running_count])
    columns = (
        ahead[wanted],
        np.where(estimate_s < _NO_ESTIMATE_S, estimate_s, np.nan),
        np.cbrt(waits_s).mean(axis=0) ** 3,
        planned_s(problem, LIMIT),
        *np.quantile(waits_s, [0.1, 0.9], axis=0),
        planned_s(problem._replace(demand=problem.demand._replace(sizes=hardware.sizes)), LIMIT),
        *room_s,
        (room_s if hardware is demand else drawn_alone_s(hardware))[1],
        alone_s(demand, left_s[LIMIT], 0),
        nodes_free_s,
        hidden_s[groups[wanted, QUEUE]],
    )
    return np.column_stack(columns)


def _are_slack(demand: Demand, is_policy: Mask, left_s: Floats, in_order: Indices, wanted: Indices) -> Mask:
    """Other people's limits under which all jobs are through before the hardware gets to them.

    They hardly move a wanted job, but would keep the jobs of different users from being bundled.
    """
    pools, amounts = demand.pools[in_order], demand.amounts[in_order]
    backlog_s = totals_so_far(pools.ravel(), (amounts * left_s[in_order, None]).ravel()).reshape(pools.shape)
    backlog_s *= (amounts > 0) / np.maximum(demand.sizes[pools], 1e-9)
    is_full = totals_so_far(pools.ravel(), amounts.ravel()).reshape(pools.shape) > demand.sizes[pools]
    is_slack = is_policy.copy()
    is_slack[pools[is_full & (backlog_s > (backlog_s * ~is_policy[pools]).max(axis=1, keepdims=True))]] = False
    is_slack[demand.pools[wanted]] = False
    return is_slack


def _drawn_runs_s(state: QueueState, rows: Indices, limit_left_s: Floats) -> Floats:
    """Rows of run time left. Each job uses as much of its limit as a recent one did that got as far, or as jobs do
    everywhere: most end early, and some time out. Identical jobs draw alike.
    """
    groups, elapsed_s = state.jobs["groups"][rows], np.maximum(state.now - state.jobs["started_at"][rows], 0)
    spent = elapsed_s / (elapsed_s + limit_left_s)
    seen = state.groups["run_shares"][groups[:, _SIMILAR]].reshape(len(rows), -1)
    totals = (_RUN_WEIGHTS * (seen > spent[:, None])).cumsum(axis=1)
    kinds = np.where(groups[:, USER_SHAPE], groups[:, USER_SHAPE], -np.arange(len(rows)))
    kinds = np.unique(kinds, return_inverse=True)[1]
    count = np.clip(_JOBS_DRAWN // len(rows), _MIN_DRAWS, _MAX_DRAWS)
    lots = (np.random.default_rng(0).random((kinds.max() + 1, 2, count)).argsort()[kinds].T + 0.5) / count
    passed = spent ** (1 / _SKEW) * (1 - _TIMED_OUT_SHARE)
    usual = np.minimum((passed + (1 - passed) * lots[:, 0]) / (1 - _TIMED_OUT_SHARE), 1) ** _SKEW
    picks = ((lots[:, 1] * (totals[:, -1] + _PRIOR_WEIGHT))[:, :, None] > totals).sum(axis=2)
    shares = np.where(picks < seen.shape[1], seen[np.arange(len(rows)), picks % seen.shape[1]], usual)
    runs_s: Floats = np.clip(shares * (elapsed_s + limit_left_s) - elapsed_s, 1, limit_left_s)
    return runs_s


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
