import shlex
import subprocess
import sys

import pytest

from jobcast.runtime.libraries import explained_load_failures, missing_extra
from tests.support.command import assert_refused

# Each makes the real library fail, in its own way, as it would on such a host.
NO_OPENMP = """
import ctypes
def load(name): raise OSError("libgomp.so.1: cannot open shared object file: No such file or directory")
ctypes.cdll.LoadLibrary = load
"""
OLD_PROCESSOR = """
import collections, importlib.util, pathlib, sys
path = pathlib.Path(importlib.util.find_spec("polars").origin).with_name("_cpu_check.py")
spec = importlib.util.spec_from_file_location("polars._cpu_check", path)
check = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(check)
flags = check._read_cpu_flags()
check._read_cpu_flags = lambda: dict.fromkeys(flags, False)
"""
COMMAND = """
from jobcast.cli.main import app, main
app.command("load")(lambda: __import__("polars") and __import__("lightgbm"))
main()
"""


@pytest.mark.parametrize(("host", "remedy"), [(NO_OPENMP, "libgomp1"), (OLD_PROCESSOR, "polars[rtcompat]")], ids=len)
def test_a_library_that_cannot_load_names_its_remedy(host, remedy):
    command = [sys.executable, "-c", host + COMMAND, "load"]
    assert_refused(subprocess.run(command, capture_output=True, text=True, check=False), remedy)


@pytest.mark.parametrize(
    ("installer", "marker", "command"),
    [
        ("pip", "pyvenv.cfg", [sys.executable, "-m", "pip", "install"]),
        ("uv", "uv-receipt.toml", ["uv", "pip", "install", "--python", sys.executable]),
        ("pip", "pipx_metadata.json", ["pipx", "inject", "jobcast"]),
    ],
)
def test_a_missing_extra_names_its_packages_and_the_installer_in_use(write, monkeypatch, installer, marker, command):
    requirements = "Requires-Dist: numpy\nRequires-Dist: psycopg[binary]>=3.2; extra == 'postgres'\n"
    write(f"Name: jobcast\nVersion: 1\n{requirements}", "jobcast/jobcast-1.dist-info/METADATA")
    write(installer, "jobcast/jobcast-1.dist-info/INSTALLER")
    prefix = write("", f"jobcast/{marker}").parent
    monkeypatch.syspath_prepend(prefix)
    monkeypatch.setattr(sys, "prefix", str(prefix))
    advice = str(missing_extra("postgres", "PostgreSQL")).partition("run: ")[2]
    assert shlex.split(advice) == [*command, "psycopg[binary]>=3.2"]


def test_other_failures_pass_through():
    with pytest.raises(OSError, match="disk full"), explained_load_failures():
        raise OSError("disk full")
