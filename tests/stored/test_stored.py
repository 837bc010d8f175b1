"""What an earlier release stored opens whole. Each folder here was written by one, and never changes."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

import jobcast
from jobcast.api.feed_reports import decode_report
from jobcast.service.catalog import Catalog
from jobcast.service.refresher import Refresher
from jobcast.service.settings import Settings, Watch
from jobcast.service.watched.jobs import WatchedJobs
from jobcast.store.store import Store
from jobcast.waits.live.forecaster import Forecaster
from tests.support.web import PENDING, WAITING_JOBS

pytestmark = pytest.mark.parametrize(
    "release", sorted(Path(__file__).parent.glob("format-*")), ids=lambda folder: folder.name
)


def test_the_database_keeps_its_jobs_its_track_record_and_its_watched_jobs(release, tmp_path):
    shutil.unpack_archive(release / "database.tar.xz", tmp_path)
    with closing(sqlite3.connect(tmp_path / "jobcast.sqlite")) as untouched:
        saved = untouched.execute(
            "SELECT job, submit, start, user FROM jobs JOIN systems ON id = system_id WHERE systems.name = 'oak'"
        ).fetchall()
        (then,) = untouched.execute("SELECT max(heard_at) FROM watched_jobs").fetchone()
    with Store(tmp_path / "jobcast.sqlite") as store:
        assert len(saved) > 1000
        assert set(store.jobs("oak").select("job", "submit", "start", "user").rows()) == set(saved)
        Refresher(store, "oak").refresh()
        catalog = Catalog(Settings(), store, lambda: then)
        catalog.reload()
        assert catalog.system("oak").counts.waiting == WAITING_JOBS
        assert catalog.track_record("oak")
        watched = WatchedJobs(Watch(), store.database, lambda: then)
        (job,) = watched.jobs("ada")
        assert [flag.task for flag in watched.picture(job).flags] == ["t20"]


def test_the_saved_model_forecasts_the_queue_of_the_spooled_report(release):
    report = decode_report((release / "agent.report").read_bytes())
    assert len(report.ended) > 1000
    jobs = pl.concat([report.ended, report.cluster.queue], how="diagonal")
    forecaster = Forecaster.from_bytes((release / "model.bin").read_bytes())
    forecasts = forecaster.prepared(jobs, report.cluster.now).waits([PENDING])
    assert not forecasts.from_plan.any()
    assert 0 < forecasts.remaining.median()[0] < 7 * 86400


def test_the_recording_replays_under_its_own_options(release):
    result = jobcast.replay(release / "recording")
    assert result.task_count == 40
    assert result.flags["task"].to_list() == ["t20"]
