import time
from pathlib import Path

import pytest

from jobcast.backends.slurm.commands import SlurmError, SlurmTimeoutError, run_command
from jobcast.backends.slurm.scheduler import Slurm
from jobcast.core.cluster import Settings
from jobcast.core.errors import UsageError
from jobcast.core.scheduler import SpanTooLongError


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:/bin:/usr/bin")

    def write(program, body):
        (tmp_path / program).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / program).chmod(0o755)

    return write


def test_a_users_settings_do_not_reach_slurm(install, monkeypatch):
    for name in ("SQUEUE_USERS", "SACCT_FORMAT", "SLURM_TIME_FORMAT", "SLURM_CLUSTERS", "SLURM_CONF"):
        monkeypatch.setenv(name, "a,b")
    install("squeue", "env")
    assert [line for line in run_command(["squeue"]).splitlines() if "a,b" in line] == ["SLURM_CONF=a,b"]


def test_a_hung_wrapper_is_ended_with_its_children(install, monkeypatch, tmp_path):
    monkeypatch.setenv("JOBCAST_SLURM_TIMEOUT", "1")
    install("squeue", f"sleep 600 & echo $! > {tmp_path}/child; wait")
    with pytest.raises(SlurmTimeoutError, match="squeue did not answer in 1 s"):
        run_command(["squeue"])
    time.sleep(0.2)
    status = Path(f"/proc/{(tmp_path / 'child').read_text().strip()}/stat")
    assert not status.exists() or status.read_text().split()[2] == "Z"


def test_an_error_is_not_taken_for_an_empty_history(install):
    install("sacct", "echo 'sacct: error: Problem talking to the database: Connection refused' >&2")
    with pytest.raises(SlurmError, match="sacct failed: Problem talking"):
        run_command(["sacct"])


def test_a_missing_command_says_where_to_run(install):
    with pytest.raises(SlurmError, match="login node"):
        run_command(["no-such-squeue"])


@pytest.mark.parametrize("text", ["soon", "0", "nan"])
def test_a_bad_timeout_is_refused(monkeypatch, text):
    monkeypatch.setenv("JOBCAST_SLURM_TIMEOUT", text)
    with pytest.raises(UsageError, match="JOBCAST_SLURM_TIMEOUT"):
        run_command(["true"])


def test_a_refused_range_of_history_asks_for_a_shorter_one():
    def refuse(command):
        raise SlurmError("sacct failed: Too wide of a date range in query")

    with pytest.raises(SpanTooLongError):
        Slurm(refuse).history(Settings("oak"), 0, 10**6)
