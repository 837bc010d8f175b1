"""Watched jobs: what is stored, what is flagged, and who may see it."""

import json
import math
import random
import re
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import sqlalchemy as sa

from jobcast.client.event_sender import EventSender
from jobcast.core.errors import UsageError
from jobcast.core.task_events import JobSize, TaskEnd, TaskSample, TaskStart
from jobcast.core.task_feeds import Poll
from jobcast.core.watched import EVENTS_PATH, MAX_BYTES, MAX_LINES
from jobcast.service.read_model.model import NotFoundError
from jobcast.service.settings import WatchSettings
from jobcast.service.watched.jobs import WatchedJobs
from jobcast.service.watched.playback import CatchingUpError
from jobcast.store import tables
from jobcast.store.store import Store
from jobcast.stragglers.evaluation.replay import play
from jobcast.stragglers.settings import MonitorSettings
from tests.support import postgres
from tests.support.events import job_events
from tests.support.slurm_cluster import wait_until
from tests.support.watched import HANGING, RECORDING, SYNTHETIC, as_body, bearer
from tests.support.web import OWNER, TOKENS, WATCH_TOKENS, serving

ROOT = "/api/v1/watched"
DAY = 86400


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    return tmp_path / "db" if request.param == "sqlite" else postgres.shared().new_database()


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "db") as store:
        yield store


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def look(watched):
    (job,) = watched.jobs("ada")
    return watched.picture(job, math.inf)


def rows_in(store, table):
    with store.database.reading() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_processes_that_take_posts_in_any_order_and_twice_flag_what_a_replay_does(location):
    size, *events = SYNTHETIC
    posts = [as_body(events[first : first + 50]) for first in range(0, len(events), 50)] * 2
    random.Random(0).shuffle(posts)
    with Store(location) as one, Store(location) as other:
        processes = [WatchedJobs(WatchSettings(), store.database, Clock()) for store in (one, other)]
        processes[0].add("ada", "", as_body([size]))

        def post(number):
            receipt = processes[number % 2].add("ada", "", posts[number])
            if number % 7 == 0:
                look(processes[0])
            return receipt

        with ThreadPoolExecutor(4) as pool:
            receipts = list(pool.map(post, range(len(posts))))
        assert sum(one.stored for one in receipts) == sum(one.repeated for one in receipts) == len(events)
        assert rows_in(one, tables.watched_events) == len(SYNTHETIC)
        pictures = [look(process) for process in processes]
    with Store(location) as restarted:
        assert pictures == [look(WatchedJobs(WatchSettings(), restarted.database, Clock()))] * 2
    replayed = play(RECORDING, MonitorSettings()).flags.select("task", "time", "cause").rows()
    assert replayed
    assert [(flag.task, flag.time, flag.cause) for flag in pictures[0].flags] == replayed


