"""Privacy, identity, tokens and limits."""

import logging
import re
import time
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import quote

import httpx
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobcast.client import protocol
from jobcast.core.jobs import job_table
from jobcast.core.watched import EVENTS_PATH
from jobcast.service.background.refresher import Refresher
from jobcast.service.read_model.model import ReadModel
from jobcast.service.settings import ServiceSettings
from jobcast.service.web.app import create_app
from jobcast.service.web.limits import RateLimit
from jobcast.store.database import Database, DatabaseUnavailableError
from jobcast.store.store import Store
from tests.support import clusters
from tests.support.watched import HANGING, as_body, bearer
from tests.support.web import ENDED, HELD, LIMITED, OTHER, OWNER, PENDING, RUNNING, SECRET, TOKENS, service_of, serving

PROXY = {"trusted_proxies": ["127.0.0.1/32"]}
JOBS = (PENDING, RUNNING, HELD, LIMITED, ENDED)
OPEN_ROUTES = {"/healthz", "/readyz", "/static/{name}"}


@contextmanager
def visiting(service, **settings):
    with serving(service, **settings) as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        client.event_hooks = {"request": [lambda request: request.headers.update({protocol.HEADER: protocol.VERSION})]}
        yield client


def signed_in(user):
    return {"X-Remote-User": user}


def karnak_paths(job):
    paths = ["system/status", "system/oak/status", "system/oak/queue/short/summary", "waittime/index"]
    for generation in ("", "v2/starttime/"):
        paths += [f"{generation}system/oak/job/waiting", f"{generation}system/oak/job/{job}/prediction/starttime"]
    pages = ["index.html", "waittime/predict_form.html", "v2/waittime/predict.html?queue=short@oak&queue=gpu@oak"]
    return [*(f"{path}.{form}" for path in paths for form in ("txt", "xml", "html", "json")), *pages]


def every_request(service, watched_id="0"):
    """The route, method, path and body of requests that reach every route there is, for each kind of job."""
    found = []
    for job in JOBS:
        shapes = [{"cpus": 2}, {"cpus": 64}, {"gpus": 1, "gpu_type": "none"}, {"qos": "none"}, {"reservation": "none"}]
        bodies = {
            "/api/v1/forecasts/hypothetical": [{"job": shape} for shape in shapes],
            "/api/v1/forecasts/queued": [{"jobs": [{"system": "oak", "job": job}]}],
            "/api/v1/systems/{system}/answers/wait": [{"jobs": [job]}, {"jobs": [job], "finishes": True}, {}],
            "/api/v1/systems/{system}/answers/would": [{"job": shape} for shape in shapes],
            "/api/v1/systems/{system}/reports": [{}],
            "/karnak/{path:path}": [{}],
            EVENTS_PATH: [{}],
            "/watched/session": [{}],
        }
        for route in create_app(service.settings, service.store, service.read_model).routes:
            name = "site.css" if route.path.startswith("/static") else "oak"
            path = route.path.replace("{path:path}", "").format(
                system="oak", name=name, job=job, id=watched_id, job_id=watched_id
            )
            if "POST" in route.methods:
                found += [(route.path, "POST", path, body) for body in bodies[route.path]]
            else:
                ends = {"/karnak/": karnak_paths(job), "/would": ["", "?cpus=2"]}.get(path, [""])
                found += [(route.path, "GET", path + end, None) for end in ends]
    return list({repr(request): request for request in found}.values())


def test_no_public_route_shows_a_planted_name(service, web):
    answered, events = set(), as_body({**line, "job": SECRET} for line in HANGING)
    watched_id = web.post(EVENTS_PATH, content=events, headers=bearer("ada")).json()["ids"][SECRET]
    for route, method, path, body in every_request(service, watched_id):
        reply = web.request(method, path, json=body)
        assert reply.status_code < 500, path
        assert SECRET not in f"{reply.headers}{reply.text}".lower(), (path, body)
        answered |= {route} if reply.status_code == 200 else set()
    routes = {route for route, *_ in every_request(service)}
    assert routes - answered == {route for route in routes - {"/watched"} if "watched" in route or "reports" in route}


def test_search_does_not_find_jobs_by_their_names_or_owners(web):
    assert web.get("/api/v1/systems/oak/jobs", params={"search": SECRET}).json()["total"] == 0


def test_private_mode_closes_every_route_to_strangers(service):
    with visiting(service, privacy={"private": True, **PROXY}) as web:
        for route, method, path, body in every_request(service):
            assert web.request(method, path, json=body).status_code == (200 if route in OPEN_ROUTES else 401), path


