import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobcast.waits.features.default import NAMES, wait_features
from jobcast.waits.queue.backfill import Demand, plan_waits_s
from jobcast.waits.queue.simulation import simulated_waits_s
from tests.support.jobs import HOUR, jobs_of, state_at

SIZES = np.array([8.0, 5.0, 3.0])
queues = st.lists(
    st.tuples(st.integers(1, 8), st.sampled_from([1, 2]), st.integers(0, 3), st.integers(1, 6)), min_size=1, max_size=14
)


def problem(queue, reservations=()):
    """Each job claims some of pool 0, and perhaps some of pool 1 or 2. The first job is running."""
    pools = np.array([(0, pool) for _, pool, _, _ in queue])
    amounts = np.array([(cpus, extra) for cpus, _, extra, _ in queue], float)
    demand = Demand(pools, amounts, SIZES, np.array(reservations, float).reshape(-1, 4))
    return demand, np.array([duration for *_, duration in queue], float), np.arange(1, len(queue))


def in_use(demand, durations, starts):
    used = np.zeros((len(SIZES), 200))
    for pools, amounts, duration, start in zip(demand.pools, demand.amounts, durations, starts, strict=False):
        used[pools, int(start) : int(start + duration)] += amounts[:, None]
    return used


@given(queues, st.sampled_from([[], [(0, 3, 9, 8)], [(1, -2, 4, 2), (2, 7, 8, 3)]]))
def test_the_plan_gives_each_job_the_first_gap_that_a_plain_search_finds(queue, reservations):
    demand, durations, order = problem(queue, reservations)
    free = np.repeat(SIZES[:, None], 200, axis=1)
    for pool, start, end, amount in reservations:
        free[pool, max(start, 0) : end] -= amount
    starts = [0]
    for job in order:
        claimed = demand.amounts[job] > 0
        room = (free - in_use(demand, durations, starts))[demand.pools[job][claimed]]
        fits = (room >= demand.amounts[job][claimed, None]).all(axis=0)
        starts.append(next(time for time in range(200) if fits[time : time + int(durations[job])].all()))
    assert plan_waits_s(demand, durations, 1, order).tolist() == starts[1:]


@given(queues)
def test_a_simulation_never_overfills_a_pool(queue):
    demand, runs, order = problem(queue)
    (waits,) = simulated_waits_s(demand, 2 * runs, runs[None], 1, order, order)
    assert (in_use(demand, runs, [0, *waits]) <= SIZES[:, None]).all()


def test_a_simulation_backfills_by_limits_and_sees_jobs_end_early():
    demand, limits, order = problem([(6, 1, 0, 6), (8, 1, 0, 2), (2, 1, 0, 7), (2, 1, 0, 3)])
    runs = np.array([[4.0, 2, 1, 3]])
    assert simulated_waits_s(demand, limits, runs, 1, order, order).tolist() == [[4, 6, 0]]


def test_bundling_a_long_queue_keeps_its_length_in_time():
    running = [{"submit": 0, "start": 0, "limit_s": HOUR}] * 480
    state = state_at(jobs_of(*running, *[{"submit": 0, "limit_s": HOUR}] * 4800), 0)
    features = wait_features(state, state.pending[-1:])
    assert features[0, NAMES.index("plan_on_limits_s")] == pytest.approx(10 * HOUR, rel=0.02)
