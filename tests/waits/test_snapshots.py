"""What a snapshot adds to the history, and how far it overrules it."""

from dataclasses import replace

import numpy as np
import pytest

from jobcast import Forecaster, Request
from jobcast.core.cluster import Hardware, Limits, Node, Policies, Qos, Reservation
from jobcast.waits.answers.context import ForecastContext
from jobcast.waits.answers.starts import forecast_starts
from jobcast.waits.queue.backfill import Demand, plan_waits_s, replanned_waits_s
from tests.support.clusters import NODES, NOW, PARTITIONS, cluster, pending, running
from tests.support.jobs import HOUR, jobs_of

MINUTE = 60
NO_HISTORY = jobs_of({"job": "0", "submit": NOW}).clear()


@pytest.fixture(scope="module")
def idle_history():
    """A forecaster that has seen only jobs that started at once, and that used all of their limits."""
    facts = {"queue": "short", "user": "ada", "limit_s": 40 * MINUTE}
    times = enumerate(NOW - HOUR - np.arange(1500)[::-1] * 5 * MINUTE)
    jobs = (
        {"job": f"old{n}", "cpus": 1 + n % 8, "submit": at, "start": at, "end": at + 40 * MINUTE} for n, at in times
    )
    forecaster = Forecaster()
    forecaster.update(jobs_of(*(job | facts for job in jobs)), now=NOW - 1)
    return forecaster.to_bytes()


def seeing(*jobs, saved=None, **facts):
    forecaster = Forecaster.from_bytes(saved) if saved else Forecaster()
    forecaster.update(NO_HISTORY, snapshot=cluster(*jobs, **facts))
    return forecaster


def blocker(hosts="c1", **facts):
    times = dict.fromkeys(("submit", "eligible", "start"), NOW - 3 * MINUTE)
    return running("1", hosts, **{"cpus": 8, "limit_s": 40 * MINUTE} | times | facts)


@pytest.mark.parametrize("constrained", [pending("2", constraint="intel"), Request(constraint="intel", user="ada")])
def test_no_forecast_lies_before_the_only_node_that_fits_has_room(idle_history, constrained):
    if isinstance(constrained, Request):
        found = seeing(blocker(), saved=idle_history).predict(constrained)
    else:
        found = seeing(blocker(), constrained, saved=idle_history).predict(["2"])
    assert not found["guess"].item()
    assert 37 * MINUTE <= found["wait"].item() < 40 * MINUTE


def test_the_reason_gives_no_later_time_than_the_forecast(idle_history):
    found = seeing(blocker(), pending("2", constraint="intel"), saved=idle_history).forecast(["2"])
    assert "37 min" in " ".join(map(str, found.reasons[0]))
    assert found.wait.median()[0] >= 37 * MINUTE


def test_the_only_node_with_enough_memory_counts_though_the_others_have_more_between_them(idle_history):
    large = Node("big", Hardware(8, 30000), frozenset({"short"}), busy_cpus=8, busy_memory_mb=1000)
    forecaster = seeing(blocker("big"), nodes=(*NODES, large), saved=idle_history)
    wait_s, high_s = forecaster.predict(Request(memory_per_node_mb=20000, partitions=("short",)))["wait", "high"].row(0)
    assert 10 * MINUTE < wait_s <= 37 * MINUTE <= high_s


def test_jobs_that_may_be_preempted_prove_nothing(idle_history):
    nodes = [Node("big", Hardware(64, 64000), frozenset({"short", "long"}), busy_cpus=64)]
    jobs = blocker("big", cpus=64, partitions="long"), pending("2")

    def wait_s(preempts):
        partitions = [replace(one, preempts=preempts and one.name == "long") for one in PARTITIONS]
        return seeing(*jobs, nodes=nodes, partitions=partitions, saved=idle_history).predict(["2"])["wait"].item()

    assert 2 * wait_s(preempts=True) < 37 * MINUTE <= wait_s(preempts=False)


def test_history_does_not_overrule_the_only_view_of_a_hidden_queue(idle_history):
    forecaster = seeing(pending("2", estimate=NOW + 2 * HOUR), hides_jobs=True, saved=idle_history)
    wait_s, high_s = forecaster.predict(["2"])["wait", "high"].row(0)
    assert 0.5 * HOUR < wait_s < 2 * HOUR < high_s < 4 * HOUR


def test_no_task_of_an_array_starts_before_its_first():
    tasks = pending("2_1", cpus=8, estimate=NOW + 5 * HOUR), pending("2_2", cpus=8), pending("2_3", cpus=8)
    forecaster = seeing(blocker(), blocker("c2") | {"job": "3", "number": "3"}, *tasks)
    context = ForecastContext(forecaster.snapshot, forecaster)
    first_s, *later_s = (forecast_starts(context, [task["job"]]).remaining.median()[0] for task in tasks)
    assert HOUR < first_s <= min(later_s)


