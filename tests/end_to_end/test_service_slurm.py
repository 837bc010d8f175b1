"""A real Slurm into the service, in each of the three ways, and back out to every kind of reader."""

import socket
import time
from functools import partial

import pytest
from polars.testing import assert_frame_equal

from jobcast.backends.slurm.commands import SlurmError, run_command
from jobcast.backends.slurm.scheduler import Slurm
from jobcast.backends.slurm.slurmrestd import SlurmRest
from jobcast.core.cluster import Policies
from jobcast.store.store import Store
from tests.support import slurm_cluster
from tests.support.command import assert_refused, jobcast
from tests.support.login_shell import LoginShell
from tests.support.readers import assert_all_readers_expect_a_start_at
from tests.support.requirements import require
from tests.support.service import serving
from tests.support.slurm_cluster import SlurmCluster, wait_until

TOKEN = "the-token-of-pushed"


@pytest.fixture(scope="module")
def cluster():
    """Job 1 is over, job 2 has all of `short` for 20 minutes, job 3 waits for it, and so do an array and a held job."""
    require(slurm_cluster.can_serve_rest(), "root, Slurm, munge, MariaDB, slurmrestd and Slurm's JWT plug-in")
    with SlurmCluster(rest=True) as cluster:
        cluster.wait_for_state(cluster.submit(run_s=1), "COMPLETED")
        cluster.wait_for_state(cluster.submit("--nodes=2", "--exclusive", "--time=20", run_s=1200), "RUNNING")
        cluster.submit("--time=5", "--constraint=amd", "--job-name=a|b\nc")
        cluster.submit("--array=1-5%2", "--partition=gpu", "--gpus=a100:2", "--dependency=afterok:2", user="mail")
        cluster.submit("--hold", "--exclusive")
        cluster.run("scontrol", "update", "NodeName=g2", "State=DRAIN", "Reason=test")
        cluster.run("scontrol", "create", "reservation", "StartTime=now+3days", "Duration=60", "Nodes=c1", "Users=root")
        wait_until(lambda: "COMPLETED" in cluster.run("sacct", "--allocations", "--jobs=1"), "job 1 to be accounted")
        wait_until(lambda: cluster.field(3, "Reason") != "None" != cluster.field(4, "Reason"), "Slurm's reasons")
        cluster.jwt = cluster.run("scontrol", "token", "lifespan=3600")
        yield cluster


def test_slurmrestd_tells_the_same_as_the_commands(cluster):
    commands = Slurm(partial(run_command, slurm_conf=cluster.environment()["SLURM_CONF"]))
    rest = SlurmRest(cluster.rest_url, lambda: cluster.jwt.strip().removeprefix("SLURM_JWT="), "root")
    told, expected = (slurm.snapshot(slurm.settings(), Policies()) for slurm in (rest, commands))
    moving = ("priority", "estimate", "reason")
    assert_frame_equal(told.queue.drop(moving), expected.queue.drop(moving))
    assert (told.nodes, told.reservations, told.notes) == (expected.nodes, expected.reservations, ())
    for name in ("is_default", "longest_s", "default_limit_s", "most_nodes", "most_cpus_per_node", "starts_jobs"):
        assert [getattr(one, name) for one in told.partitions.values()] == [
            getattr(one, name) for one in expected.partitions.values()
        ]

    def ended_in_the_last_hour(slurm):
        return slurm.history(slurm.settings(), time.time() - 3600, time.time()).jobs.drop_nulls("end")

    # The span is in whole seconds, and job 1 may have ended within this one.
    wait_until(lambda: all(len(ended_in_the_last_hour(slurm)) for slurm in (rest, commands)), "job 1 to be listed")
    ended = [ended_in_the_last_hour(slurm) for slurm in (rest, commands)]
    assert ended[0]["job"].to_list() == ["1"]
    assert_frame_equal(*ended)


def test_slurmrestd_tells_the_same_limits_as_sacctmgr(cluster):
    limits = "MaxWall=1-02:00 MaxTRESPerJob=cpu=9,mem=2G MinTRESPerJob=cpu=2 MaxTRESPerUser=node=3 MaxJobsPerUser=4"
    limits += " MaxTRESPerAccount=cpu=11 MaxJobsPerAccount=5 GrpTRES=cpu=12 GrpJobs=6"
    flags = "Flags=OverPartQOS,PartitionTimeLimit,PartitionMaxNodes"
    cluster.run("sacctmgr", "--immediate", "add", "qos", "strict", *limits.split(), flags)
    limits = "MaxWall=90 MaxTRESPerJob=cpu=7 MaxJobs=8 GrpTRES=cpu=13 GrpJobs=14 QOS=strict,normal DefaultQOS=strict"
    cluster.run("sacctmgr", "--immediate", "add", "account", "limited", *limits.split())
    cluster.run("sacctmgr", "--immediate", "add", "user", "nobody", "account=limited")
    commands = Slurm(partial(run_command, slurm_conf=cluster.environment()["SLURM_CONF"]))
    rest = SlurmRest(cluster.rest_url, lambda: cluster.jwt.strip().removeprefix("SLURM_JWT="), "root")
    told, expected = (slurm.policies(slurm.settings()) for slurm in (rest, commands))
    assert expected.qos["strict"].limits.per_user == {"jobs": 4, "nodes": 3}
    assert (told.qos, told.associations) == (expected.qos, expected.associations)
    assert told.default_accounts == expected.default_accounts


