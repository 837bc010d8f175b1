"""What every `Scheduler` promises. Each replays a real cluster with running, queued, held and dependent jobs."""

import subprocess
import sys
from dataclasses import dataclass, replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from jobcast.backends import backend_named, local_scheduler
from jobcast.client.feed_reports import Report, decode_report, encode_report
from jobcast.core.cluster import QUEUE_SCHEMA, Blocker
from jobcast.core.errors import InputError, UnavailableError, UsageError
from jobcast.core.jobs import JOB_SCHEMA, short_id
from jobcast.core.scheduler import SchedulerTimeoutError
from jobcast.waits.cluster.fit import Misfit, place
from jobcast.waits.cluster.state import ClusterState
from tests.support.pbs_site import PbsSite
from tests.support.slurm_recordings import recorded_slurm


@dataclass(frozen=True)
class Dialect:
    programs: tuple[str, ...]
    refusal: str
    partition: str
    script: str
    """Two nodes with 4 CPUs and 2 GB each for 20 minutes, as an array of ten of which two run at once."""
    bad_directive: str


DIALECTS = {
    "slurm": Dialect(
        ("squeue", "scontrol", "sacct", "sacctmgr"),
        "slurm_load_jobs error: Unable to contact slurm controller (connect failure)",
        "short",
        "#SBATCH -N 2 --ntasks-per-node=4 --mem=2G\n#SBATCH -t 20 -J fit --array=1-10%2",
        "#SBATCH --time=soon",
    ),
    "pbs": Dialect(
        ("qstat", "pbsnodes", "pbs_rstat"),
        "qstat: cannot connect to server pbs1 (errno=15010)",
        "long",
        "#PBS -l select=2:ncpus=4:mem=2gb,place=scatter\n#PBS -l walltime=20:00 -N fit -J 1-10%2",
        "#PBS -l walltime=soon",
    ),
}


@pytest.fixture(params=DIALECTS)
def name(request):
    return request.param


@pytest.fixture
def scheduler(name, tmp_path, monkeypatch):
    if name == "slurm":
        return recorded_slurm("24.11")
    for variable, value in PbsSite(tmp_path / "site", "moment2").variables.items():
        monkeypatch.setenv(variable, value)
    return local_scheduler()


@pytest.fixture
def cluster(scheduler):
    settings = scheduler.settings()
    return scheduler.snapshot(settings, scheduler.policies(settings))


@pytest.fixture
def install(name, tmp_path, monkeypatch):
    """Make each of the scheduler's programs do this, on a host that has no others."""

    def install(body):
        for program in DIALECTS[name].programs:
            (tmp_path / program).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / program).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        return local_scheduler()

    return install


def test_a_snapshot_is_whole(scheduler, cluster):
    queue, hosts = cluster.queue, {node.name for node in cluster.nodes}
    assert (queue.schema, cluster.notes, cluster.settings.scheduler) == (QUEUE_SCHEMA, (), scheduler.name)
    assert queue["job"].is_unique().all()
    assert queue["submit"].is_sorted()
    assert not any(queue[column].has_nulls() for column in ("submit", "state", "held", "user", "queue", "cpus"))
    assert set(queue["queue"]) <= cluster.partitions.keys()
    assert set(queue["hosts"].explode().drop_nulls()) <= hosts
    assert all(node.partitions <= cluster.partitions.keys() for node in cluster.nodes)
    assert {bool(one.hosts) and one.hosts <= hosts and one.start < one.end for one in cluster.reservations} == {True}
    assert sum(partition.is_default for partition in cluster.partitions.values()) == 1


def test_times_agree_with_states(cluster):
    states = cluster.queue.partition_by("state", as_dict=True)
    pending, running, ended = states["pending",], states["running",], states["completed",]
    assert pending["start"].count() == pending["end"].count() == running["end"].count() == 0
    assert running.select((pl.col("submit") <= pl.col("start")).all(ignore_nulls=False)).item()
    assert ended.select((pl.col("start") <= pl.col("end")).all(ignore_nulls=False)).item()
    assert running["start"].max() <= cluster.now
    assert running.filter(~pl.col("suspended"))["hosts"].list.len().min() >= 1


def test_what_a_job_waits_for_is_typed(cluster):
    pending = cluster.queue.filter(state="pending")
    assert {Blocker.QUEUED, Blocker.HELD, Blocker.DEPENDENCY} <= set(pending["blocker"])
    assert not pending["explanation"].has_nulls()
    awaited = pending.filter(blocker="dependency")["dependencies"].explode().struct.field("job")
    assert set(awaited) <= {*cluster.queue["job"], *cluster.queue["number"], *cluster.queue["array"]} - {None}


