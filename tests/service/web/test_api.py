"""The JSON API, mostly through the Python client."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
import time
import typing

import pytest
from prometheus_client.parser import text_string_to_metric_families

import jobcast
from jobcast import replies
from jobcast.client import protocol
from jobcast.core.watched import EVENTS_PATH
from jobcast.service.web import private_api
from jobcast.service.web.app import ROUTES, describe
from tests.support.readers import ROOT, epoch, java_tour, toured
from tests.support.requirements import require
from tests.support.watched import HANGING, as_body, bearer
from tests.support.web import HELD, PENDING, RUNNING, WAITING_JOBS, serving

PASSING_S = 60  # No bound lies in the past, so a low one moves with the clock. The waits here are hours.


@pytest.fixture
def client(url):
    return jobcast.Client(url)


@pytest.mark.slow
def test_systems_tell_live_from_stale_and_unheard(client):
    systems = {system.name: system for system in client.systems()}
    assert (systems["oak"].stale, systems["oak"].counts.waiting) == (False, WAITING_JOBS)
    assert systems["quiet"].stale
    assert systems["quiet"].counts.waiting > 0
    assert (systems["new"].as_of, systems["new"].counts) == (None, None)


def test_queues_add_up_to_their_system(client):
    queues, whole = client.queues("oak"), client.statistics("oak")
    assert {queue.name for queue in queues} == {"short", "long", "gpu"}
    assert sum(queue.counts.waiting for queue in queues) == whole.counts.waiting
    assert client.statistics("oak", "short").longest_s == 4 * 3600
    assert all(sum(waits.histogram.values()) == waits.jobs > 0 for waits in whole.waits)


def test_a_forecast_is_the_read_models_distribution_at_any_confidence(client, service):
    wait, now = service.read_model.wait("oak", PENDING), time.time()
    for confidence in (0.5, 0.83, 0.99):
        job = client.job("oak", PENDING, confidence=confidence, by=now + wait.quantile(0.8)[0])
        low, high = (now + bound[0] for bound in wait.interval(confidence))
        expected = (low, now + wait.median()[0], high)
        assert (job.start.low, job.start.time, job.start.high) == pytest.approx(expected, abs=PASSING_S)
        assert job.start.chance_by == pytest.approx(0.8, abs=0.01)
        assert job.wait.high_s == pytest.approx(job.start.high - time.time(), abs=PASSING_S)
        assert job.finish.time > job.start.time


def test_running_held_and_unknown_jobs_are_told_apart_in_one_call(client):
    answer = client.jobs([("oak", RUNNING), ("oak", HELD), ("oak", "0"), ("elm", PENDING), ("new", 1), ("ash", 1)])
    running, held, elsewhere = answer.jobs
    assert running.start is None
    assert running.finish.time > running.started
    assert (held.standing, held.start, held.wait) == ("held", None, None)
    assert (elsewhere.system, elsewhere.job) == ("elm", PENDING)
    assert [one.system for one in answer.missing] == ["oak", "new", "ash"]


def test_the_jobs_of_a_stale_system_have_no_forecast(client):
    jobs = [*client.waiting("quiet"), *client.jobs([("quiet", PENDING), ("quiet", RUNNING)]).jobs]
    assert [(job.stale, job.wait, job.start, job.finish) for job in jobs] == [(True, None, None, None)] * 3


def test_pages_of_waiting_jobs_join_up_in_queue_order(client):
    jobs = list(client.waiting("oak"))
    assert [job.position for job in jobs] == list(range(1, WAITING_JOBS + 1))
    assert [job.job for job in client.waiting("oak", search=PENDING)] == [PENDING]
    assert {job.queue for job in client.waiting("oak", queue="gpu")} == {"gpu"}


def test_a_hypothetical_job_is_ranked_across_systems(client):
    ranking = client.would(cpus=2, limit_s=6 * 3600, locations=["oak", ("elm", "long"), ("ash", "long"), "oak"])
    offered, refused = ranking.queues[:3], ranking.queues[3:]
    assert (offered[0].system, offered[0].queue) == ("elm", "long")  # It is idle, and oak is full.
    assert offered[1].wait.median_s <= offered[2].wait.median_s + 60
    assert {(one.system, one.queue) for one in refused} == {("oak", "short"), ("ash", "long")}
    assert all(one.unavailable and one.start is None for one in refused)


def test_a_quiet_system_never_ranks_first(client):
    queues = client.would(cpus=1, limit_s=600, locations=[("quiet", "long"), ("oak", "short")]).queues
    assert [(one.system, one.stale) for one in queues] == [("oak", False), ("quiet", True)]


@pytest.mark.parametrize(
    ("options", "groups"),
    [
        ({}, [None, None, None]),
        ({"format": "group", "groups": 2}, ["1", "1", "2"]),
        ({"format": "labels"}, ["Fast", "Fast", "Medium"]),
        ({"format": "labels", "labels": ["now", "später"]}, ["now", "now", "später"]),
        ({"format": "colour"}, ["Blue", "Blue", "Yellow"]),
    ],
)
def test_the_four_formats(client, options, groups):
    places = [("oak", "long"), ("elm", "long"), ("elm", "short"), ("quiet", "long")]
    ranking = client.would(cpus=1, limit_s=600, locations=places, **options)
    assert [one.group for one in ranking.queues] == [*groups, None]


def test_the_client_raises_one_error_for_each_kind_of_failure(client):
    with pytest.raises(jobcast.UsageError, match="confidence"):
        client.job("oak", PENDING, confidence=90)
    with pytest.raises(jobcast.RefusedError, match="ash") as refusal:
        client.queues("ash")
    assert refusal.value.status == 404
    with pytest.raises(jobcast.UnavailableError, match="new"):
        client.job("new", 1)


@pytest.mark.parametrize("address", ["ftp://127.0.0.1", "http://", "http://127.0.0.1:port", "http://a:b@127.0.0.1"])
def test_the_client_refuses_what_is_no_address(address):
    with pytest.raises(jobcast.UsageError, match="address"):
        jobcast.Client(address)


def test_the_client_takes_the_script_and_options_of_would(client, write):
    script = write("#!/bin/sh\n#SBATCH -t 20 -G a100:1 -a 1-9%1\n")
    (array,) = client.would(script, partition="gpu", locations="oak").queues
    assert (array.queue, array.limit_s) == ("gpu", 1200)
    assert array.start.time < array.last_start.time < array.finish.time
    (refused,) = client.would(script, gpus="a100:99", locations=[("oak", "gpu")]).queues
    assert "a100 GPUs" in refused.unavailable
    with pytest.raises(jobcast.RefusedError, match="signed in"):
        client.would(qos="normal")


@pytest.mark.server
def test_the_java_client_reads_what_the_python_one_does(client, url):
    tour, job = java_tour(url, "oak", PENDING, 'a "b"\\', "später"), client.job("oak", PENDING, confidence=0.8)
    assert toured(tour, "job") == [[PENDING, "pending", "short", "4"]]
    for subject, moment in (("start", job.start), ("finish", job.finish)):
        assert list(map(epoch, toured(tour, subject)[0])) == pytest.approx(
            [moment.low, moment.time, moment.high], abs=PASSING_S
        )
    assert ["quiet", "stale"] in toured(tour, "system")
    assert toured(tour, "queue") == [[queue.name, str(queue.counts.waiting)] for queue in client.queues("oak")]
    assert toured(tour, "waiting") == [[job.job] for job in list(client.waiting("oak"))[:3]]
    assert [float(cells[1]) for cells in toured(tour, "record")] == [one.coverage for one in client.track_record("oak")]
    assert {'a "b"\\', "später"} <= {cells[2] for cells in toured(tour, "would")}


def test_the_java_client_needs_no_scheme_on_loopback_and_passes_on_a_refusal(url):
    result = java_tour(url.replace("http://127.0.0.1", "localhost"), "oak", "no such")
    assert result.returncode == 1
    assert result.stderr.startswith("404: ")
    assert "no such" in result.stderr


def test_health_and_readiness(web):
    assert web.get("/healthz").text == "ok\n"
    assert (web.head("/healthz").status_code, web.head("/healthz").content) == (200, b"")
    assert web.get("/readyz").json()["ready"]


def test_gauges_agree_with_the_api_and_cover_the_dashboard(client, web):
    whole = next(one for one in client.track_record("oak") if one.queue is None)
    wait = client.would(cpus=1, limit_s=3600, locations=[("oak", "short")]).queues[0].wait
    samples = [one for family in text_string_to_metric_families(web.get("/metrics").text) for one in family.samples]

    def values(name, **labels):
        return [one.value for one in samples if one.name == f"jobcast_{name}" and labels.items() <= one.labels.items()]

    assert values("forecast_wait_seconds", system="oak", partition="short", bound="median") == [wait.median_s]
    assert whole.coverage in values("coverage_ratio", system="oak", partition="(all)")
    assert sum(values("jobs", system="oak", state="waiting")) == WAITING_JOBS
    assert (values("feed_stale", system="quiet"), values("jobs", system="quiet")) == ([1], [])

    dashboard = json.loads((ROOT / "integrations/grafana/jobcast.json").read_text())
    for query in (target["expr"] for panel in dashboard["panels"] for target in panel["targets"]):
        name = re.search(r"jobcast_(\w+)", query)[1]
        assert values(name, **dict(re.findall(r'(\w+)="([^$"]+)"', query))), query


@pytest.mark.parametrize(("job", "has_forecast"), [(PENDING, True), (RUNNING, False), ("0", False)])
def test_the_open_ondemand_card_shows_a_forecast_only_while_the_job_waits(url, job, has_forecast):
    require(shutil.which("erb"), "Ruby")
    command = [
        shutil.which("erb"),
        "cluster_id=oak",
        f"job_id={job}",
        ROOT / "integrations/open-ondemand/info.html.erb",
    ]
    card = subprocess.run(command, env={"JOBCAST_SERVER": url}, capture_output=True, text=True, check=True).stdout
    assert ("Expected start" in card and f'href="{url}/systems/oak/jobs/{job}"' in card) == has_forecast
    assert bool(card.strip()) == has_forecast


def test_the_description_has_only_public_routes_and_every_type_that_the_client_returns_can_be_imported(web):
    def types_in(hint):
        inner = typing.get_type_hints(hint).values() if dataclasses.is_dataclass(hint) else typing.get_args(hint)
        return set(filter(dataclasses.is_dataclass, [hint])).union(*map(types_in, inner))

    paths = web.get("/api/v1/openapi.json").json()["paths"]
    assert "/api/v1/forecasts/queued" in paths
    assert paths.keys().isdisjoint(route.path for route in private_api.router.routes)
    methods = [method for name, method in vars(jobcast.Client).items() if not name.startswith("_")]
    returned = set().union(*(types_in(typing.get_type_hints(method)["return"]) for method in methods))
    returned |= types_in(replies.JobsAnswer) | types_in(replies.OffersAnswer)  # Of jobcast.wait and its like.
    assert returned == {getattr(replies, name) for name in replies.__all__}


@pytest.mark.slow
def test_generated_requests_get_no_server_error_and_replies_match_the_description(service, web, tmp_path):
    (job_id,) = web.post(EVENTS_PATH, content=as_body(HANGING), headers=bearer("ada")).json()["ids"].values()
    names = f'[parameters]\n"path.system" = "oak"\n"path.job" = "{PENDING}"\n"path.id" = "{job_id}"\n'
    (tmp_path / "schemathesis.toml").write_text(names)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples=12", "--seed=0", "--phases=fuzzing", "--generation-database=none"]
    (tmp_path / "all.json").write_text(json.dumps(describe([*ROUTES, *private_api.router.routes])))
    with serving(service) as url:
        command = [sys.executable, "-m", "schemathesis.cli", "run", "all.json", "--url", url]
        options += ["--suppress-health-check=all", "--request-timeout=300"]  # A first request may compile.
        options += [f"--header=Authorization: {bearer('ada')['Authorization']}"]
        options += [f"--header={protocol.HEADER}: {protocol.VERSION}"]
        result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"Tested: 18\b", result.stdout), result.stdout


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("{}", "application/x-www-form-urlencoded", "Content-Type: application/json"),
        ('{"job":', "application/json", "not JSON at character 7"),
        ('{"job": {"cores": 1}}', "application/json", "job.cores: there is no such field"),
    ],
)
def test_a_refusal_says_what_to_change(web, body, kind, words):
    reply = web.post("/api/v1/forecasts/hypothetical", content=body, headers={"Content-Type": kind})
    assert words in reply.json()["error"]
