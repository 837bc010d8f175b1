"""A real Slurm into the service, in each of the three ways, and back out to every kind of reader."""

import socket

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from jobcast.backends.slurm.commands import SlurmError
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
from tests.support.slurm_cluster import SlurmCluster
from tests.support.slurm_recordings import SETTINGS, ask, stage

TOKEN = "the-token-of-pushed"


@pytest.fixture(scope="module", params=slurm_cluster.RELEASES)
def cluster(request):
    require(slurm_cluster.can_serve_rest(request.param), "root, Slurm, munge, MariaDB, slurmrestd and its JWT plug-in")
    with SlurmCluster(*SETTINGS, rest=True, release=request.param, fine_grained=True) as cluster:
        stage(cluster)
        cluster.jwt = cluster.run("scontrol", "token", "lifespan=3600")
        yield cluster


def test_slurmrestd_tells_the_same_as_the_commands(cluster):
    ways = cluster.rest_client(), Slurm(cluster.run_for_jobcast)
    (told, ended), (expected, expected_ended) = map(ask, ways)
    moving = ("priority", "estimate", "reason", "explanation", "suspended_s")
    assert_frame_equal(told.queue.drop(moving), expected.queue.drop(moving))
    assert expected.queue.filter("exclusive")["job"].to_list() == ["2", "5"]
    assert (told.nodes, told.reservations, told.notes) == (expected.nodes, expected.reservations, ())
    assert (told.policies, told.policies.default_accounts["games"]) == (expected.policies, "physics")
    for name in ("is_default", "longest_s", "default_limit_s", "most_nodes", "most_cpus_per_node", "starts_jobs"):
        assert [getattr(one, name) for one in told.partitions.values()] == [
            getattr(one, name) for one in expected.partitions.values()
        ]
    assert not told.partitions["short"].whole_nodes
    assert ended["job"].to_list() == ["1"]
    assert_frame_equal(ended, expected_ended)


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
    with serving(tmp_path, f"--port={port}", toml=toml, PATH=cluster.path) as service:
        assert push("pushed").returncode == 0
        assert not list((tmp_path / "pushed").glob("*.report"))
        assert_refused(push("other"), "did not take a report (40")
        freed_at = float(cluster.run("env", "SLURM_TIME_FORMAT=%s", "squeue", "--noheader", "--jobs=2", "--format=%e"))
        for system in ("polled", "rest", "pushed"):
            service.wait_for_counts(system, running=2, waiting=10)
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
        assert [job["job"] for job in shell.ask("finish", **site)["jobs"]] == ["2", "3", "5"]
        assert [job["job"] for job in shell.ask("wait", "--user=mail", **site)["jobs"]] == ["4", "6", "8"]
        assert shell.ask("wait", "8", **site)["jobs"][0]["drop_chance"] < 0.5
        assert shell.finding("Service", **site)["seen"] == f"polled at {service.url}"

        new = cluster.submit("--time=5")
        for ids in ([new], []):
            answer = shell.ask("wait", *ids, **site)
            assert (answer["jobs"][-1]["job"], "service has not seen" in answer["notes"][0]) == (new, True)
        assert_refused(shell.run("wait", new, "--system=pushed", **site), f"no job {new}")
        assert_refused(shell.run("wait", "999", **site), "no job 999")
    assert not [line for line in service.events() if line["level"] != "info"]
    with Store(tmp_path / "jobcast.sqlite") as store:
        assert store.systems() == ["polled", "pushed", "rest"]
        assert [store.jobs(system).filter(pl.col("job") != new).height for system in store.systems()] == [13] * 3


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
