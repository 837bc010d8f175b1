"""The recorded site in the service: polled, pushed by an agent, and imported from its log."""

import json
import threading

import httpx
import pytest

from jobcast.service.background.feeds.scheduler import SchedulerFeed
from jobcast.service.background.refresher import Refresher
from jobcast.service.read_model.model import ReadModel
from jobcast.service.settings import ServiceSettings
from jobcast.store.store import Store
from tests.support.pbs_site import LOG, PbsSite
from tests.support.web import PlantedService, serving

pytestmark = pytest.mark.slow

NOW = 1798535044
TOKEN = "the-token-of-pushed"
SYSTEMS = {"polled": {"feed": "pbs"}, "pushed": {"token": TOKEN}, "logged": {"token": TOKEN + "2", "private_data": []}}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    site, database = PbsSite(folder / "site", "moment2"), folder / "jobs.sqlite"
    settings = ServiceSettings(database=str(database), systems=SYSTEMS)
    (folder / "20261229").write_text(LOG)
    (folder / "token").write_text(TOKEN)
    imported = site.run("import", folder / "20261229", "--system", "logged", "--db", database)
    assert imported.returncode == 0, imported.stderr
    with Store(database) as store, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", site.variables["PATH"])
        SchedulerFeed("polled", settings, store, threading.Event()).collect()
        service = PlantedService(settings, store, ReadModel(settings, store, lambda: NOW), b"")
        with serving(service, systems=SYSTEMS) as url:
            push = ("--system", "pushed", "--spool", folder / "spool", "--token-file", folder / "token", "--once")
            assert site.run("agent", "--server", url, *push).returncode == 0
            for system in ("polled", "pushed", "logged"):
                Refresher(store, system).refresh()
            service.read_model.reload()
            yield site, url, service


@pytest.mark.parametrize("system", ["polled", "pushed"])
def test_a_live_site_answers_as_its_login_node_does(served, system):
    site, url, _ = served
    there = ("--server", url, "--system", system)
    counts = httpx.get(f"{url}/api/v1/systems/{system}", trust_env=False).json()["counts"]
    assert (counts["running"], counts["used_cpus"]) == (8, 26)
    for ids in ([], ["8", "14.pbs1", "10[10]", "20", "6"]):
        remote = site.ask("wait", *ids, JOBCAST_SERVER=url, JOBCAST_SYSTEM=system)
        assert not any("from PBS itself" in note for note in remote["notes"])
        remote, local = remote["jobs"], site.ask("wait", *ids)["jobs"]
        assert [(job["job"], job["status"]) for job in remote] == [(job["job"], job["status"]) for job in local] != []
    # On a host without PBS too.
    answer = site.ask("would", site.script("mpi16.pbs"), *there, PATH="")
    (offer,) = (offer for offer in answer["offers"] if offer["start"])
    assert (offer["queue"], offer["limit_s"], answer["scheduler"]) == ("long", 240, "PBS")
    assert offer["finish"]["time"] <= offer["start"]["high"] + 300
    assert "at most 8 CPUs" in site.run("would", site.script("never.pbs"), *there).stdout


def test_a_job_past_its_forecast_has_an_interval_until_its_system_is_stale(served):
    store, settings = served[2].store, served[2].settings
    overdue, stale = (
        ReadModel(settings, store, lambda at=at: at).job("polled", "5") for at in (NOW + 200, NOW + 86400)
    )
    assert 90 < overdue.finish.high - overdue.finish.low < 240  # Its walltime.
    assert stale.finish is None


def test_with_only_a_log_a_request_must_be_like_one_that_ran(served):
    site, url, _ = served
    there = ("--server", url, "--system", "logged")
    offers = site.ask("would", "--cpus", "2", "--time", "1m", *there)["offers"]
    assert {offer["queue"] for offer in offers} == {"short", "long", "gpu"}
    offers = json.loads(site.run("would", "--cpus", "64", *there, "--json").stdout)["offers"]
    assert not any(offer["start"] for offer in offers)
    assert "no job that ran there asked for more than 24 CPUs" in str(offers)
    assert site.ask("finish", "8", *there)["jobs"][0]["started"] == 1798535453


@pytest.mark.parametrize("system", ["polled", "logged"])
def test_pages_take_either_form_of_an_id(served, system):
    with httpx.Client(base_url=served[1], trust_env=False) as http:
        for path in ("", "/jobs", "/track-record", "/jobs/8", "/jobs/8.pbs1", "/jobs/10[10]"):
            for root in ("/systems", "/api/v1/systems"):
                reply = http.get(f"{root}/{system}{path}")
                assert reply.status_code == 200, path
                assert "slurm" not in reply.text.lower()


def test_karnak_takes_either_form_of_an_id(served):
    for job in ("8", "8.pbs1", "10[10]"):
        reply = httpx.get(f"{served[1]}/karnak/system/polled/job/{job}/prediction/waittime.txt", trust_env=False)
        assert reply.status_code == 200, reply.text
