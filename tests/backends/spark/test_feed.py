import logging
import random
import time

import pytest

from jobcast.backends.spark.feed import SparkFeed
from jobcast.backends.spark.replies import Task
from jobcast.backends.spark.task_list import PAGE_ROWS, TaskList
from jobcast.core.errors import JobcastError, UnavailableError, UsageError
from jobcast.core.task_events import TaskEnd, TaskSample, TaskStart
from jobcast.core.task_feeds import FeedOptions
from tests.support.spark_replies import FakeSpark, spark_time, task

T0 = 1_700_000_000


@pytest.fixture
def spark():
    with FakeSpark() as server:
        yield server


def polls_of(url, **options):
    return SparkFeed(url, FeedOptions(interval_s=0.001, **options)).polls()


def story(poll):
    return [
        (event.task, getattr(event, "state", "start"), event.time - T0)
        for event in poll.events
        if isinstance(event, TaskStart | TaskEnd)
    ]


class Listing:
    """Spark's list of one stage's tasks, which counts what it is asked for."""

    def __init__(self):
        self.tasks, self.rows, self.requests = [], 0, 0

    def launch(self, count):
        first = self.tasks[-1].task_id + 1 if self.tasks else 0
        self.tasks += [Task(number, number, spark_time(T0), "RUNNING") for number in range(first, first + count)]

    def __call__(self, offset, length, *, running_only=False):
        tasks = [each for each in self.tasks if each.is_running] if running_only else self.tasks
        page = [Task(each.task_id, each.index, each.launch_time, each.status) for each in tasks[offset:][:length]]
        self.rows, self.requests = self.rows + len(page), self.requests + 1
        return page


