"""Forecasts agree with what a real Slurm's snapshot shows. Root sees all jobs there, and others only their own."""

import pytest

from tests.support import slurm_cluster
from tests.support.login_shell import LoginShell
from tests.support.requirements import require
from tests.support.slurm_cluster import SlurmCluster, wait_until

MINUTE = 60


@pytest.fixture(scope="module")
def slurm():
    require(slurm_cluster.can_start("newest"), "root, munge and the newest Slurm")
    with SlurmCluster("PrivateData=jobs", accounting=False, release="newest") as cluster:
        yield cluster


@pytest.fixture
def cluster(slurm):
    yield slurm
    slurm.cancel_all()
    wait_until(lambda: "plnd" not in slurm.run("sinfo", "--format=%t"), "the plans to go")


def run(cluster, *options):
    cluster.wait_for_state(cluster.submit(*options, user="mail"), "RUNNING")


def planned(cluster, *options, user="games"):
    job = cluster.submit(*options, user=user)
    wait_until(lambda: cluster.field(job, "StartTime") != "N/A", "Slurm's estimate")
    return job


def minutes(shell, *question):
    """The low end, the middle and the high end of the first start in the answer."""
    answer = shell.ask(*question)
    start = (answer.get("jobs") or answer["offers"])[0]["start"]
    return [(start[name] - answer["time"]) / MINUTE for name in ("low", "time", "high")]


@pytest.mark.parametrize("user", ["root", "games"])
def test_room_that_is_scattered_over_nodes_is_no_room(cluster, tmp_path, user):
    for node in ("c1", "c2"):
        run(cluster, f"--nodelist={node}", "--cpus-per-task=4", "--time=25")
    shell = LoginShell(cluster, user, tmp_path)
    _, middle, high = minutes(shell, "would", "--partition=short", "--cpus-per-task=8")
    assert 3 < middle < 25 < high
    assert minutes(shell, "would", "--partition=short", "--cpus-per-task=4")[1] == pytest.approx(0, abs=0.1)


def test_where_jobs_are_hidden_slurms_estimate_is_the_view_of_the_queue(cluster, tmp_path):
    run(cluster, "--partition=long", "--exclusive", "--time=10")
    planned(cluster, "--partition=long", "--exclusive", "--time=13", user="news")
    job = planned(cluster, "--partition=long")
    _, middle, high = minutes(LoginShell(cluster, "games", tmp_path), "wait", job)
    assert 5 < middle < 23 < high < 46


@pytest.mark.parametrize("user", ["root", "games"])
def test_a_planned_node_is_free_only_for_what_ends_before_the_plan(cluster, tmp_path, user):
    run(cluster, "--nodelist=c1", "--exclusive", "--time=20")
    planned(cluster, "--nodes=2", "--time=10", user="news")
    wait_until(lambda: "PLANNED" in cluster.run("scontrol", "show", "node", "c2"), "the plan")
    shell = LoginShell(cluster, user, tmp_path)
    _, middle, high = minutes(shell, "would", "--partition=short", "--time=30")
    assert 3 < middle < 20 < high
    assert minutes(shell, "would", "--partition=short", "--time=5")[1] == pytest.approx(0, abs=0.1)

    too_long = planned(cluster, "--time=30")
    cluster.wait_for_state(cluster.submit("--time=5"), "RUNNING")
    assert cluster.field(too_long, "State") == "PENDING"


def test_without_history_the_interval_is_bounded_by_the_time_limits(cluster, tmp_path):
    run(cluster, "--nodes=2", "--exclusive", "--time=20")
    jobs = [planned(cluster, "--nodes=2", "--exclusive", f"--time={limit}") for limit in (10, 15, 20)]
    shell = LoginShell(cluster, "root", tmp_path)
    for job, on_limits in zip(jobs, (20, 30, 45), strict=True):
        _, middle, high = minutes(shell, "wait", job)
        assert middle < on_limits < high < 2.5 * on_limits
