"""`jobcast watch slurm:` on a real Slurm. The tasks sleep, far longer on the node c2, and not at all once requeued."""

import json

import httpx
import pytest

import jobcast as api
from tests.support import slurm_cluster
from tests.support.command import assert_refused, jobcast
from tests.support.requirements import require
from tests.support.service import serving_watches
from tests.support.slurm_cluster import SlurmCluster
from tests.support.watching import Watching

SLOW_ON_C2 = '--wrap=case "$SLURMD_NODENAME$SLURM_RESTART_COUNT" in c2) exec sleep 900;; ??) exec sleep 5;; esac'
QUICK = ("--interval", "1", "--min-delay", "6")


@pytest.fixture(scope="module")
def cluster():
    require(slurm_cluster.can_start(), "Slurm and root")
    with SlurmCluster("PartitionName=all Nodes=ALL MaxTime=60") as cluster:
        yield cluster


def submit(cluster, *options, user="root"):
    command = ("sbatch", "--parsable", "--output=/dev/null", "--partition=all", "--cpus-per-task=4", "--time=30")
    return cluster.run(*command, *options, user=user).strip()


def test_a_slow_node_is_named_while_its_tasks_run_and_the_printed_command_moves_them(cluster, tmp_path):
    array = submit(cluster, "--array=1-14", "--hold", SLOW_ON_C2)
    with Watching(f"slurm:{array}", "--json", "--record", tmp_path, *QUICK, env=cluster.environment()) as watching:
        slurm_cluster.wait_until((tmp_path / "events.jsonl").exists, "the watch's first poll", 90)
        cluster.run("scontrol", "release", array)
        watching.wait_for("exclude c2")

        def commands():
            lines = [*(flag["command"] or "" for flag in watching.flags), *watching.remarks]
            return {line[line.index("squeue --") :].strip() for line in lines if "scontrol requeue" in line}

        slurm_cluster.wait_until(lambda: len(commands()) == 2, "a command for both on c2", 240)
        for command in commands():
            cluster.run("sh", "-c", command)
        assert watching.end() == 0
    for command in commands():
        cluster.run("sh", "-c", f"{command} || true")
    assert set(cluster.run("squeue", "-h", "--states=all", f"--jobs={array}", "--format=%T").split()) == {"COMPLETED"}
    assert "tasks that were started again: 2\n" in watching.remarks
    replayed = api.replay(tmp_path)
    assert replayed.jobs.select("expected", "succeeded", "failed").row(0) == (14, 14, 0)
    assert replayed.flags.select("task", "time").rows() == [(flag["task"], flag["time"]) for flag in watching.flags]
    # Only the tasks on c2 are sure to last until sstat has answered.
    sampled = set(api.read_tasks(tmp_path).samples.drop_nulls("peak_memory_bytes")["task"])
    assert sampled >= {flag["task"] for flag in watching.flags if flag["machine"] == "c2"}


def test_a_controller_that_stops_answering_is_survived_and_flags_nothing(cluster):
    cluster.cancel_all()
    gate = cluster.folder / "gate"
    array = submit(cluster, "--array=1-8", f"--wrap=until [ -e {gate} ]; do sleep 0.3; done")
    environment = cluster.environment() | {"JOBCAST_SLURM_TIMEOUT": "2"}
    with Watching(f"slurm:{array}", *QUICK, env=environment) as watching:
        watching.wait_for(" running")
        with cluster.frozen("slurmctld"):
            watching.wait_for("lost contact")
        gate.touch()
        assert watching.end() == 0
    assert watching.output[-2] == f"job {array} (wrap): 8 of 8 done\n"
    assert "squeue answers again\n" in watching.remarks


def test_what_is_no_array_is_refused(cluster):
    job = submit(cluster, "--wrap=true")
    assert_refused(jobcast("watch", f"slurm:{job}", env=cluster.environment()), "is no array", exit_code=2)
    assert_refused(jobcast("watch", "slurm:987654", env=cluster.environment()), "knows no such job array")


TROUBLED = """#!/bin/sh
case $SLURM_ARRAY_TASK_ID in
2) exit 3;;
4) kill -KILL $$;;
5|7) exec sleep 900;;
8) exec python3 -c 'import os, sys, time
held = b"x" * 90 * 2**20
while not os.path.exists(sys.argv[1]): time.sleep(0.2)' "$1";;
*) sleep 4;;
esac
"""


