"""`jobcast watch slurm:` on a real Slurm. The tasks sleep, far longer on the node c2, and not at all once requeued."""

import pytest

import jobcast as api
from tests.support import slurm_cluster
from tests.support.command import assert_refused, jobcast
from tests.support.requirements import require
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
    assert watching.output[-1] == f"job {array}: 8 of 8 done\n"
    assert "squeue answers again\n" in watching.remarks


def test_what_is_no_array_is_refused(cluster):
    job = submit(cluster, "--wrap=true")
    assert_refused(jobcast("watch", f"slurm:{job}", env=cluster.environment()), "is no array", exit_code=2)
    assert_refused(jobcast("watch", "slurm:987654", env=cluster.environment()), "knows no such job array")