def test_an_array_is_its_tasks(cluster):
    tasks = cluster.queue.drop_nulls("array")
    assert tasks["task"].sort().to_list() == list(range(1, tasks.height + 1))
    assert set(tasks.filter(state="pending")["throttle"]) == {2}


def test_a_snapshot_survives_the_way_to_a_service(cluster):
    sent = decode_report(encode_report(Report(cluster))).cluster
    assert_frame_equal(sent.queue, cluster.queue)
    assert replace(sent, queue=None) == replace(cluster, queue=None)


def test_history_has_ended_attempts(scheduler, cluster):
    jobs = scheduler.history(cluster.settings, cluster.now - 3600, cluster.now).jobs.drop_nulls("end")
    assert jobs.schema == JOB_SCHEMA
    assert "completed" in jobs["state"]
    assert not jobs.select("job", "submit").is_duplicated().any()
    both = jobs.join(cluster.queue.drop_nulls("end"), on=["job", "submit", "start", "state", "user", "cpus"])
    assert both.height == cluster.queue["end"].count() > 0


def test_ids_are_taken_as_they_are_shown(scheduler, cluster):
    for ids in cluster.queue.select("job", short=short_id(pl.col("job"))):
        assert scheduler.parse_ids([",".join(ids)]) == ids.to_list()
    for text in ("", "-1", "--help", "1;2", "job"):
        with pytest.raises(UsageError, match="not a job id"):
            scheduler.parse_ids([text])


def test_a_script_asks_for_the_same_in_each_dialect(name, scheduler, cluster, write):
    dialect, index = DIALECTS[name], ClusterState(cluster).index
    script = write(f"#!/bin/sh\n{dialect.script}\nwork\n")
    request = scheduler.parse_request(script, {}).request
    job = place(index, request, cluster.partitions[dialect.partition])
    assert (job.cpus, job.nodes, job.memory_mb, job.limit_s) == (8, 2, 4096, 1200)
    assert (request.name, request.array_tasks, request.throttle) == ("fit", 10, 2)
    request = scheduler.parse_request(script, {"time": "5m", "cpus": "6"}).request
    job = place(index, request, cluster.partitions[dialect.partition])
    assert (job.cpus, job.limit_s) == (6, 300)
    for options in ({"time": "9d"}, {"cpus": "999"}, {"mem": "999G"}, {"gpus": "1"}):
        request = scheduler.parse_request(script, options).request
        assert isinstance(place(index, request, cluster.partitions[dialect.partition]), Misfit)


def test_a_bad_request_is_refused_with_its_place(name, scheduler, write):
    assert DIALECTS[name].bad_directive.startswith(backend_named(name).directive)
    with pytest.raises(InputError, match=r"line 2.*'soon'"):
        scheduler.parse_request(write(f"#!/bin/sh\n{DIALECTS[name].bad_directive}\n"), {})
    for options in ({"cpus": "many"}, {"cpus": "0"}, {"colour": "red"}):
        with pytest.raises(UsageError):
            scheduler.parse_request(None, options)


def test_it_is_found_by_its_programs_and_without_heavy_imports(name, install, tmp_path):
    assert install(f": >{tmp_path}/asked").name.lower() == name
    code = "import sys; from jobcast.backends import local_scheduler as find; find().parse_request(None, {});"
    subprocess.run([sys.executable, "-c", f"{code} sys.exit('polars' in sys.modules)"], check=True)
    assert not (tmp_path / "asked").exists()


def test_a_dead_server_is_no_empty_queue(name, install, cluster):
    scheduler = install(f"echo '{DIALECTS[name].refusal}' >&2; exit 1")
    for ask in (scheduler.settings, scheduler.pending_ids, lambda: scheduler.snapshot(cluster.settings, None)):
        with pytest.raises(UnavailableError, match="connect"):
            ask()


def test_a_reply_that_is_not_the_schedulers_is_an_error(install):
    with pytest.raises(UnavailableError, match="cannot read"):
        install("echo 'Down for maintenance'").settings()


def test_every_call_has_a_timeout(name, install, monkeypatch):
    monkeypatch.setenv(f"JOBCAST_{name.upper()}_TIMEOUT", "0.05")
    with pytest.raises(SchedulerTimeoutError, match=r"0\.05 s"):
        install("/bin/sleep 30").settings()
