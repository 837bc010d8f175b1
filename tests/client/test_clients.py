"""Where the clients send their tokens, and what they say to a service of another release."""

import itertools
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

import jobcast
from jobcast.client.agent import open_spool, push, sender
from jobcast.client.event_sender import EventSender
from jobcast.client.feed_reports import Report, encode_report
from jobcast.client.remote import Connection
from jobcast.client.transport import server_url
from jobcast.core.errors import UnavailableError
from tests.support.web import PENDING, TOKENS


@contextmanager
def stub(status, body=b"{}", **headers):
    """Gives its port, and the `Authorization` headers that it gets. `body` may be a function of the path."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append(self.headers["Authorization"])
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body(self.path) if callable(body) else body)

        do_GET = do_POST = answer  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port, seen
        server.shutdown()


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ("hpc.example.org/queues/", "https://hpc.example.org/queues"),
        ("192.0.2.1:8080", "https://192.0.2.1:8080"),
        ("127.0.0.1.example.org", "https://127.0.0.1.example.org"),
        ("localhost.example.org", "https://localhost.example.org"),
        ("localhost:8080", "http://localhost:8080"),
        ("127.0.0.1", "http://127.0.0.1"),
        ("[::1]:8080", "http://[::1]:8080"),
        ("http://hpc.example.org", "http://hpc.example.org"),
    ],
)
def test_a_server_without_a_scheme_is_https_except_on_loopback(address, url):
    assert server_url(address) == url
    assert EventSender(address, "token", "").page_url == f"{url}/watched"


def test_a_token_follows_no_redirect_and_leaves_loopback_through_no_proxy(monkeypatch):
    with stub(200) as (other, leaked), stub(307, Location=f"http://127.0.0.1:{other}/") as (port, seen):
        for name, value in (("http_proxy", f"http://127.0.0.1:{other}"), ("no_proxy", ""), ("NO_PROXY", "")):
            monkeypatch.setenv(name, value)
        with pytest.raises(UnavailableError, match="307"):
            jobcast.Client(f"127.0.0.1:{port}", headers={"Authorization": "Bearer a"}).systems()
        with pytest.raises(UnavailableError, match="307"):
            sender(f"127.0.0.1:{port}", "oak", "b")(b"")
    assert (seen, leaked) == (["Bearer a", "Bearer b"], [])


def test_the_waiting_jobs_are_of_one_moment_though_the_queue_moves_between_pages(url):
    row = httpx.get(f"{url}/api/v1/systems/oak/jobs/{PENDING}", trust_env=False).json()

    def waiting(moments):
        def page(path):  # At each moment one job has started, and one has come.
            moment, offset = next(moments), int(httpx.URL(path).params.get("offset", 0))
            jobs = [row | {"job": str(job), "as_of": moment} for job in range(moment, moment + 5)]
            return json.dumps({"total": 5, "offset": offset, "jobs": jobs[offset : offset + 2]}).encode()

        with stub(200, page) as (port, _):
            return [job.job for job in jobcast.Client(f"127.0.0.1:{port}").waiting("oak")]

    assert waiting(itertools.chain([0], itertools.repeat(1))) == list("12345")
    with pytest.raises(UnavailableError, match="changes faster"):
        waiting(itertools.count())


def test_a_command_and_a_service_of_different_releases_say_to_upgrade(url):
    reply = httpx.post(f"{url}/api/v1/systems/oak/answers/wait", json={"jobs": [PENDING]}, trust_env=False)
    assert (reply.status_code, "upgrade" in reply.json()["error"]) == (426, True)
    with stub(200) as (older, _), pytest.raises(UnavailableError, match="upgrade"):
        Connection(f"127.0.0.1:{older}", {}).answer_jobs("oak", [PENDING], 0.9, None, finishes=False)


def test_a_report_of_another_release_stays_in_the_spool(url, tmp_path):
    class AbsentScheduler:
        def __getattr__(self, name):
            raise UnavailableError("the scheduler is away")

    (tmp_path / "1.report").write_bytes(encode_report(Report(version=99)))
    with open_spool(tmp_path) as spool:
        with pytest.raises(UnavailableError, match="upgrade"):
            push(AbsentScheduler(), spool, "oak", sender(url, "oak", TOKENS["oak"]), pytest.fail)
        assert spool.waiting() == [tmp_path / "1.report"]