def test_in_private_mode_people_see_only_their_own_jobs(service):
    with visiting(service, privacy={"private": True, **PROXY}) as web:
        for user, sees_it in ((OWNER, True), (OTHER, False)):
            web.headers = signed_in(user)
            lists = ("/api/v1/systems/oak/jobs?limit=999", f"/systems/oak/jobs?search={PENDING[:-1]}")
            for path in (*lists, "/karnak/system/oak/job/waiting.txt"):
                assert (PENDING in web.get(path).text.replace(".", " ")) == sees_it, path
            for path in (f"/api/v1/systems/oak/jobs/{PENDING}", f"/systems/oak/jobs/{PENDING}"):
                assert web.get(path).status_code == (200 if sees_it else 404)
            assert ("±" in web.get(f"/karnak/system/oak/job/{PENDING}/prediction/waittime.txt").text) == sees_it
            several = web.post("/api/v1/forecasts/queued", json={"jobs": [{"system": "oak", "job": PENDING}]})
            assert len(several.json()["jobs"]) == sees_it
            for job in (PENDING, ENDED):
                assert web.post("/api/v1/systems/oak/answers/wait", json={"jobs": [job]}).is_success == sees_it


def small_cluster(*, private=(), name="long", hidden=False):
    """The owner's jobs are in the second partition, and one of another user is in the first."""
    short, long, gpu = clusters.PARTITIONS
    cluster = clusters.cluster(
        clusters.running(RUNNING, "c2", partitions=name, user=OWNER),
        clusters.pending(PENDING, partitions=name, user=OWNER),
        clusters.pending("8000000", user=OTHER),
        partitions=(short, replace(long, name=name, hidden=hidden), gpu),
    )
    nodes = [
        replace(one, partitions=frozenset(name if its == "long" else its for its in one.partitions))
        for one in cluster.nodes
    ]
    return replace(cluster, nodes=tuple(nodes), settings=replace(cluster.settings, private=frozenset(private)))


def replies_to_everything(service, web):
    for _, method, path, body in every_request(service):
        reply = web.request(method, path, json=body)
        assert reply.status_code < 500, path
        yield f"{path} {body}", reply.text


def ask_about(web, job):
    replies = [
        web.get(f"/api/v1/systems/oak/jobs/{job}"),
        web.get(f"/systems/oak/jobs/{job}"),
        web.get(f"/systems/oak/jobs?search={job}"),
        web.get(f"/karnak/system/oak/job/{job}/prediction/waittime.xml"),
        web.post("/api/v1/forecasts/queued", json={"jobs": [{"system": "oak", "job": job}]}),
        web.post("/api/v1/systems/oak/answers/wait", json={"jobs": [job], "finishes": True}),
    ]
    return [(reply.status_code, re.sub(rf"{job}|data-now=\S+", "", reply.text)) for reply in replies]


@pytest.mark.parametrize(
    ("cluster", "own", "hides_partition"),
    [
        ({"private": ["jobs"]}, {}, False),
        ({"private": ["jobs"]}, {"private_data": []}, False),
        ({}, {"feed": "slurmrestd", "url": "http://127.0.0.1:1", "jwt": "a.b.c"}, False),
        ({"hidden": True}, {}, True),
        ({"private": ["partitions"]}, {}, True),
        ({}, {"hidden_partitions": [SECRET]}, True),
    ],
    ids=["PrivateData=jobs", "not undone by a setting", "slurmrestd", "hidden", "PrivateData=partitions", "listed"],
)
def test_a_reader_sees_no_more_than_the_scheduler_would_show(tmp_path, cluster, own, hides_partition):
    name = SECRET if hides_partition else "long"
    with (
        service_of(tmp_path, small_cluster(name=name, **cluster), **own) as service,
        visiting(service, privacy=PROXY) as web,
    ):
        for web.headers in ({}, signed_in(OTHER)):
            for question, text in replies_to_everything(service, web):
                assert SECRET not in text.replace(OTHER, ""), question
                shown = re.findall(rf"(?<![.\d])(?:{PENDING}|{RUNNING})(?!\d)", text)
                assert all(job in question for job in shown), question
            assert ask_about(web, PENDING) == ask_about(web, RUNNING) == ask_about(web, "1234567")
            assert web.get("/api/v1/systems/oak").json()["counts"]["waiting"] == 2
        assert [job["job"] for job in web.get("/api/v1/systems/oak/jobs").json()["jobs"]] == ["8000000"]
        assert "1 of the 2 waiting jobs" in web.get("/karnak/system/oak/job/waiting.txt").text
        web.headers = signed_in(OWNER)
        assert [status for status, _ in ask_about(web, PENDING)] == [200] * 6
        assert PENDING in web.get("/karnak/system/oak/job/waiting.txt").text


