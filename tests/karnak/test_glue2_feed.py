"""GLUE2 messages, in any order, become each job once."""

import json
import threading
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobcast.core.errors import InputError, UnavailableError
from jobcast.karnak.glue2.archive import archive_messages, read_message
from jobcast.karnak.glue2.file_feed import FileFeed
from jobcast.service.archive.states import latest_state
from jobcast.service.settings import ServiceSettings
from jobcast.store.store import Blob, Store
from tests.support import glue2

T = 1_700_000_000
JOBS = [
    {"job": "1", "submit": T, "start": T + 100, "end": T + 700},
    {"job": "2", "submit": T + 50, "start": T + 700, "end": None},
    {"job": "3", "submit": T + 60, "start": None, "end": T + 400},
    {"job": "4.a", "submit": T + 650, "start": None, "end": None},
    {"job": "1", "submit": T + 800, "start": T + 820, "end": T + 850},
]
MESSAGES = [*glue2.all_events(JOBS, T + 900), *(glue2.snapshot(JOBS, T + at) for at in (-10, 300, 600, 900))]


@pytest.fixture
def store():
    with Store(":memory:") as store:
        yield store


def feed(store, *messages):
    for _, _, body in messages:
        archive_messages(store, "oak", [read_message("oak", body, T + 10**6)])


def stored(store):
    return store.jobs("oak").select("job", "submit", "start", "end").to_dicts()


@pytest.mark.slow
@settings(max_examples=15)
@given(st.permutations([*MESSAGES, *MESSAGES[::3]]))
def test_order_and_repeats_change_nothing(messages):
    with Store(":memory:") as store:
        feed(store, *messages)
        assert stored(store) == JOBS


def test_a_job_missing_from_a_snapshot_has_ended_until_it_is_seen_again(store):
    feed(store, glue2.snapshot(JOBS[:2], T + 300), glue2.snapshot([], T + 360))
    assert store.jobs("oak").select("end", "state").rows() == [(T + 360, "unknown")] * 2
    feed(store, glue2.snapshot(JOBS[:2], T + 420))
    assert store.jobs("oak").select("end", "state").rows() == [(None, "running"), (None, "pending")]


def test_a_silence_does_not_become_a_run_time(store):
    feed(store, glue2.snapshot(JOBS[:2], T + 300), glue2.snapshot([], T + 500_000))
    assert store.jobs("oak")["end"].to_list() == [T + 100 + 3600, T + 300]


def test_an_event_without_a_submission_waits_for_its_job(store):
    feed(store, glue2.event(JOBS[0], T + 700, without=["SubmissionTime"]))
    assert stored(store) == []
    feed(store, glue2.event(JOBS[0], T))
    assert stored(store) == JOBS[:1]


def test_a_requeued_job_waits_again_and_old_news_does_not_restart_it(store):
    running = glue2.snapshot(JOBS[:1], T + 300)
    feed(store, running, glue2.snapshot([JOBS[0] | {"start": None}], T + 400), running)
    feed(store, glue2.snapshot([JOBS[0] | {"start": T + 450}], T + 500))
    attempts = store.jobs("oak").select("state", "submit", "start", "end").rows()
    assert attempts == [("requeued", T, T + 100, T + 400), ("running", T + 400, T + 450, None)]


def test_a_held_job_waits_from_its_release(store):
    held = glue2.snapshot([JOBS[3] | {"held": True}], T + 700)
    feed(store, held, glue2.snapshot([JOBS[3]], T + 760), held)
    assert store.jobs("oak").select("held", "eligible").rows() == [(False, T + 760)]