def test_a_wrong_jwt_is_a_failure_and_no_empty_queue(cluster):
    rest = SlurmRest(cluster.rest_url, lambda: "a.b.c", "root")
    with pytest.raises(SlurmError, match="slurmrestd"):
        rest.snapshot(rest.settings(), Policies())


def test_polled_or_pushed_a_waiting_job_starts_when_the_one_before_it_ends(cluster, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "jwt").write_text(cluster.jwt)
    slurm_conf = cluster.environment()["SLURM_CONF"]
    toml = f"""
        systems.polled = {{feed = "slurm", slurm_conf = "{slurm_conf}", poll_s = 500}}
        systems.pushed.token = "{TOKEN}"
        systems.other.token = "{TOKEN[::-1]}"
        [systems.rest]
        feed = "slurmrestd"
        url = "{cluster.rest_url}"
        user = "root"
        jwt_file = "jwt"
        private_data = []
    """

    def push(system):
        flags = f"--server=http://127.0.0.1:{port}", f"--system={system}", f"--spool={tmp_path / system}", "--once"
        return jobcast("agent", *flags, env=cluster.environment() | {"JOBCAST_TOKEN": TOKEN})

    assert_refused(push("pushed"), "cannot reach")
    assert list((tmp_path / "pushed").glob("*.report"))
    with serving(tmp_path, f"--port={port}", toml=toml) as service:
        assert push("pushed").returncode == 0
        assert not list((tmp_path / "pushed").glob("*.report"))
        assert_refused(push("other"), "did not take a report (40")
        freed_at = float(cluster.run("env", "SLURM_TIME_FORMAT=%s", "squeue", "--noheader", "--jobs=2", "--format=%e"))
        for system in ("polled", "rest", "pushed"):
            service.wait_for_counts(system, running=1, waiting=7, used_cpus=16)
            start = service.get(f"/systems/{system}/jobs/3")["start"]
            assert start["low"] <= freed_at <= start["high"] + 1
            assert service.get(f"/systems/{system}/jobs/5")["start"] is None
        assert_all_readers_expect_a_start_at(freed_at, service.url, "polled", "3")

        shell, site = (
            LoginShell(cluster, "games", tmp_path),
            {"JOBCAST_SERVER": service.url, "JOBCAST_SYSTEM": "polled"},
        )
        mine = {job["job"]: job["start"] for job in shell.ask("wait", **site)["jobs"]}
        assert mine.keys() == {"3", "5"}
        assert mine["3"]["low"] - 1 <= freed_at <= mine["3"]["high"] + 1
        assert shell.ask("would", "--cpus=1", "--time=5", **site)["offers"][0]["partition"] == "gpu"  # It is free.
        assert shell.take_calls() == ["squeue"]  # The accounting database was left alone.
    assert not [line for line in service.events() if line["level"] != "info"]
    with Store(tmp_path / "jobcast.sqlite") as store:
        assert store.systems() == ["polled", "pushed", "rest"]
        assert [store.jobs(system).height for system in store.systems()] == [9] * 3


def test_polled_or_pushed_a_private_cluster_shows_totals_and_each_owner_their_job(tmp_path):
    require(slurm_cluster.can_start(), "root, Slurm and munge")
    with SlurmCluster("PrivateData=jobs", accounting=False) as cluster:
        job = cluster.submit("--hold", user="mail")
        cluster.run("scontrol", "update", "PartitionName=gpu", "Hidden=YES")
        toml = f"""
            privacy.trusted_proxies = ["127.0.0.1/32"]
            systems.polled = {{feed = "slurm", slurm_conf = "{cluster.environment()["SLURM_CONF"]}"}}
            systems.pushed.token = "{TOKEN}"
        """
        with serving(tmp_path, toml=toml) as service:
            flags = f"--server={service.url.removeprefix('http://')}", "--system=pushed", f"--spool={tmp_path}/spool"
            pushed = jobcast("agent", *flags, "--once", env=cluster.environment() | {"JOBCAST_TOKEN": TOKEN})
            assert pushed.returncode == 0, pushed.stderr
            for system in ("polled", "pushed"):
                service.wait_for_counts(system, waiting=1)
                address = f"{service.url}/api/v1/systems/{system}/jobs/{job}"
                readers = ({}, {"X-Remote-User": "games"}, {"X-Remote-User": "mail"})
                assert [service.http.get(address, headers=one).status_code for one in readers] == [404, 404, 200]
            metrics = service.http.get(f"{service.url}/metrics").text
            assert ('partition="short"' in metrics, 'partition="gpu"' in metrics) == (True, False)