def test_slurmrestd_shows_jobs_once_the_settings_say_that_they_are_public(tmp_path):
    own = {"feed": "slurmrestd", "url": "http://127.0.0.1:1", "jwt": "a.b.c", "private_data": []}
    with service_of(tmp_path, small_cluster(), **own) as service:
        assert service.read_model.waiting("oak").total == 2


@pytest.mark.parametrize(("stated", "is_shown"), [({}, False), ({"private_data": []}, True)])
def test_a_partition_that_may_be_hidden_is_shown_only_once_the_settings_have_spoken(tmp_path, stated, is_shown):
    own = {"feed": "slurmrestd", "url": "http://127.0.0.1:1", "jwt": "a.b.c"} | stated
    with service_of(tmp_path, small_cluster(hidden=None), **own) as service, visiting(service) as web:
        assert ('"long"' in web.get("/api/v1/systems/oak/queues").text) == is_shown


def test_an_imported_log_shows_no_job_until_its_slurm_has_said_that_it_may(tmp_path):
    with Store(tmp_path / "db") as store:
        store.add_jobs("oak", job_table(pl.DataFrame([{"job": "1", "submit": time.time()}])))
        Refresher(store, "oak").refresh()
        assert ReadModel(ServiceSettings(systems={"oak": {"feed": "slurm"}}), store).waiting("oak").total == 0
        assert ReadModel(ServiceSettings(), store).waiting("oak").total == 1


def test_control_characters_in_a_live_name_reach_no_page_gauge_or_text(tmp_path):
    with service_of(tmp_path, small_cluster(name="a\x1b[2J\x07\r\u202eb")) as service, visiting(service) as web:
        for question, text in replies_to_everything(service, web):
            assert question.startswith("/api/v1") or not re.search("[\x1b\x07\r\u202e]", text), question
        for path in ("/metrics", "/systems/oak", f"/systems/oak/jobs/{PENDING}", "/would?cpus=1"):
            assert "x1b[2J" in web.get(path).text, path


def test_only_a_trusted_proxy_can_name_a_user(service):
    mine = "/api/v1/systems/oak/jobs?mine=true"
    with visiting(service, privacy={"trusted_proxies": ["127.0.0.2/32"]}) as web:
        assert web.get(mine, headers=signed_in(OWNER) | {"X-Forwarded-For": "127.0.0.2"}).status_code == 401
    with visiting(service, privacy=PROXY) as web:
        assert PENDING in {job["job"] for job in web.get(mine, headers=signed_in(OWNER)).json()["jobs"]}
        assert web.get(mine, headers=[("X-Remote-User", OWNER), ("X-Remote-User", OTHER)]).status_code == 401
        assert web.get(mine, headers=signed_in("")).status_code == 401


@pytest.mark.parametrize("question", [{"personal": True}, {"job": {"name": "run"}}, {"job": {"account": "physics"}}])
def test_a_personal_question_needs_an_identity(service, question):
    with visiting(service, privacy=PROXY) as web:
        assert web.post("/api/v1/forecasts/hypothetical", json=question).status_code == 401
        assert web.post("/api/v1/forecasts/hypothetical", json=question, headers=signed_in(OWNER)).status_code == 200


def test_a_token_writes_its_own_system_only_and_stays_out_of_the_log(service, caplog):
    caplog.set_level(logging.DEBUG, "jobcast.web")

    def send(system, token, body=service.report):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return web.post(f"/api/v1/systems/{system}/reports?token={token}", content=body, headers=headers)

    with visiting(service, privacy={"private": True, **PROXY}) as web:
        refused = [send("oak", None), send("oak", "wrong"), send("oak", TOKENS["elm"]), send("ash", TOKENS["oak"])]
        assert [reply.status_code for reply in refused] == [401] * 4
        assert send("oak", TOKENS["oak"], b"no report").status_code == 422
        assert send("oak", TOKENS["oak"]).json()["jobs"] > 0
    logged = [vars(record) for record in caplog.records if getattr(record, "route", "").endswith("/reports")]
    assert len(logged) == 6
    assert not any(token in str(logged) for token in TOKENS.values())


