"""The store on hosts that are shared and old."""

import os
import sqlite3

import polars as pl
import pytest
import sqlalchemy as sa

from jobcast.client.agent import open_spool
from jobcast.core.jobs import job_table
from jobcast.core.reading import ReadOptions
from jobcast.core.watched import MAX_JOBS
from jobcast.service.settings import WatchSettings
from jobcast.service.watched.jobs import WatchedJobs
from jobcast.store.cache import with_cache
from jobcast.store.importing import import_jobs
from jobcast.store.locks import CollectorLock
from jobcast.store.store import Store
from tests.support.watched import as_body

T = 1_700_000_000
JOBS = job_table(pl.DataFrame({"job": range(3000), "submit": T, "eligible": T, "start": T + 1, "end": T + 2}))


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.fixture
def few_variables():
    """The limit of SQLite before 3.32."""

    def limit(connection, _):
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)

    sa.event.listen(sa.Engine, "connect", limit)
    yield
    sa.event.remove(sa.Engine, "connect", limit)


@pytest.mark.usefixtures("open_umask")
def test_all_that_is_stored_is_readable_by_its_owner_alone(tmp_path):
    with_cache(tmp_path / "cache.sqlite", lambda cache: cache.add_jobs("oak", JOBS), pytest.fail)
    (tmp_path / "draft").touch()  # As a crash leaves it.
    with Store(tmp_path / "service.sqlite") as store, open_spool(tmp_path) as spool:
        store.database.use_write_ahead_log()
        store.add_jobs("oak", JOBS)
        spool.add_jobs("oak", JOBS)
        lock = CollectorLock(store.database, "oak")
        assert lock.is_ours()
        modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
        lock.release()
    assert {".sqlite", ".sqlite-wal", ".sqlite-shm", ".lock", ".report"} <= {name[name.rfind(".") :] for name in modes}
    assert modes == dict.fromkeys(modes, 0o600)


@pytest.mark.usefixtures("few_variables")
def test_the_agent_spools_each_of_many_jobs_once_on_an_old_sqlite(tmp_path):
    with open_spool(tmp_path) as spool:
        for _ in range(2):
            spool.add_jobs("oak", JOBS)
        assert (len(spool.waiting()), spool.jobs("oak").height) == (1, 3000)


@pytest.mark.usefixtures("few_variables")
def test_a_log_is_imported_twice_on_an_old_sqlite(tmp_path):
    JOBS.write_parquet(tmp_path / "jobs.parquet")
    with Store(tmp_path / "db") as store:
        added = [import_jobs(store, "oak", [tmp_path / "jobs.parquet"], ReadOptions()).added for _ in range(2)]
    assert added == [3000, 0]


@pytest.mark.usefixtures("few_variables")
def test_large_posts_of_events_are_stored_repeated_and_cleared_on_an_old_sqlite(tmp_path):
    starts = [{"event": "start", "job": "j", "task": str(number), "time": number} for number in range(2000)]
    many_jobs = as_body(start | {"job": start["task"]} for start in starts[:MAX_JOBS])
    with Store(tmp_path / "db") as store:
        watched = WatchedJobs(WatchSettings(), store.database)
        assert [watched.add("ada", "", as_body(starts)).stored for _ in range(2)] == [2000, 0]
        assert [watched.add("ada", run, many_jobs).stored for run in ("first", "second")] == [MAX_JOBS] * 2
        assert {job.run for job in watched.jobs("ada")} == {"second"}