def test_an_estimate_of_a_year_is_none():
    forecaster = seeing(blocker("c1,c2", cpus=16), pending("2", estimate=NOW + 365 * 24 * HOUR))
    assert forecaster.predict(["2"])["high"].item() < 2 * HOUR


def test_a_job_that_has_long_waited_beside_free_nodes_will_not_start_at_once():
    stuck = pending("2", submit=NOW - 5 * HOUR, eligible=NOW - 5 * HOUR)
    assert seeing(stuck).predict(["2"])["wait"].item() > HOUR


@pytest.mark.parametrize("share", [0.2, 0.8])
def test_it_learns_how_much_of_the_schedulers_estimate_jobs_really_wait(share):
    forecaster, ended, waits_s = Forecaster(), NO_HISTORY, []
    for turn in range(50):
        now, job = NOW + turn * 3 * HOUR, str(turn)
        queue = cluster(pending(job, submit=now, eligible=now, estimate=now + HOUR), hides_jobs=True)
        forecaster.update(ended, snapshot=replace(queue, now=now))
        waits_s.append(forecaster.predict([job])["wait"].item())
        ended = jobs_of({"job": job, "submit": now, "start": now + share * HOUR, "end": now + 2 * HOUR})
    assert waits_s[0] != pytest.approx(share * HOUR, rel=0.5)
    assert waits_s[-1] == pytest.approx(share * HOUR, rel=0.1)


def test_a_job_that_cannot_end_before_maintenance_waits_however_short_it_usually_is():
    closed = Reservation("upkeep", NOW + 1.2 * HOUR, NOW + 9 * HOUR, frozenset({"c1", "c2"}))
    nearly_done = {
        "start": NOW - 20 * HOUR,
        "submit": NOW - 20 * HOUR,
        "eligible": NOW - 20 * HOUR,
        "limit_s": 21 * HOUR,
    }
    forecaster = seeing(blocker("c1,c2", cpus=16, **nearly_done), pending("2"), reservations=(closed,))
    assert forecaster.predict(["2"])["wait"].item() >= 9 * HOUR


@pytest.mark.parametrize("seed", range(10))
def test_replanning_changes_nothing_if_jobs_use_their_limits_and_never_overfills(seed):
    random, order = np.random.default_rng(seed), np.arange(30)
    cpus, limits_s = random.integers(1, 17, 30).astype(float), random.integers(10, 100, 30).astype(float)
    demand = Demand(np.zeros((30, 1), np.int64), cpus[:, None], np.array([16.0]), np.empty((0, 4)))
    assert replanned_waits_s(demand, limits_s, limits_s, 0, order, order) == pytest.approx(
        plan_waits_s(demand, limits_s, 0, order)
    )
    runs_s = np.ceil(limits_s * random.random(30))
    starts_s = replanned_waits_s(demand, limits_s, runs_s, 0, order, order)
    assert max(cpus[(starts_s <= at) & (at < starts_s + runs_s)].sum() for at in starts_s) <= 16
    assert set(starts_s) <= {0, *(starts_s + runs_s)}


@pytest.mark.slow
@pytest.mark.parametrize(("users", "soonest_h", "latest_h"), [(60, 20, 80), (1, 0, 2)])
def test_on_a_long_queue_other_peoples_limits_count_where_they_leave_nodes_idle(users, soonest_h, latest_h):
    """1,200 hours of work are ahead on 16 CPUs, and each user may run four jobs."""
    ahead = (pending(str(n + 10), user=f"user{n % users}", priority=5000 - n) for n in range(1200))
    policies = Policies({"normal": Qos(Limits(per_user={"jobs": 4}))})
    forecaster = seeing(*ahead, pending("2"), policies=policies)
    alone_s, with_all_s = (forecaster.predict(ids)["wait"][0] for ids in (["2"], ["2", *map(str, range(10, 1210))]))
    assert soonest_h * HOUR <= alone_s <= latest_h * HOUR
    assert alone_s == pytest.approx(with_all_s, rel=0.1, abs=MINUTE)


@pytest.mark.parametrize(("cpus_ahead", "waits"), [(1, True), (4, False)])
@pytest.mark.parametrize("limit_s", [HOUR, 4 * HOUR])
def test_a_small_job_passes_a_long_queue_only_if_that_really_leaves_cpus_idle(cpus_ahead, waits, limit_s):
    nodes = (Node("big", Hardware(410, 10**7), frozenset({"short"})),)
    ahead = (pending(str(n + 10), user="bo", cpus=cpus_ahead) for n in range(4000 // cpus_ahead))
    forecaster = seeing(*ahead, nodes=nodes, partitions=PARTITIONS[:1])
    wait_s = forecaster.predict(Request(limit_s=limit_s, user="ada"))["wait"].item()
    assert wait_s > HOUR if waits else wait_s < MINUTE
