"""`wait`, `would` and `finish` on a scheduler that an outside package adds through an entry point."""

import os
import shutil
from pathlib import Path

import pytest

import jobcast
from jobcast.service.settings import SystemSettings
from tests.support import command


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """As pip leaves a package, on a host with no other scheduler."""
    shutil.copy(Path(__file__).with_name("toy_scheduler.py"), tmp_path)
    (metadata := tmp_path / "toy-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[jobcast.backends]\ntoy = toy_scheduler:BACKEND\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    for name in ("PATH", "JOBCAST_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("JOBCAST_SERVER", "")


def test_a_program_gets_starts_and_finishes():
    answer = jobcast.wait()
    (job,) = answer.jobs
    assert (answer.system, answer.scheduler, job.job, job.why) == ("toybox", "Toy", "b.toy", "the box is full")
    assert answer.time + 60 < job.start.time <= answer.time + 3600
    running, pending = jobcast.finish(["a", "b"]).jobs
    assert answer.time < running.finish.time < pending.finish.time
    with pytest.raises(jobcast.JobcastError, match=r"no job c\.toy"):
        jobcast.wait("c")


def test_the_command_speaks_of_that_scheduler():
    result = command.jobcast("wait", "b")
    assert "TOY SAYS" in result.stdout, result.stderr
    assert "slurm" not in (result.stdout + result.stderr).lower()


def test_a_service_can_poll_it():
    assert SystemSettings(feed="toy").feed == "toy"
    with pytest.raises(ValueError, match="slurmrestd, pbs, toy"):
        SystemSettings(feed="tyo")


def test_a_variable_chooses_among_schedulers(monkeypatch):
    monkeypatch.setenv("JOBCAST_SCHEDULER", "slurm")
    with pytest.raises(jobcast.UnavailableError, match="cannot find Slurm"):
        jobcast.wait()
    monkeypatch.setenv("JOBCAST_SCHEDULER", "tyo")
    with pytest.raises(jobcast.UsageError, match="toy, not 'tyo'"):
        jobcast.wait()


def test_the_best_partition_neither_preempts_nor_idles_gpus_even_if_those_start_sooner():
    answer = jobcast.would()
    assert answer.offers[-1].partition == answer.best == "plain"
    assert answer.offers[0].start.time + 60 < answer.offers[-1].start.time
    assert command.jobcast("would", "--best").stdout == "plain\n"


def test_a_partition_that_is_named_or_needed_can_be_the_best(tmp_path):
    (script := tmp_path / "job").write_text("spot")
    answer = jobcast.would(script)
    assert (answer.best, len(answer.offers)) == ("spot", 3)
    assert jobcast.would(partition="plain,gpu").best == "gpu"
    assert jobcast.would(gpus=1).best == "gpu"


def test_a_job_that_fits_only_such_partitions_has_no_best():
    result = command.jobcast("would", "--time", "7000", "--best")
    command.assert_refused(result, "--partition", "spot: jobs in this partition may be preempted")