def test_a_process_that_looked_after_every_post_agrees_with_a_new_one(store):
    clock = Clock()
    following = WatchedJobs(WatchSettings(), store.database, clock)
    for first in range(0, len(SYNTHETIC), 120):
        growing = [{**SYNTHETIC[0], "tasks": 60 + first // 120}]
        following.add("ada", "", as_body([*SYNTHETIC[first : first + 120], *growing]))
        clock.now += 200
        assert look(following) == look(WatchedJobs(WatchSettings(), store.database, clock))


@pytest.mark.parametrize("begin", [0, 5000])
@pytest.mark.parametrize("posts", ["one each", "one for both", "growing", "no second size"])
def test_a_job_that_is_run_again_is_another_job(location, begin, posts):
    first, second = job_events(tasks=10), job_events(tasks=10, begin=begin + 1, seed=1)[:14]
    if posts == "no second size" and not begin:
        second = job_events(tasks=10, seed=1)[:14]  # Its first starts are the very lines of the first run.
    bodies = {"one for both": [first + second], "growing": [first, first + second, first + second]}
    bodies["no second size"] = [first, second[bool(begin) :]]
    with Store(location) as store:
        watched = WatchedJobs(WatchSettings(), store.database, Clock())
        for lines in bodies.get(posts, [first, second, second]):
            watched.add("ada", "", as_body(lines))
        statuses = {bool(job.run): watched.picture(job, math.inf).status for job in watched.jobs("ada")}
        assert len(watched.jobs("ada")) == 2
    assert [(statuses[is_earlier].succeeded, statuses[is_earlier].expected) for is_earlier in (True, False)] == [
        (10, 10),
        (3, 10),
    ]


def test_a_task_that_is_done_twice_in_one_run_counts_once(store):
    watched = WatchedJobs(WatchSettings(), store.database, Clock())
    watched.add("ada", "named", as_body([*job_events(tasks=10), *job_events(tasks=3, begin=5000)[1:]]))
    assert (look(watched).status.succeeded, look(watched).status.expected) == (10, 10)


def test_a_task_that_hangs_in_silence_is_flagged_once_its_end_would_have_been_posted(store):
    clock = Clock()
    watched = WatchedJobs(WatchSettings(), store.database, clock)
    watched.add("ada", "", as_body(HANGING))
    clock.now += 290
    assert not look(watched).flags
    clock.now += 310
    watched.add("ada", "", as_body(HANGING))  # A repeat does not set the clock back.
    assert [flag.task for flag in look(watched).current_flags] == ["hangs"]


def test_a_sender_that_keeps_the_clock_and_goes_away_gets_nothing_flagged(store):
    clock = Clock()
    watched = WatchedJobs(WatchSettings(), store.database, clock)
    watched.add("ada", "", as_body([*HANGING, {"event": "clock", "job": "j", "time": 111}]))
    clock.now += 6000
    assert not look(watched).flags
    watched.add("ada", "", as_body([{"event": "clock", "job": "j", "time": 700}]))
    assert [flag.task for flag in look(watched).flags] == ["hangs"]


def test_a_full_job_says_so_and_its_lost_ends_flag_nothing(store):
    clock = Clock()
    watched = WatchedJobs(WatchSettings(job_bytes=5000), store.database, clock)
    receipt = watched.add("ada", "", as_body([*HANGING, {"event": "clock", "job": "j", "time": 9000}]))
    clock.now += 6000
    (job,) = watched.jobs("ada")
    assert receipt.no_room > 0
    assert receipt.stored + receipt.no_room == len(HANGING) - 1
    assert job.is_full
    assert job.size_bytes <= 5000
    assert look(watched).status.running > 1
    assert not look(watched).flags


def test_old_jobs_make_room_and_expire_with_their_events(location):
    clock = Clock()
    with Store(location) as store:
        watched = WatchedJobs(WatchSettings(token_bytes=20_000, retention_days=1), store.database, clock)
        watched.add("bob", "kept", as_body(HANGING))
        for run in "abcde":
            clock.now += 1
            watched.add("ada", run, as_body(HANGING))
        assert [job.run for job in watched.jobs("ada")] == ["e", "d"]
        (bobs,) = watched.jobs("bob")
        clock.now += DAY - 0.5
        with pytest.raises(NotFoundError):
            watched.job("bob", bobs.id)
        watched.forget_old_jobs()
        assert (rows_in(store, tables.watched_jobs), rows_in(store, tables.watched_events)) == (1, len(HANGING))


def test_a_long_job_is_read_over_several_requests(store):
    watched, tries = WatchedJobs(WatchSettings(), store.database), 0
    watched.add("ada", "", as_body(SYNTHETIC))
    (job,) = watched.jobs("ada")
    for tries in range(len(SYNTHETIC)):  # noqa: B007
        try:
            picture = watched.picture(job, 0)
            break
        except CatchingUpError:
            continue
    assert tries > 100
    assert picture == look(WatchedJobs(WatchSettings(), store.database))


def test_bad_lines_are_reported_by_line_and_the_others_are_stored(web):
    good = json.dumps({"event": "start", "job": "a/../b\0", "task": 1, "time": 0, "metrics": {"x": "n/a"}}).encode()
    bad = [b"{", b"\xff", b"[" * 100_000, b'{"event": "\\ud800"}', b'{"event": "job", "job": "j", "tasks": 1e12}']
    bad += [b'{"event": "clock", "job": "j"}', b'{"event": "end", "job": "j", "task": "t", "time": NaN}']
    reply = web.post(f"{EVENTS_PATH}?run=bad", content=b"\r\n".join([good, b"", *bad]), headers=bearer("ada")).json()
    assert (reply["stored"], reply["bad_line_count"]) == (1, len(bad))
    assert [one["line"] for one in reply["bad_lines"]] == list(range(3, 3 + len(bad)))
    (job_id,) = reply["ids"].values()
    assert web.get(f"{ROOT}/{job_id}", headers=bearer("ada")).json()["ignored"] == {
        "metric values that are not finite": 1
    }
    for body, status in ((b"", 422), (b"{", 422), ((good + b"\n") * (MAX_LINES + 1), 422)):
        assert web.post(EVENTS_PATH, content=body, headers=bearer("ada")).status_code == status
    assert web.post(EVENTS_PATH, content=iter([bytes(MAX_BYTES + 1)]), headers=bearer("ada")).status_code == 413


def test_only_the_token_that_posted_a_job_reads_it(web):
    def post(headers):
        return web.post(f"{EVENTS_PATH}?run=mine", content=as_body(SYNTHETIC), headers=headers)

    strangers = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Bearer {TOKENS['oak']}"}]
    assert [post(headers).status_code for headers in strangers] == [401] * 3
    assert web.post("/api/v1/systems/oak/reports", headers=bearer("ada")).status_code == 401
    (job_id,) = post(bearer("ada")).json()["ids"].values()
    for path in (f"{ROOT}/{job_id}{end}" for end in ("", "/flags", "/tasks")):
        statuses = [web.get(path, headers=one).status_code for one in (bearer("ada"), bearer("bob"), *strangers)]
        assert statuses == [200, 404, 401, 401, 401]
    assert [job_id in web.get(ROOT, headers=bearer(holder)).text for holder in ("ada", "bob")] == [True, False]
    assert len(web.get(f"{ROOT}/{job_id}/tasks?offset=50&limit=20", headers=bearer("ada")).json()) == 10


def test_in_private_mode_a_token_posts_and_reading_needs_an_identity_too(service):
    private = serving(service, privacy={"private": True, "trusted_proxies": ["127.0.0.1/32"]})
    with private as url, httpx.Client(base_url=url, headers=bearer("ada"), trust_env=False, timeout=60) as web:
        assert web.post(EVENTS_PATH, content=as_body(HANGING)).status_code == 200
        assert web.get(ROOT).status_code == 401
        assert web.get(ROOT, headers={"X-Remote-User": OWNER}).status_code == 200


def test_strangers_on_the_same_host_do_not_use_up_a_writers_requests(service):
    with (
        serving(service, limits={"requests_per_minute": 2}) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as web,
    ):
        reports = "/api/v1/systems/oak/reports"
        assert [web.post(path).status_code for path in (EVENTS_PATH, reports) * 2] == [401, 401, 429, 429]
        assert web.post(EVENTS_PATH, content=as_body(HANGING), headers=bearer("ada")).status_code == 200
        assert web.post(reports, headers={"Authorization": f"Bearer {TOKENS['oak']}"}).status_code == 422


def test_a_session_needs_our_form_and_the_token_and_only_reads(service, web, monkeypatch):
    def present(token, nonce, **headers):
        return web.post("/watched/session", data={"token": token, "nonce": nonce, "job": "//x"}, headers=headers)

    def shows_jobs(cookie, at=""):
        return "Forget the token" in web.get(f"{at}/watched", headers={"Cookie": cookie}).text

    token, nonce = WATCH_TOKENS["ada"], web.get("/watched").cookies["jobcast_form"]
    refused = [present(token, ""), present(token, "0" * 32), present(token, nonce, **{"Sec-Fetch-Site": "same-site"})]
    assert [reply.status_code for reply in (*refused, present("wrong", nonce))] == [403, 403, 403, 401]
    reply = present(token, nonce, Origin="https://example.org")
    cookie, *attributes = reply.headers["Set-Cookie"].split("; ")
    assert reply.headers["Location"] == "/watched"
    assert {"HttpOnly", "Secure", "SameSite=lax", "Path=/watched"} <= set(attributes)
    assert token not in cookie
    assert shows_jobs(cookie)
    assert not any(
        map(shows_jobs, [cookie.replace("ada", "bob"), cookie.replace("ada.", "ada.A"), "jobcast_watch=ada"])
    )
    assert web.post(EVENTS_PATH, content=as_body(HANGING), headers={"Cookie": cookie}).status_code == 401
    with serving(service) as another_process, serving(service, watch={"tokens": {"ada": "x" * 16}}) as changed_token:
        assert shows_jobs(cookie, another_process)
        assert not shows_jobs(cookie, changed_token)
        own = f"jobcast_form={nonce}"
        first = present(token, nonce, Cookie=own).headers["Set-Cookie"].partition(";")[0]
        second = present(token, nonce, Cookie=f"{own}; {first}").headers["Set-Cookie"].partition(";")[0]
        assert [shows_jobs(one, another_process) for one in (first, second)] == [False, True]
        web.post("/watched/session", data={"leave": "1", "nonce": nonce}, headers={"Cookie": f"{own}; {second}"})
        assert [shows_jobs(one, another_process) for one in (second, cookie)] == [False, True]
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert not shows_jobs(cookie)


def sent(web, run):
    jobs = [job for job in web.get(ROOT, headers=bearer("bob")).json() if job["run"] == run]
    return {job["job"]: web.get(f"{ROOT}/{job['id']}", headers=bearer("bob")).json() for job in jobs}


def hanging_poll(job):
    starts = [TaskStart(job, str(task), 0) for task in range(20)]
    ends = [TaskEnd(job, str(task), 100 + task / 2) for task in range(1, 20)]
    return Poll(events=[JobSize(job, 20), *ends, *starts], seen_until=111, titles={job: "Sorting"})


def test_the_sender_holds_events_while_the_service_is_away_and_keeps_its_clock(service, web):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port, remarks = closed.getsockname()[1], []
        sender = EventSender(f"127.0.0.1:{port}", WATCH_TOKENS["bob"], "away").__enter__()
        sender.send(hanging_poll("j"))
        wait_until(lambda: remarks.extend(sender.remarks()) or remarks, "a remark")
    with serving(service, port=port):
        assert not wait_until(lambda: sent(web, "away"), "the events")["j"]["flagged"]
        wait_until(lambda: sender.send(Poll(seen_until=700)) or sent(web, "away")["j"]["flagged"], "the flag")
        sender.send(Poll(events=[TaskEnd("j", "0", 800)], seen_until=750))
        sender.__exit__()
    assert sent(web, "away")["j"].items() >= {"title": "Sorting", "succeeded": 20, "flagged": 1}.items()
    assert "does not answer" in remarks[0]
    assert ["again" in remark for remark in sender.remarks()] == [True]


def test_a_full_backlog_gives_up_whole_jobs_and_says_so(url, web):
    sender = EventSender(url, WATCH_TOKENS["bob"], "full", backlog_bytes=4000, closing_s=60)
    sender.send(hanging_poll("first"))
    sender.send(Poll(events=[TaskEnd("first", "0", 700)], seen_until=701))
    sender.send(hanging_poll("second"))
    with sender:
        pass
    jobs, remarks = sent(web, "full"), " ".join(sender.remarks())
    assert jobs["first"]["succeeded"] == 20
    assert jobs["second"]["succeeded"] < 19
    assert all(words in remarks for words in ("no more of some jobs", "did not reach"))


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_a_long_outage_loses_nothing_though_it_outlasts_the_watch(scratch):
    samples = [TaskSample("j", "0", second, {"x" * 900: 1}) for second in range(40_000)]  # 37 MiB.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with EventSender(f"127.0.0.1:{closed.getsockname()[1]}", "token", "long", closing_s=60) as sender:
            sender.send(Poll(events=[TaskStart("j", "0", 0), *samples, TaskEnd("j", "0", 40_000)]))
    (folder,) = scratch.iterdir()
    posts = [path.read_bytes() for path in sorted(folder.iterdir())]
    kinds = [json.loads(line)["event"] for post in posts for line in post.splitlines()]
    assert kinds == ["start", *["sample"] * len(samples), "end", "clock"]
    assert all(len(post) <= MAX_BYTES and post.count(b"\n") <= MAX_LINES for post in posts)
    assert folder.stat().st_mode & 0o077 == 0
    assert re.search(rf"{folder} to http://127.0.0.1:\d+{EVENTS_PATH}\?run=long$", sender.remarks()[-1])


def test_a_service_that_never_answers_or_refuses_the_token_stops_nothing(url, scratch):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        began = time.monotonic()
        with EventSender(f"127.0.0.1:{mute.getsockname()[1]}", "token", "", closing_s=0.1) as sender:
            sender.send(hanging_poll("j"))
        assert time.monotonic() - began < 20  # A request waits for 30 s.
    with EventSender(url, "wrong", "", closing_s=60) as refused:
        refused.send(hanging_poll("j"))
    assert "not sent yet" in sender.remarks()[0]
    assert "needs a watch token (401)" in refused.remarks()[0]
    with pytest.raises(UsageError):
        EventSender(url, "two\nlines", "")