@pytest.mark.parametrize("seed", range(12))
def test_each_end_is_seen_once_or_reported_while_spark_drops_old_tasks(seed):
    draw, listing = random.Random(seed), Listing()
    follower, ended, vanished, seen_running = TaskList(listing), [], set(), set()
    for step in range(30):
        listing.launch(draw.randrange(1, 300) if step < 29 else 0)
        running = [each for each in listing.tasks if each.is_running]
        for each in draw.sample(running, len(running) if step == 29 else len(running) * draw.choice([1, 19]) // 20):
            each.status = "SUCCESS"
        if seed % 2:
            gone = set(draw.sample(sorted(seen_running | set(ended)), len(ended) // 3))
            listing.tasks[:-1] = [each for each in listing.tasks[:-1] if each.is_running or each.task_id not in gone]
        changes = follower.changes()
        ended += [each.task_id for each in changes.tasks if not each.is_running]
        seen_running |= {each.task_id for each in changes.tasks if each.is_running}
        assert not changes.vanished & {each.task_id for each in listing.tasks}
        vanished |= changes.vanished
    assert sorted([*ended, *vanished]) == list(range(listing.tasks[-1].task_id + 1))
    assert follower.has_dropped == bool(seed % 2)


def test_a_poll_of_a_large_stage_reads_only_what_changed():
    listing = Listing()
    listing.launch(20_000)
    for each in listing.tasks:
        each.status = "RUNNING" if each.task_id % 1000 == 7 else "SUCCESS"
    follower = TaskList(listing)
    while follower.is_behind:
        assert len(follower.changes().tasks) <= PAGE_ROWS + 20
    listing.rows = listing.requests = 0
    listing.tasks[5007].status = "SUCCESS"
    assert [each.task_id for each in follower.changes().tasks if not each.is_running] == [5007]
    assert (listing.requests, listing.rows) == (3, 22)


def test_a_retry_is_a_new_attempt_and_a_copy_that_wins_ends_the_original(spark):
    polls = polls_of(spark.url)
    spark.tasks = [task(0, T0, status="RUNNING"), task(1, T0, 2, "FAILED", errorMessage="disk full\n at ...")]
    first = next(polls)
    assert story(first) == [("0", "start", 0), ("1", "start", 0), ("1", "failed", 2)]
    assert (first.events[-1].failure, first.events[-1].message) == ("error", "disk full")
    spark.tasks += [task(2, T0 + 3, index=1, attempt=1), task(3, T0 + 5, index=0, attempt=1, speculative=True)]
    assert story(next(polls)) == [("1", "start", 3), ("1", "succeeded", 4), ("0", "succeeded", 6)]
    spark.tasks[0] = task(0, T0, 7, "KILLED")
    spark.status, spark.completed = "COMPLETE", True
    assert [story(poll) for poll in polls] == [[]]


def test_a_stage_shorter_than_a_poll_is_seen_among_hundreds(spark):
    spark.ended_stages, polls = 300, polls_of(spark.url)
    assert not next(polls).events
    spark.ended_stages += 2
    assert [event.job for event in next(polls).events if isinstance(event, TaskEnd)] == ["stage-301.0", "stage-302.0"]
    assert not next(polls).events


def test_only_a_heartbeat_gives_a_sample_and_it_has_no_cpu_time(spark):
    polls, samples = polls_of(spark.url), []
    for ran_s, records in enumerate([0, 5, 5, 9]):
        metrics = {"executorCpuTime": 0, "shuffleReadMetrics": {"recordsRead": records}}
        spark.tasks = [task(0, T0, ran_s, "RUNNING", taskMetrics=metrics)]
        samples += [event.metrics for event in next(polls).events if isinstance(event, TaskSample)]
    assert [each["shuffle_read_records"] for each in samples] == [5, 9]
    assert "cpu_time_s" not in samples[0]


def test_only_tasks_on_an_executor_that_has_finished_none_get_time_to_warm_up(spark):
    spark.tasks = [task(0, T0), task(1, T0 + 1), task(2, T0 + 1, executorId="2")]
    starts = [event for event in next(polls_of(spark.url)).events if isinstance(event, TaskStart)]
    assert [bool(event.metrics["warm_up_s"]) for event in starts] == [True, False, True]


def test_time_is_the_drivers(spark):
    spark.clock_ahead_s = -500
    assert time.time() - 510 < next(polls_of(spark.url)).seen_until < time.time() - 500


@pytest.mark.parametrize("reply", [(502, {}, ""), (200, {}, "<html>"), (200, {}, '{"id": "app'), (200, {}, "[1]")])
def test_lost_contact_stops_the_clock_and_loses_nothing(spark, reply):
    polls = polls_of(spark.url)
    before = next(polls)
    spark.instead, spark.tasks = lambda path: reply, [task(0, T0)]
    lost = [next(polls), next(polls)]
    assert [(poll.seen_until, len(poll.remarks)) for poll in lost] == [(before.seen_until, 1), (before.seen_until, 0)]
    spark.instead = None
    back = next(polls)
    assert story(back) == [("0", "start", 0), ("0", "succeeded", 1)]
    assert "in contact again" in back.remarks[0]


def test_it_ends_when_the_driver_has_gone():
    with FakeSpark() as spark:
        spark.size, spark.tasks = 1, [task(0, T0, status="RUNNING")]
        polls = polls_of(spark.url)
        next(polls)
    assert "not seen to end" in list(polls)[-1].remarks[-1]


@pytest.mark.parametrize("page", ["/cluster/app/app-1", "/history/app-1/1/api/v1/applications/app-1"])
def test_it_ends_at_once_when_yarns_proxy_refers_to_the_page_of_an_ended_application(spark, page):
    with FakeSpark() as proxy:
        proxy.instead = lambda path: (307, {"Location": spark.url + path.removeprefix("/proxy/app-1")}, "")
        spark.tasks = [task(0, T0, status="RUNNING")]
        polls = polls_of(f"{proxy.url}/proxy/app-1/")
        assert story(next(polls)) == [("0", "start", 0)]
        proxy.instead = lambda path: (302, {"Location": spark.url + page}, "")
        assert "the application has ended" in next(polls).remarks[0]
        assert next(polls, None) is None


def test_the_authorization_stays_with_the_named_server(spark, caplog):
    caplog.set_level(logging.DEBUG)
    with FakeSpark() as front:
        front.instead = lambda path: (302, {"Location": spark.url + path}, "")
        next(polls_of(front.url, authorization="Bearer hush"))
        assert set(front.authorizations) == {"Bearer hush"}
        assert set(spark.authorizations) == {None}
        front.instead = lambda path: (401, {}, "Bearer hush")
        for value in ("Bearer hush", "Bearer hush\r\nX: y"):
            with pytest.raises(JobcastError, match="authorization") as refusal:
                next(polls_of(front.url, authorization=value))
            assert "hush" not in str(refusal.value)
    assert "hush" not in caplog.text


@pytest.mark.parametrize("path", ["/history/app-1/jobs/", "/api/v1/applications/app-1", "/history/app-1"])
def test_a_server_with_several_applications_needs_one_named(spark, path):
    spark.applications = ["app-2", "app-1"]
    with pytest.raises(UsageError, match=r"app-2, app-1.*history/ID"):
        next(polls_of(spark.url))
    next(polls_of(spark.url + path))
    with pytest.raises(UnavailableError, match="404"):
        next(polls_of(spark.url + "/history/app-9"))


@pytest.mark.parametrize("address", ["", "ftp://127.0.0.1", "http://me:hush@127.0.0.1", "127.0.0.1:port", "a b"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(UsageError) as refusal:
        SparkFeed(address, FeedOptions())
    assert "hush" not in str(refusal.value)
