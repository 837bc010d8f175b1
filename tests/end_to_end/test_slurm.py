"""jobcast on a login node of a real Slurm, with accounting."""

import os
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr

from benchmarks.login_node import synthetic_history
from jobcast.core.jobs import job_table
from jobcast.store.store import Blob, Store
from jobcast.waits.forecaster import Forecaster
from tests.support import slurm_cluster
from tests.support.command import assert_refused, jobcast
from tests.support.login_shell import LoginShell
from tests.support.requirements import require
from tests.support.slurm_cluster import ACCOUNT_OF_USER, SlurmCluster, wait_until


@pytest.fixture(scope="module", params=slurm_cluster.RELEASES)
def running_cluster(request):
    require(slurm_cluster.can_start(request.param), "root, Slurm, munge and MariaDB")
    with SlurmCluster(release=request.param) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    yield running_cluster
    running_cluster.cancel_all()


@pytest.fixture
def once(cluster):
    """For what does not depend on the release."""
    if not cluster.is_newest and slurm_cluster.can_start("newest"):
        pytest.skip("it runs on the newest release")


@pytest.fixture
def shell(cluster, tmp_path):
    return LoginShell(cluster, "games", tmp_path)


def occupy(cluster, *options):
    job = cluster.submit(*options, user="mail")
    cluster.wait_for_state(job, "RUNNING")
    return job


def by_name(rows, key):
    return {row[key]: row for row in rows}


def test_forecasts_agree_with_the_starts_that_follow(once, cluster, shell):
    def compete(tasks):
        return [
            cluster.submit(f"--array=1-{tasks}", "--time=1", *options, user=user, run_s=2)
            for user in ACCOUNT_OF_USER
            for options in (["--cpus-per-task=4"], ["--partition=gpu", "--gpus=a100:1"])
        ]

    def drain():
        wait_until(lambda: not cluster.run("squeue", "--noheader"), "the queue to drain")

    compete(8)
    drain()
    shell.ask("doctor")  # Compiling and training take long beside these jobs.
    compete(8)
    pending = cluster.run("squeue", "--noheader", "--array", "--states=pending", "--format=%i").split()
    answer = shell.ask("wait", *pending)
    forecasts = {job["job"]: job["start"] for job in answer["jobs"] if job["start"]}
    drain()

    listing = cluster.run("env", "SLURM_TIME_FORMAT=%s", "squeue", "--noheader", "--states=all", "--format=%i %S")
    starts = dict(map(str.split, listing.splitlines()))
    real, median, low, high = np.array(
        [[float(starts[job]), start["time"], start["low"], start["high"]] for job, start in forecasts.items()]
    ).T
    assert len(real) >= 24
    assert (low >= answer["time"]).all()
    assert np.mean((low - 1 <= real) & (real <= high + 1)) >= 0.8  # Slurm's times are whole seconds.
    assert spearmanr(median, real).statistic > 0.7
    assert np.abs(median - real).mean() < (real - answer["time"]).mean()  # Better than answering "now".

    backtest = shell.ask("backtest")
    assert backtest["source"] == "cluster loopback"
    assert backtest["models"][0]["jobs"] >= 48