def test_failures_limits_and_suspensions_are_told_as_they_happen_also_by_a_service(cluster, tmp_path):
    cluster.cancel_all()
    (script := cluster.folder / "troubled.sh").write_text(TROUBLED)
    array = submit(
        cluster, "--array=1-10", "--hold", "--job-name=a|b", "--mem=105M", "--time=1", script, tmp_path / "go"
    )
    options = ("--interval", "1", "--events", "all", "--on-flag", f"tee -a {tmp_path}/events", "--fail-on", "failure")
    with (
        serving_watches(tmp_path) as (service, to_service),
        Watching(array, *options, *to_service, env=cluster.environment()) as watching,
    ):
        watching.wait_for("The jobs are shown")
        cluster.run("scontrol", "release", f"{array}_[1-9]")
        assert "task 2 on " in watching.wait_for("ended in an error: exit code 3")
        cluster.run("scontrol", "suspend", f"{array}_7")
        watching.wait_for("1 suspended")
        assert "of its limit of 105 MiB" in watching.wait_for("task 8 on ")
        (tmp_path / "go").touch()
        watching.wait_for(f"scontrol update JobId={array} MinMemoryNode=210")
        assert "task 5 on " in watching.wait_for("may hit the time limit")
        # Slurm looks for tasks that have passed their limit only every half minute.
        cluster.run("scontrol", "update", f"JobId={array}_5", "EndTime=now")
        cluster.run("scancel", f"{array}_7", f"{array}_10")
        assert watching.end() == 3
        served = service.alerts()
    assert [line.strip() for line in watching.output if "flagged:" not in line][-7:] == [
        f"job {array} (a|b): 5 of 9 done, 4 failed{', 1 flagged' * ('flagged' in ''.join(watching.output))}",
        "ended in an error: 2",
        "was killed: 4",
        "was cancelled: 7",
        "hit the time limit: 5",
        "To submit again: --array=2,4,5,7,10",
        f"Where the time went: jobcast explain slurm:{array}",
    ]
    *events, end = map(json.loads, (tmp_path / "events").read_text().splitlines())
    expected = {("failure", "2", "error"), ("failure", "4", "killed"), ("failure", "5", "time_limit")}
    expected |= {("limit", "5", "time_limit"), ("limit", "8", "memory")}
    assert {(each["event"], each["task"], each["kind"]) for each in events if each["event"] != "flag"} == expected
    assert {(each["event"], each["task"], each["kind"]) for each in served} == expected
    assert "7" not in {each["task"] for each in events}
    assert (end["event"], end["resubmit"]) == ("end", "--array=2,4,5,7,10")


def test_nextflows_web_log_gets_its_hosts_from_slurm_and_a_retry_is_the_same_task(cluster):
    job = submit(cluster, "--job-name=nf-ALIGN_(s1)", "--nodelist=g2", "--wrap=sleep 60")
    slurm_cluster.wait_until(lambda: "R" in cluster.run("squeue", "-h", f"--jobs={job}", "--format=%t"), "its start")
    with Watching("nextflow:http://127.0.0.1:0", "--fail-on=failure", env=cluster.environment()) as watching:
        url = watching.wait_for("-with-weblog").split()[-1]
        for attempt, outcome in (
            (1, {"status": "FAILED", "exit": 137, "peak_rss": 2**30}),
            (2, {"status": "COMPLETED", "exit": 0}),
        ):
            trace = {"task_id": attempt, "process": "ALIGN", "name": "ALIGN (s1)", "native_id": job, "memory": 2**30}
            trace |= {"attempt": attempt, "start": 1e4 * attempt, "complete": 1e4 * attempt + 5e3, **outcome}
            for event in ("process_submitted", "process_completed"):
                httpx.post(url, json={"event": event, "trace": trace})
        httpx.post(url, json={"event": "completed"})
        assert watching.end() == 0
    output = "".join(watching.output)
    assert "task 1 (s1) on g2 ran out of memory: exit code 137" in output
    assert "withName: 'ALIGN' { memory = '2048 MB' }" in output
    assert "job ALIGN: 1 of 1 done" in output
