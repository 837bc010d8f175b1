from functools import partial

import numpy as np
import polars as pl
import pytest

from jobcast.synthetic.jobs import FIRST_MONDAY, synthetic_jobs
from jobcast.waits.features.default import wait_features
from jobcast.waits.features.karnak import QUEUED_FEATURES, UNSUBMITTED_FEATURES
from jobcast.waits.models.karnak import Karnak
from jobcast.waits.models.rules import LastTwoRuns, Plan
from jobcast.waits.queue.records import ENDED, PENDING, RUNNING
from jobcast.waits.queue.timeline import Timeline
from tests.support.jobs import HOUR, jobs_of, state_at

NOW = 1000 * HOUR


def karnak_row(jobs, job):
    return dict(zip(QUEUED_FEATURES, Karnak.describe(state_at(jobs, NOW), np.array([job + 1]))[0, :-1], strict=True))


@pytest.fixture
def slides_queue():
    """Karnak's worked example, with owners and queues added, and a last job that is just submitted."""
    ann, bob = {"user": "ann", "account": "x"}, {"user": "bob", "account": "x"}
    return jobs_of(
        {"submit": 0, "start": NOW - 2 * HOUR, "cpus": 2, "limit_s": 6 * HOUR, "queue": "a", **ann},
        {"submit": 1, "start": NOW - HOUR, "cpus": 3, "limit_s": 2 * HOUR, "queue": "a", **bob},
        {"submit": NOW - 12 * HOUR, "cpus": 5, "limit_s": HOUR, "queue": "b", **ann},
        {"submit": NOW - HOUR, "cpus": 1, "limit_s": 2 * HOUR, "queue": "a", "user": "cy", "account": "y"},
        {"submit": NOW, "cpus": 4, "limit_s": HOUR, "queue": "a", **ann},
    )


def test_karnak_has_26_features_and_16_for_an_unsubmitted_job():
    assert (len(set(QUEUED_FEATURES)), len(set(UNSUBMITTED_FEATURES))) == (26, 16)
    assert not [name for name in UNSUBMITTED_FEATURES if name.endswith(("User", "Project"))]


def test_work_ahead_is_seven_cpu_hours_in_the_slides_example(slides_queue):
    assert karnak_row(slides_queue, 4)["workAhead"] == 7 * HOUR


def test_every_karnak_feature_of_the_slides_example(slides_queue):
    row = karnak_row(slides_queue, 4)
    del row["queue"]
    assert {name: value / HOUR if name.startswith("work") else value for name, value in row.items()} == {
        "processors": 4,
        "requestedWallTime": HOUR,
        "countAhead": 2,
        "workAhead": 7,
        "countRunning": 2,
        "processorsRunning": 5,
        "workRunning": 11,
        "countAheadQueue": 1,
        "workAheadQueue": 2,
        "countAheadOtherQueues": 1,
        "workAheadOtherQueues": 5,
        "countAheadLessEqualProcs": 1,
        "workAheadLessEqualProcs": 2,
        "countAheadLessEqualWork": 1,
        "workAheadLessEqualWork": 2,
        "countAheadUser": 1,
        "workAheadUser": 5,
        "countRunningUser": 1,
        "processorsRunningUser": 2,
        "workRunningUser": 8,
        "countAheadProject": 1,
        "workAheadProject": 5,
        "countRunningProject": 2,
        "processorsRunningProject": 5,
        "workRunningProject": 11,
    }


def test_a_queued_job_counts_only_those_in_front_of_it(slides_queue):
    assert [karnak_row(slides_queue, job)["countAhead"] for job in (2, 3)] == [0, 1]


def test_jobs_of_unknown_users_are_not_one_users_jobs():
    row = karnak_row(jobs_of({"submit": 0}, {"submit": 1}), 1)
    assert (row["countAhead"], row["countAheadUser"]) == (1, 0)


def test_submissions_come_before_the_starts_and_ends_of_their_second():
    jobs = jobs_of({"submit": 5, "start": 5, "end": 5}, {"submit": 5, "start": 5}, {"submit": 0, "start": 0, "end": 5})
    events = Timeline().news(jobs, 5)[2:]
    expected = [(2, PENDING), (3, PENDING), (1, ENDED), (2, RUNNING), (3, RUNNING), (2, ENDED)]
    assert events[["row", "stage"]].tolist() == expected


def test_a_cancelled_job_fills_the_queue_until_it_leaves_and_a_held_one_never_does():
    jobs = jobs_of(
        {"submit": 0, "end": 10, "state": "cancelled"}, {"submit": 0, "held": True}, {"submit": 0, "eligible": 7}
    )
    assert [state_at(jobs, now).pending.tolist() for now in (5, 8, 11)] == [[1], [1, 3], [3]]