def test_each_pending_job_says_what_it_waits_for(cluster, shell):
    blocker = occupy(cluster, "--nodes=2", "--exclusive", "--time=20")
    failed = cluster.submit("--hold")
    jobs = {
        "queued": cluster.submit("--job-name=a|b\nc\x1f"),
        "held": cluster.submit("--hold"),
        "dependency": cluster.submit(f"--dependency=afterok:{blocker}"),
        "doomed": cluster.submit(f"--dependency=afterok:{failed}"),
        "begin": cluster.submit("--begin=now+3hours"),
        "too long": cluster.submit("--time=100"),
        "too wide": cluster.submit("--qos=limited", "--cpus-per-task=6"),
        "either": cluster.submit("--partition=short,long", "--time=100"),
        "array": cluster.submit("--array=1-60:3%2", "--partition=gpu", "--time=30"),
    }
    cluster.run("scancel", failed)
    wait_until(lambda: cluster.field(jobs["doomed"], "Reason") == "DependencyNeverSatisfied", "the dependency to fail")
    wait_until(lambda: cluster.field(jobs["queued"], "StartTime") != "N/A", "Slurm's estimate")
    cluster.wait_for_state(f"{jobs['array']}_4", "RUNNING")

    answer = shell.ask("wait")
    rows = by_name(answer["jobs"], "job")
    found = {name: rows.pop(job) for name, job in jobs.items()}
    assert rows == {}
    statuses = ["queued", "held", "dependency", "never", "begin time", "never", "never", "queued", "queued"]
    assert [job["status"] for job in found.values()] == statuses
    assert [name for name, job in found.items() if not job["start"]] == ["held", "doomed", "too long", "too wide"]
    assert "at most 30 min" in found["too long"]["why"]
    assert "QOS limited allows a job at most 4 CPUs" in found["too wide"]["why"]
    assert found["either"]["partition"] == "long"
    assert found["queued"]["slurm_start"] == pytest.approx(answer["time"] + 20 * 60, abs=120)
    assert found["begin"]["start"]["low"] > answer["time"] + 2.9 * 3600
    assert found["array"]["tasks"] == 18
    assert found["array"]["last_start"]["time"] > found["array"]["start"]["time"]

    text = shell.run("wait").stdout
    for words in ("SLURM SAYS", "(18 tasks)", "last task", "it can never start", "scontrol release"):
        assert words in text
    running, dependent = shell.ask("finish", blocker, jobs["dependency"])["jobs"]
    assert answer["time"] <= running["finish"]["low"] <= running["finish"]["high"] <= running["started"] + 25 * 60
    assert dependent["finish"]["time"] > running["finish"]["time"]


def test_would_ranks_partitions_and_sbatch_takes_its_advice(cluster, shell, tmp_path):
    occupy(cluster, "--nodes=2", "--exclusive", "--time=20")
    cluster.submit("--array=1-40", "--nodes=2", "--exclusive", "--time=30", user="news")
    offers = shell.ask("would", "--cpus=12", "--time=10", "--by=5m")["offers"]
    assert [offer["partition"] for offer in offers] == ["gpu", "short", "long"]
    assert offers[0]["start"]["chance_by"] > offers[1]["start"]["chance_by"]
    assert "only 8 CPUs" in offers[2]["unavailable"]
    for form, first in {"group": "1", "labels": "Fast", "colour": "Blue"}.items():
        assert shell.run("would", "--cpus=12", f"--format={form}").stdout.splitlines()[1].split()[:3] == [
            first,
            "gpu",
            "(in",
        ]

    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -p short -n 12 -t 10\n")
    assert shell.run("would", tmp_path / "job.sh", "--best").stdout == "short\n"  # It needs no GPUs.
    best = shell.run("would", tmp_path / "job.sh", "--partition=short,gpu", "--best").stdout
    assert best == "gpu\n"
    cluster.wait_for_state(cluster.submit(f"--partition={best.strip()}", "--ntasks=12"), "RUNNING")
    assert_refused(shell.run("would", "--gpus=v100:3", "--best"), "fits no partition", "only 2 v100 GPUs")
    assert_refused(shell.run("would", "--partition=nope"), "gpu, long, short", exit_code=2)


def test_drained_nodes_and_maintenance_delay_the_forecast(cluster, shell):
    cluster.run("scontrol", "update", "NodeName=g2", "State=drain", "Reason=test")
    window = ("StartTime=now+5minutes", "Duration=600", "Flags=maint", "Users=root", "Nodes=c[1-2]")
    cluster.run("scontrol", "create", "reservation", "ReservationName=repairs", *window)
    try:
        assert "down or drained" in shell.run("would", "--gpus=v100:1").stdout
        brief, long = (shell.ask("would", "--partition=short", f"--time={minutes}") for minutes in (1, 30))
    finally:
        cluster.run("scontrol", "update", "NodeName=g2", "State=resume")
        cluster.run("scontrol", "delete", "ReservationName=repairs")
    assert brief["offers"][0]["start"]["time"] < brief["time"] + 300
    assert long["offers"][0]["start"]["time"] > long["time"] + 5 * 3600


