"""`jobcast wait`, `would` and `finish` against a service, on a host that has no Slurm."""

import gc
import json
import re
import sys
from subprocess import CompletedProcess

import pytest

from jobcast.cli.main import main
from tests.support.command import assert_refused
from tests.support.web import HELD, OWNER, PENDING, RUNNING, WAITING_JOBS, serving


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(gc, "set_threshold", lambda _: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jobcast", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return CompletedProcess(arguments, stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def site_file(tmp_path, url):
    path = tmp_path / "etc" / "jobcast" / "client.toml"
    path.parent.mkdir(parents=True)
    path.write_text(f'server = "{url}"\nsystem = "oak"\n')
    return path


def test_wait_and_finish_give_the_services_forecasts(run, url, web):
    at_oak = ["--server", url, "--system", "oak", "--confidence", "70", "--json"]
    waiting, held = json.loads(run("wait", f"{PENDING},{HELD}", *at_oak).stdout)["jobs"]
    (running,) = json.loads(run("finish", RUNNING, *at_oak).stdout)["jobs"]
    for job, event in ((waiting, "start"), (running, "finish")):
        served = web.get(f"/api/v1/systems/oak/jobs/{job['job']}?confidence=0.7").json()
        assert job[event]["high"] == pytest.approx(served[event]["high"], abs=1)
    assert (held["status"], held["start"]) == ("held", None)


def test_one_file_sends_everybody_to_the_service(run, site_file):
    assert run("would", "--cpus", "2", "--time", "12h", "--best").stdout == "long\n"
    assert run("would", "--cpus", "2", "--format", "colour").stdout.split()[2] == "Blue"
    assert re.search(r"^Fast +\w+ \(in \d+ \w+", run("would", "--cpus", "2", "--format", "labels").stdout, re.MULTILINE)
    assert "higher priority" in run("wait", PENDING).stdout
    assert "does not know who you are" in run("would", "--account", "physics").stderr


def test_slurm_can_still_be_asked_directly(run, site_file, monkeypatch):
    assert_refused(run("wait", "--server", "none"), "cannot find Slurm")
    monkeypatch.setenv("JOBCAST_SERVER", "")
    assert_refused(run("wait"), "cannot find Slurm")


def test_slurm_lists_my_jobs_and_the_service_forecasts_them(run, site_file, tmp_path):
    ids = [PENDING, *(str(8_000_000 + number) for number in range(WAITING_JOBS - 3))]
    (tmp_path / "squeue").write_text(f"#!/bin/sh\nprintf '%s\\n' {' '.join(ids)}\n")
    (tmp_path / "squeue").chmod(0o755)
    jobs = json.loads(run("wait", "--json").stdout)["jobs"]
    assert {job["job"] for job in jobs} == set(ids)
    assert {(job["name"], job["user"]) for job in jobs} == {(None, None)}  # Only an owner who is signed in is told.


def test_the_doctor_checks_the_service(run, site_file, url):
    service, slurm = json.loads(run("doctor", "--json").stdout)["findings"]
    assert (service["seen"], slurm["verdict"]) == (f"oak at {url}", "limited")
    failed = run("doctor", "--system", "ash")
    assert (failed.returncode, "there is no system 'ash'" in failed.stdout) == (1, True)


def test_arrays_and_heterogeneous_scripts_reach_the_service(run, site_file, tmp_path):
    one, array = (json.loads(run("would", "-p", "short", "--json", *more).stdout) for more in ([], ["-a", "1-50%1"]))
    assert array["offers"][0]["last_start"]["time"] > one["offers"][0]["finish"]["time"]
    (tmp_path / "job").write_text("#!/bin/sh\n#SBATCH -c 2\n#SBATCH hetjob\n#SBATCH -p gpu -G 99\n")
    assert_refused(run("would", str(tmp_path / "job"), "--best"), "part 1 does not fit")
    assert_refused(run("would", "--refresh", "--system", "oak"), "do not go with a service", exit_code=2)


def test_a_login_reaches_the_proxy_and_then_the_service_knows_my_jobs(run, service, monkeypatch):
    monkeypatch.setenv("JOBCAST_AUTHORIZATION", OWNER)
    privacy = {"private": True, "trusted_proxies": ["127.0.0.1/32"], "identity_header": "Authorization"}
    with serving(service, privacy=privacy) as url:
        jobs = json.loads(run("wait", "--server", url, "--system", "oak", "--json").stdout)["jobs"]
    assert len(jobs) == 3
    assert PENDING in {job["job"] for job in jobs}


def test_failures_are_one_line(run, url, site_file):
    assert_refused(run("wait", "404"), "no job 404")
    assert_refused(run("wait"), "signed in")
    assert_refused(run("would", "--partition", "huge"), "no partition 'huge'", exit_code=2)
    assert_refused(run("wait", "1", "--server", f"{url}/elsewhere"), "answered 404")
    site_file.write_text(f'server = "{url}"')
    assert_refused(run("wait", "1"), "--system", "elm, new, oak, quiet", exit_code=2)
    site_file.write_text("server = 8080")
    assert_refused(run("wait", "1"), "client.toml", "quoted text")