def test_the_plan_backfills_only_what_delays_nobody():
    jobs = jobs_of(
        {"submit": 0, "start": 0, "end": 1, "cpus": 8},  # This shows the size of the machine.
        {"submit": 2, "start": NOW, "cpus": 6, "limit_s": 2 * HOUR},
        {"submit": 3, "cpus": 8, "limit_s": HOUR},
        {"submit": 4, "cpus": 2, "limit_s": 3 * HOUR},
        {"submit": 5, "cpus": 2, "limit_s": 2 * HOUR},
    )
    assert Plan.describe(state_at(jobs, NOW), np.array([3, 4, 5]))[:, 0].tolist() == [2 * HOUR, 3 * HOUR, 0]


def test_the_run_time_baseline_is_the_mean_of_the_users_last_two_ended_jobs():
    runs = [{"submit": 0, "start": 0, "end": end, "user": "ann", "limit_s": NOW} for end in (10, 100, 300, 2 * NOW)]
    jobs = jobs_of(*runs, {"submit": 0, "start": 0, "end": 999, "user": "bob"}, {"submit": NOW, "user": "ann"})
    assert LastTwoRuns.describe(state_at(jobs, NOW), np.array([6])).tolist() == [[200]]


@pytest.mark.parametrize("extra_pending", [0, 600], ids=["exact", "bundled and sampled"])
def test_one_pass_over_the_queue_gives_the_features_of_one_job_at_a_time(extra_pending):
    now, jobs = FIRST_MONDAY + 86 * HOUR, synthetic_jobs(days=4).jobs
    stuck = jobs.filter(jobs["submit"] < now).sample(extra_pending, with_replacement=True, seed=0)
    stuck = stuck.with_columns(pl.col("start", "end") + 1e9, job=pl.format("stuck-{}", pl.int_range(pl.len())))
    state = state_at(jobs.vstack(stuck), now)
    observe, pending = partial(wait_features, state), state.pending.copy()
    assert len(pending) > 5 + extra_pending
    together = observe(pending)
    for row in range(0, len(pending), len(pending) // 5):
        np.testing.assert_array_equal(observe(pending[row : row + 1])[0], together[row])


def test_a_job_holds_what_it_was_allocated_only_from_its_start():
    jobs = jobs_of({"submit": 0, "start": 10, "cpus": 1, "allocated_cpus": 48, "allocated_gpus": 4})
    assert [state_at(jobs, now).jobs["amounts"][1, :2].tolist() for now in (5, 15)] == [[1, 0], [48, 4]]


def test_the_order_of_queues_is_learned_from_which_jobs_start_first():
    rows = []
    for time in range(0, 200_000, 1000):
        rows += [{"submit": time, "start": time + 500, "end": time + 600, "queue": "low"}]
        rows += [{"submit": time + 100, "start": time + 200, "end": time + 500, "queue": "high"}]
    jobs = jobs_of(*rows, {"submit": NOW - 100, "queue": "low"}, {"submit": NOW, "queue": "high"})
    low, high = state_at(jobs, NOW).learned_priorities(np.array([401, 402]))
    assert high > low


def test_the_tasks_of_an_array_queue_in_the_order_of_their_numbers():
    jobs = jobs_of(*({"job": job, "submit": 0} for job in ("10_1", "7_100", "7_2", "9")))
    events = (timeline := Timeline()).news(jobs, 0)
    assert timeline.keys["job"].gather(events["row"].tolist()).to_list() == ["7_2", "7_100", "9", "10_1"]


def test_a_job_whose_end_is_missing_does_not_run_for_ever():
    jobs = jobs_of({"submit": 0, "start": 0, "limit_s": HOUR}, {"submit": NOW})
    assert [len(state_at(jobs, now).running) for now in (25 * HOUR, 27 * HOUR)] == [1, 0]


@pytest.mark.parametrize(("in_use", "planned_s"), [("nodes", HOUR), ("cpus", 0)])
def test_a_site_that_is_full_by_its_nodes_is_planned_in_nodes(in_use, planned_s):
    def day(number):
        count, cpus = (4, 40 - 5 * (number % 6)) if in_use == "nodes" else (2 ** (1 + number % 3), 80 >> number % 3)
        start = NOW - (21 - number) * 24 * HOUR
        return [{"submit": start, "start": start, "end": start + HOUR, "cpus": cpus, "nodes": 1}] * count

    small = {"cpus": 1, "nodes": 1, "limit_s": 2 * HOUR}
    running = [{"submit": NOW - HOUR, "start": NOW - HOUR, **small}] * 4
    jobs = jobs_of(*(job for number in range(20) for job in day(number)), *running, {"submit": NOW, **small})
    assert Plan.describe(state_at(jobs, NOW), np.array([jobs.height]))[0, 0] == planned_s


def test_identical_jobs_keep_their_order_whatever_the_learned_priority():
    state = state_at(jobs_of(*({"submit": NOW - age_s, "cpus": 1} for age_s in (900, 600, 300))), NOW)
    state.priority_weights[0] = -1
    assert (np.diff(state.learned_priorities(state.pending)) < 0).all()