def test_history_keeps_every_attempt_and_is_fetched_once(cluster, shell):
    job = occupy(cluster, "--job-name=two\nlines|here")
    time.sleep(1)
    cluster.run("scontrol", "requeue", job)
    cluster.wait_for_state(job, "PENDING")
    cluster.run("scancel", job)
    records = ("sacct", "--noheader", "--allocations", "--duplicates", f"--jobs={job}")
    wait_until(lambda: "CANCELLED" in cluster.run(*records), "the accounting record")

    assert shell.ask("wait", job)["jobs"][0]["status"] == "cancelled"
    assert shell.take_calls().count("sacct") > 1
    with closing(
        sqlite3.connect(f"{shell.variables['JOBCAST_CACHE']}/loopback.{socket.gethostname()}.sqlite")
    ) as cache:
        query = "SELECT state, start IS NOT NULL, name FROM jobs WHERE job = ? ORDER BY submit"
        attempts = cache.execute(query, [job]).fetchall()
    assert [attempt[:2] for attempt in attempts] == [("requeued", 1), ("cancelled", 0)]
    assert attempts[0][2] == "two\nlines|here"
    shell.ask("would")
    assert sorted(shell.take_calls()) == ["scontrol"] * 4 + ["squeue"]
    shell.ask("would", "--refresh")
    assert shell.take_calls().count("sacct") == 1


def test_with_history_a_model_is_trained_once_and_replaced_if_it_cannot_be_read(once, cluster, shell):
    def saved_model():
        assert not shell.ask("wait")["jobs"][0]["from_plan"]
        return Forecaster.from_bytes(store.blob("loopback", "forecaster").data).fitted_at

    shell.ask("wait")  # It makes the cache.
    occupy(cluster, "--nodes=2", "--exclusive")
    cluster.submit()
    with Store(f"{shell.variables['JOBCAST_CACHE']}/loopback.{socket.gethostname()}.sqlite") as store:
        store.add_jobs("loopback", job_table(synthetic_history(1500).with_columns(pl.col("job").cast(pl.String))))
        first = saved_model()
        assert saved_model() == first
        store.save_blob("loopback", "forecaster", Blob(b"from another version", 0))
        assert saved_model() == first


def test_two_first_calls_at_once_both_answer_and_fetch_once(once, cluster, shell):
    shell.ask("would", JOBCAST_CACHE=shell.variables["JOBCAST_CACHE"] + "-alone")
    alone = shell.take_calls()
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: jobcast("would", "--best", env=os.environ | shell.variables), range(2)))
    assert [(result.returncode, result.stdout) for result in results] == [(0, "short\n")] * 2
    together = shell.take_calls()
    assert [together.count(name) for name in ("sacct", "sacctmgr")] == [alone.count("sacct"), 3]


def test_a_hung_database_costs_one_timeout_and_a_hung_controller_is_an_error(cluster, shell):
    with cluster.frozen("slurmdbd"):
        answer = shell.ask("would", JOBCAST_SLURM_TIMEOUT="2")
    assert answer["offers"][0]["start"]
    assert "did not answer in 2 s" in " ".join(answer["notes"])
    assert [call for call in shell.take_calls() if call.startswith("sacct")] == ["sacctmgr"]
    with cluster.frozen("slurmctld"):
        assert_refused(shell.run("wait", JOBCAST_SLURM_TIMEOUT="1"), "scontrol did not answer")


def test_the_doctor_finds_a_sound_cluster_sound(cluster, shell):
    findings = by_name(shell.ask("doctor")["findings"], "subject")
    assert {subject for subject, finding in findings.items() if finding["verdict"] != "ok"} <= {"Model"}
    assert findings["Nodes"]["seen"] == "4 of 4 up, with 32 CPUs and 6 GPUs"
    assert shell.run("wait").stdout == "You have no pending jobs.\n"
    assert_refused(shell.run("wait", "999999"), "no job 999999")


def test_explain_sizes_a_throttled_array_and_tells_how_much_sooner_that_would_start(cluster, shell):
    array = cluster.submit("--array=1-4%2", "--cpus-per-task=8", "--mem=8G", "--time=30", run_s=2)
    states = ("sacct", "-nXP", f"--jobs={array}", "--format=State")
    wait_until(lambda: cluster.run(*states).split() == ["COMPLETED"] * 4, "the array to end")
    for _ in range(2):
        blocker = cluster.submit("--cpus-per-task=6", "--time=30", user="news", run_s=1800)
    cluster.wait_for_state(blocker, "RUNNING")
    found = shell.ask("explain", f"slurm:{array}")
    assert (found["stages"][0]["attempts"], found["outcome"]) == (4, "it succeeded")
    assert found["stages"][0]["queued_s"] >= 4
    (request,) = found["requests"]
    assert request["cpus"] == 1
    assert request["starts_sooner_s"] > 0
    assert "#SBATCH --cpus-per-task=1" in found["config"]
