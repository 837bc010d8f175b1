"""On a strict login node, a command works or gives one line with the remedy."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from jobcast.synthetic.jobs import synthetic_jobs
from tests.support.command import assert_refused

# Limits on processes do not bind root. The stranger keeps root's access to files, as Python may be in root's home.
STRANGER = "setpriv --reuid=54321 --regid=54321 --clear-groups --inh-caps=+dac_override --ambient-caps=+dac_override"
BACKTEST = "backtest jobs.csv --warmup 3d --model default --model recent --model plan"


@pytest.fixture(scope="module")
def folder():
    with tempfile.TemporaryDirectory() as name:  # The stranger may not enter pytest's.
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def shell(folder):
    synthetic_jobs(days=4).jobs.write_csv(folder / "jobs.csv")
    as_a_user = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}

    def shell(arguments, limit=""):
        user = STRANGER.split() if limit.startswith("-u") and os.geteuid() == 0 else []
        line = f'ulimit {limit or "-c 0"}; exec "$0" -m jobcast {arguments}'
        command = [*user, "bash", "-c", line, sys.executable]
        return subprocess.run(command, cwd=folder, env=as_a_user, capture_output=True, text=True, timeout=300)

    return shell


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["-v 1000000", "-u 12"])
def test_a_backtest_works_under_a_login_nodes_limit(shell, limit):
    if limit.startswith("-u") and os.geteuid() != 0:
        pytest.skip("needs root, to become a user with no other processes")
    done = shell(BACKTEST, limit)
    assert done.returncode == 0, done.stderr
    assert done.stdout == shell(BACKTEST).stdout


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["-v 150000", "-v 250000", "-v 400000", "-u 1", "-u 3"])
def test_a_limit_that_is_too_tight_is_named(shell, limit):
    assert_refused(shell(BACKTEST, limit), f"ulimit {limit}", "batch job")


def test_a_refusal_under_a_limit_keeps_its_words_and_exit_code(shell):
    assert_refused(shell("stats jobs.csv --map submit", "-v 1000000"), "NAME=VALUE", exit_code=2)


@pytest.mark.parametrize("arguments", ["--version", "--help", "stats jobs.csv --json", "convert jobs.csv -"])
def test_a_full_disk_under_standard_output_is_named(shell, arguments):
    assert_refused(shell(f"{arguments} >/dev/full"), "No space left on device")
