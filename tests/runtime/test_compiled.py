"""Kernels of a small program, run on a copy of jobcast that stands for an installation."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jobcast

pytestmark = pytest.mark.slow

PROGRAM = """
from jobcast.runtime.compiled import kernel
from other import OFFSET, Pair, scaled

@kernel
def total(pair):
    return scaled(pair.first) + OFFSET

print(total(Pair(first=1, second=2)))
"""
OTHER = """
from collections import namedtuple
from factors import FACTOR
from jobcast.runtime.compiled import kernel

OFFSET = 5
Pair = namedtuple("Pair", "first second")

@kernel
def scaled(number):
    return FACTOR * number
"""


@pytest.fixture
def run(tmp_path, write):
    shutil.copytree(Path(jobcast.__file__).parent, tmp_path / "jobcast", ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in {"program.py": PROGRAM, "other.py": OTHER, "factors.py": "FACTOR = 10"}.items():
        write(text, name)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}

    def run(is_disk_full=False, **variables):
        done = subprocess.run(
            [sys.executable, "-B", tmp_path / "program.py"],
            env=inherited | {"HOME": str(tmp_path / "home")} | variables,
            preexec_fn=lambda: is_disk_full and resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return int(done.stdout), done.stderr

    return run


def test_compiling_is_told_once_and_done_again_only_for_a_cut_file(run, tmp_path):
    first = run()
    assert first == (15, "Compiling, once after installing. This takes up to a minute.\n")
    (cached,) = tmp_path.rglob("__main__.total-*")
    cached.write_bytes(cached.read_bytes()[:2000])
    assert run() == first
    assert run() == (15, "")


def test_a_change_in_another_file_is_not_missed(run, tmp_path):
    assert run()[0] == 15
    for name, old, new, expected in [("other.py", "* number", "* -number", -5), ("factors.py", "10", "20", -15)]:
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
        assert run()[0] == expected


def test_with_nowhere_to_write_it_works_and_names_the_remedy(run):
    result, said = run(is_disk_full=True)
    assert result == 15
    (line,) = said.splitlines()
    assert "NUMBA_CACHE_DIR" in line


def test_what_the_owner_compiled_serves_a_user_who_can_write_nothing(run, tmp_path):
    run(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert run(is_disk_full=True, HOME=str(tmp_path / "another")) == (15, "")


def test_the_home_folder_keeps_what_the_installation_cannot(run, write):
    write("", "jobcast/__pycache__")
    assert "once" in run()[1]
    assert run() == (15, "")
