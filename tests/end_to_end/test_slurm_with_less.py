"""jobcast on real Slurm clusters that show it little."""

import pytest

from tests.support import slurm_cluster
from tests.support.command import assert_refused, jobcast
from tests.support.login_shell import LoginShell
from tests.support.requirements import require
from tests.support.slurm_cluster import SlurmCluster


@pytest.fixture(params=slurm_cluster.RELEASES)
def release(request):
    require(slurm_cluster.can_start(request.param), "root, Slurm, munge and MariaDB")
    return request.param


def limited(shell):
    return {finding["subject"] for finding in shell.ask("doctor")["findings"] if finding["verdict"] == "limited"}


def test_hidden_jobs_are_felt_through_the_nodes_that_they_fill(release, tmp_path):
    with SlurmCluster("PrivateData=accounts,jobs,reservations,usage,users", release=release) as cluster:
        shell = LoginShell(cluster, "games", tmp_path)
        hidden = cluster.submit("--nodes=2", "--exclusive", "--time=20", user="mail")
        cluster.wait_for_state(hidden, "RUNNING")
        cluster.submit("--cpus-per-task=8")

        answer = shell.ask("wait")
        (job,) = answer["jobs"]
        assert job["start"]["low"] <= answer["time"] + 20 * 60 <= job["start"]["high"]
        assert job["start"]["time"] > answer["time"] + 60
        assert "PrivateData" in " ".join(answer["notes"])
        assert_refused(shell.run("wait", hidden), "hides other people's jobs")
        assert shell.run("would", "--partition=short,gpu", "--best").stdout == "gpu\n"
        assert limited(shell) >= {"Queue", "History", "Limits", "Reservations"}

        cluster.stop("slurmdbd")
        answer = shell.ask("wait", JOBCAST_CACHE=str(tmp_path / "empty"))
        assert answer["jobs"][0]["start"]
        assert "accounting records cannot be read" in " ".join(answer["notes"])


def test_without_accounting_it_plans_on_time_limits_and_says_so(release, tmp_path):
    with SlurmCluster(accounting=False, release=release) as cluster:
        shell = LoginShell(cluster, "games", tmp_path)
        cluster.wait_for_state(cluster.submit(run_s=0), "COMPLETED")
        cluster.wait_for_state(cluster.submit("--partition=gpu", "--gres=gpu:4", "--time=60", user="mail"), "RUNNING")
        cluster.submit("--partition=gpu", "--gres=gpu:3")

        answer = shell.ask("wait")
        (job,) = answer["jobs"]
        assert job["from_plan"]
        assert job["start"]["low"] <= answer["time"] + 3600 <= job["start"]["high"]
        for words in ("no accounting", "too little history"):
            assert words in " ".join(answer["notes"])
        assert limited(shell) == {"History", "Model"}
        assert not {"sacct", "sacctmgr"} & set(shell.take_calls())

        cluster.cancel_all()
        cluster.stop("slurmctld")
        assert_refused(shell.run("wait", JOBCAST_SLURM_TIMEOUT="2"), "scontrol")


def test_hidden_nodes_are_guessed_from_their_partitions(release, tmp_path):
    with SlurmCluster("PrivateData=nodes", accounting=False, release=release) as cluster:
        shell = LoginShell(cluster, "games", tmp_path)
        answer = shell.ask("would", "--cpus=12", "--constraint=intel|amd")
        assert [offer["partition"] for offer in answer["offers"] if offer["start"]] == ["short", "gpu"]
        assert "nodes cannot be seen" in " ".join(answer["notes"])
        assert "Nodes" in limited(shell)


def test_a_host_without_slurm_is_told_where_to_run(tmp_path):
    environment = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    assert_refused(jobcast("wait", env=environment), "login node")
    doctor = jobcast("doctor", env=environment)
    assert (doctor.returncode, "failed" in doctor.stdout) == (1, True)