def test_the_databases_address_is_for_the_log_alone(web, monkeypatch, caplog):
    def fail(*_):
        raise DatabaseUnavailableError(f"cannot use the database {SECRET}")

    monkeypatch.setattr(Database, "reading", fail)
    reply = web.get("/api/v1/watched", headers=bearer("ada"))
    assert (reply.status_code, reply.json()) == (503, {"error": "the database does not answer"})
    assert SECRET in caplog.records[-1].cause


def test_requests_past_a_limit_are_refused(service):
    with visiting(service, limits={"body_bytes": 500, "report_bytes": 600, "list_length": 2, "page_length": 5}) as web:
        path, as_json = "/api/v1/forecasts/hypothetical", {"Content-Type": "application/json"}
        assert web.post(path, content=b"{}".ljust(500), headers=as_json).status_code == 200
        assert web.post(path, content=b"{}".ljust(501), headers=as_json).status_code == 413
        assert web.post(path, content=iter([b" " * 300] * 2), headers=as_json).status_code == 413
        token = {"Authorization": f"Bearer {TOKENS['oak']}"}
        assert web.post("/api/v1/systems/oak/reports", content=iter([bytes(601)]), headers=token).status_code == 413
        assert "at most 2" in web.post(path, json={"locations": [{"system": "oak"}] * 3}).json()["error"]
        assert web.get("/api/v1/systems/oak/jobs?limit=6").status_code == 422
        assert len(web.get("/api/v1/systems/oak/jobs").json()["jobs"]) == 5
        assert web.get(f"/api/v1/systems?{'a' * 8000}").status_code == 414


def test_each_client_has_its_own_rate_limit(service):
    def statuses(forwarded, count):
        return [web.get("/api/v1/systems", headers={"X-Forwarded-For": forwarded}).status_code for _ in range(count)]

    with visiting(service, limits={"requests_per_minute": 2}, privacy=PROXY) as web:
        assert statuses("192.0.2.1", 3) == [200, 200, 429]
        assert statuses("192.0.2.9, 192.0.2.1", 1) == [429]  # Only what the proxy added is believed.
        assert statuses("192.0.2.2", 1) == [200]
        assert 0 < int(web.get("/", headers={"X-Forwarded-For": "192.0.2.1"}).headers["Retry-After"]) <= 30
        assert web.get("/healthz", headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 200


def test_a_rate_limit_refills_with_time_and_never_past_a_minutes_worth():
    limit = RateLimit(2)
    assert [limit.delay_s("a", now) for now in (0, 0, 0, 15, 30)] == pytest.approx([0, 0, 30, 15, 0])
    assert [limit.delay_s("a", 10_000) for _ in range(3)] == pytest.approx([0, 0, 30])


@pytest.mark.parametrize(
    "body", [b'{"by": NaN}', b'{"job": {"cpus": 1e999}}', b"[" * 30_000, b'{"labels": ["\\ud800"]}', b'{"\\ud800": 1}']
)
def test_odd_json_is_refused(web, body):
    reply = web.post("/api/v1/forecasts/hypothetical", content=body, headers={"Content-Type": "application/json"})
    assert reply.status_code in (400, 422)
    assert reply.json()["error"]


@given(text=st.one_of(st.text(max_size=12), st.sampled_from(["nan", "-1", "9" * 30, "²", "(", "oak", "@", "0"])))
def test_no_text_in_an_address_breaks_a_page_or_becomes_markup(url, text):
    templates = [
        "/systems/{}",
        "/systems/oak?queue={0}&window={0}",
        "/systems/oak/jobs?search={}&queue=gpu",
        "/systems/oak/jobs?page={}&queue=gpu",
        "/systems/oak/jobs/{}",
        "/would?cpus=1&at={}",
        "/would?cpus={0}&hours={0}",
        "/karnak/system/oak/job/{}/prediction/waittime.html",
        "/karnak/waittime/prediction/{}.xml",
        "/karnak/v2/waittime/predict.html?queue=short@oak&PredOutputFormat=LabeledGroup&labels={}",
        "/karnak/v2/waittime/predict.html?queue={0}@oak&hours={0}",
    ]
    with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=300) as web:
        for template in templates:
            for typed in (text, f'"><blink>{text}'):
                reply = web.get(template.format(quote(typed, safe="")))
                assert reply.status_code < 500, template
                assert "html" not in reply.headers["content-type"] or "<blink>" not in reply.text
