"""What an earlier release stored opens whole. Each folder here was written by one, and never changes."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

import jobcast
from jobcast.client.feed_reports import decode_report, encode_report
from jobcast.runtime import zstd
from jobcast.service.archive.states import latest_state
from jobcast.service.background.refresher import Refresher
from jobcast.service.read_model.model import ReadModel
from jobcast.service.settings import ServiceSettings, WatchSettings
from jobcast.service.watched.jobs import WatchedJobs
from jobcast.store.first_forecasts import outcomes
from jobcast.store.store import Store
from tests.stored import make
from tests.support import glue2
from tests.support.web import PENDING, WAITING_JOBS

pytestmark = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("format-*")), ids=lambda folder: folder.name
)


@pytest.fixture
def before(release, tmp_path):
    """Gives the rows of a query on the database as it was, before any migration."""
    shutil.unpack_archive(release / "database.tar.xz", tmp_path / "before")
    with closing(sqlite3.connect(tmp_path / "before" / "jobcast.sqlite")) as untouched:
        yield lambda query: untouched.execute(query).fetchall()


@pytest.fixture
def store(release, tmp_path):
    shutil.unpack_archive(release / "database.tar.xz", tmp_path)
    with Store(tmp_path / "jobcast.sqlite") as opened:
        yield opened


def assert_holds(new, old, place="the report"):
    """Fields may have been added. Sets have no order."""
    if isinstance(old, dict):
        for name, value in old.items():
            assert name in new, f"{place} has lost {name}"
            assert_holds(new[name], value, f"{place}.{name}")
    elif isinstance(old, list) and old and isinstance(old[0], dict):
        for new_part, old_part in zip(new, old, strict=True):
            assert_holds(new_part, old_part, place)
    else:
        assert new == old or (isinstance(old, list) and sorted(new) == sorted(old)), place


def test_the_database_keeps_every_fact_of_its_jobs_and_first_forecasts(before, store):
    columns = [name for (name,) in before("SELECT name FROM pragma_table_info('jobs') WHERE name != 'system_id'")]
    of_oak = "JOIN systems ON id = system_id WHERE systems.name = 'oak'"
    jobs = before(f"SELECT {', '.join(f'jobs.{name}' for name in columns)} FROM jobs {of_oak}")
    assert len(jobs) > 1000
    assert set(store.jobs("oak").select(columns).rows()) == set(jobs)
    judged = "first_forecasts JOIN jobs USING (system_id, job, submit)"
    forecasts = before(f"SELECT start, low, median, high, estimate FROM {judged} {of_oak} AND start > made_at")
    assert len(forecasts) > 10
    assert set(outcomes(store, "oak", 0).select("start", "low", "median", "high", "estimate").rows()) == set(forecasts)


def test_another_releases_snapshots_are_left_unread_and_its_model_is_rebuilt_from_the_history(before, store):
    ((then,),) = before("SELECT max(saved_at) FROM blobs WHERE name = 'snapshot'")
    read_model = ReadModel(ServiceSettings(), store, lambda: then)
    assert read_model.system("oak").counts is None
    Refresher(store, "oak").refresh()
    read_model.reload()
    assert read_model.system("oak").counts.waiting == WAITING_JOBS
    assert not read_model.job("oak", PENDING).from_plan


def test_a_glue2_feed_goes_on_with_its_limits_its_order_and_its_early_events(store):
    make.tell_of_fir(store, glue2.event(make.HEARD_OF_EARLY, make.T + 20))
    assert store.jobs("fir").filter(job="c").select("job", "submit", "start", "end").to_dicts() == [make.HEARD_OF_EARLY]
    site = latest_state(store, "fir")
    assert site.queue.sort("priority", descending=True)["job"].to_list() == ["b", "a"]
    assert (site.cluster.partitions["batch"].longest_s, site.cluster.settings.total_cpus) == (86400, 160)


def test_a_watched_job_keeps_its_tasks_and_its_flag(before, store):
    ((then,),) = before("SELECT max(heard_at) FROM watched_jobs")
    watched = WatchedJobs(WatchSettings(), store.database, lambda: then)
    (job,) = watched.jobs("ada")
    picture = watched.picture(job, float("inf"))
    assert (job.run, picture.status.succeeded, [flag.task for flag in picture.flags]) == ("a run", 40, ["t20"])


def test_a_spooled_report_is_read_without_losing_a_field(release):
    spooled = (release / "agent.report").read_bytes()
    old, new = (
        msgspec.msgpack.decode(zstd.decompress(data)) for data in (spooled, encode_report(decode_report(spooled)))
    )
    assert len(old["ended"]["job"]) > 1000
    assert_holds(new, old)


def test_the_recording_replays_under_its_own_options(release):
    result = jobcast.replay(release / "recording")
    assert result.task_count == 40
    assert result.flags["task"].to_list() == ["t20"]
