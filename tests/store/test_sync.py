"""How history is fetched, from an accounting database that is made up so that it can be large, slow or strict."""

from dataclasses import replace

import polars as pl
import pytest

from jobcast.core.durations import DAY_S, WEEK_S
from jobcast.core.errors import UnavailableError
from jobcast.core.jobs import JobLog, job_table
from jobcast.core.scheduler import SchedulerTimeoutError, SpanTooLongError
from jobcast.store.store import Store
from jobcast.store.sync import LATE_RECORDS_S, Reach, SchedulerSync
from tests.support.clusters import HOUR, NOW, cluster

REACH = Reach(4 * WEEK_S, 10_000)


class Accounting:
    """A job ends every hour."""

    def __init__(self, refusal=lambda span_s, calls: None):
        self.calls, self._refusal = [], refusal

    def history(self, settings, since, until):
        self.calls.append((since, until))
        if error := self._refusal(until - since, len(self.calls)):
            raise error
        ends = [end for end in range(int(since // HOUR * HOUR), int(until) + 1, HOUR) if end >= since]
        return JobLog("sacct", job_table(pl.DataFrame({"job": ends, "submit": ends, "end": ends})))


@pytest.fixture
def store():
    with Store(":memory:") as opened:
        yield opened


def fetch(store, accounting, now=NOW, reach=REACH):
    site = replace(cluster(), now=now)
    sync = SchedulerSync(accounting, site.settings, "oak")
    sync.fetch_history(store, site, reach)
    return sync


def is_whole(store):
    return store.jobs("oak", NOW - REACH.age_s, NOW).height == 4 * 7 * 24 + 1


def test_history_comes_in_slices_and_later_calls_fetch_only_what_is_new(store):
    first, soon, later = Accounting(), Accounting(), Accounting()
    fetch(store, first)
    assert is_whole(store)
    assert 4 < len(first.calls) < 10
    assert max(until - since for since, until in first.calls) <= WEEK_S
    fetch(store, soon, NOW + 30)
    fetch(store, later, NOW + HOUR)
    assert (soon.calls, later.calls) == ([], [(NOW - LATE_RECORDS_S, NOW + HOUR)])


def test_a_busy_site_is_read_only_as_far_back_as_is_needed(store):
    accounting = Accounting()
    fetch(store, accounting, reach=Reach(WEEK_S * 99, 20))
    assert min(since for since, _ in accounting.calls) > NOW - 2 * DAY_S


def test_an_interrupted_fetch_resumes(store):
    broken, resumed = Accounting(lambda _, calls: calls > 2 and UnavailableError("refused")), Accounting()
    assert fetch(store, broken).accounting_failure == "refused"
    fetch(store, resumed)
    assert resumed.calls[0][1] == broken.calls[1][0]
    assert is_whole(store)


@pytest.mark.parametrize(
    "error", [SchedulerTimeoutError("slow"), SpanTooLongError("Too wide of a date range in query")]
)
def test_slices_shrink_until_the_database_takes_them(store, error):
    assert fetch(store, Accounting(lambda span_s, _: span_s > DAY_S and error)).accounting_failure is None
    assert is_whole(store)


def test_a_hung_database_is_asked_only_once(store):
    accounting = Accounting(lambda *_: SchedulerTimeoutError("slow"))
    assert fetch(store, accounting).accounting_failure == "slow"
    assert len(accounting.calls) == 1