def test_the_site_has_the_snapshots_order_and_the_queues_limits(store):
    waiting = [{"job": name, "submit": T + age} for name, age in (("b", 2), ("c", 3), ("a", 1))]
    feed(store, glue2.limits(), glue2.snapshot(waiting, T + 10), glue2.event({"job": "d", "submit": T + 11}, T + 11))
    site = latest_state(store, "oak")
    assert site.now == T + 11
    assert site.queue.sort("priority", descending=True)["job"].to_list() == ["b", "c", "a", "d"]
    batch = site.cluster.partitions["batch"]
    assert (batch.longest_s, batch.most_cpus, site.cluster.settings.total_cpus) == (86400, 64, 160)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"<ComputingActivity/>",
        b"[1]",
        b'{"ComputingActivity": [{"State": 3}]}',
        b'{"ComputingShare": 3}',
        b'{"LocalIDFromManager": "a\\u0000"}',
        b'{"LocalIDFromManager": "1", "SubmissionTime": "9999-01-01T00:00:00Z"}',
        b"[" * 100_000,
    ],
    ids=lambda body: repr(body[:30]),
)
def test_a_bad_message_is_refused_and_not_taken_for_an_empty_queue(body):
    with pytest.raises(InputError):
        read_message("oak", body, T)


def test_a_message_that_trips_up_the_archiver_is_given_back_alone(store):
    good = read_message("oak", glue2.event(JOBS[3], T + 650)[2], T + 650)
    bad = replace(good, observations=[replace(good.observations[0], job="5", submit="noon")])
    assert archive_messages(store, "oak", [bad, good]) == [bad]
    assert stored(store) == [JOBS[3]]


def test_undated_events_that_find_no_room_are_set_aside_whole_or_else_nothing_is_stored(store):
    def undated(job, at, **change):
        body = json.loads(glue2.event(job, at, without=["SubmissionTime"])[2]) | change
        return read_message("oak", json.dumps(body).encode(), T + 10**6)

    def refuse(bodies, cause):
        raise UnavailableError("the broker is away")

    first = [undated(job, T + at) for job, at in zip(JOBS, (700, 800, 400, 700), strict=False)]
    first += [undated(JOBS[0] | {"job": state}, T + 700, State=["ipf:failed", state]) for state in ("timeout", "x")]
    first += [undated(JOBS[3] | {"job": "h", "held": True}, T + 700)]
    others = replace(first[0], observations=[replace(first[0].observations[0], job=f"x{n}") for n in range(10_000)])
    archive_messages(store, "oak", first)
    with pytest.raises(UnavailableError):
        archive_messages(store, "oak", [others], refuse)
    kept = []
    archive_messages(store, "oak", [others], lambda bodies, cause: kept.extend(bodies))
    assert {read_message("oak", body, T + 10**6).observations[0] for body in kept} == {
        message.observations[0] for message in first
    }


def test_what_another_release_put_by_does_not_stop_the_feed(store, caplog):
    for name in ("early events", "queue limits"):
        store.save_blob("oak", name, Blob(b"\x01", 0))
    feed(store, glue2.event(JOBS[3], T + 650))
    assert latest_state(store, "oak").queue["job"].to_list() == ["4.a"]
    assert ["cannot be read" in message for message in caplog.messages] == [True, True]


def test_files_are_followed_as_they_grow_and_past_a_broken_event(store, tmp_path, caplog):
    files = FileFeed(
        "oak", ServiceSettings(systems={"oak": {"feed": "files", "path": tmp_path}}), store, threading.Event()
    )
    first, *others = (body for *_, body in glue2.all_events(JOBS, T + 900))
    whole = first + b'\n{\n  "broken": ,\n}' + b"".join(others)
    (tmp_path / "activity.json").write_bytes(whole[:-40])
    (tmp_path / "compute.json").write_bytes(glue2.limits()[2])
    files.collect()
    assert stored(store) == [*JOBS[:-1], JOBS[-1] | {"end": None}]
    assert f"line {len(json.loads(first)) + 5}" in caplog.records[0].cause
    (tmp_path / "activity.json").write_bytes(whole)
    files.collect()
    revisions = store.revisions()
    files.collect()
    assert (stored(store), store.revisions()) == (JOBS, revisions)
