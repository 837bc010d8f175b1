import math
import subprocess
import sys
from contextlib import suppress

import polars as pl
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from jobcast.core.errors import JobcastError, UnavailableError, UsageError
from jobcast.core.jobs import job_table
from jobcast.store import tables
from jobcast.store.schema import MIGRATIONS
from jobcast.store.store import Blob, Span, Store
from tests.support import postgres


@pytest.fixture
def server():
    return postgres.shared()


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/jobs.sqlite"
    return postgres.shared().new_database()


@pytest.fixture
def store(url):
    with Store(url) as opened:
        yield opened


def jobs(*rows):
    return job_table(pl.from_dicts(rows, infer_schema_length=None))


def test_every_column_comes_back_as_it_went_in(store):
    awkward = jobs(
        {"job": "1", "submit": 1.7e9 + 0.123456, "start": 1.8e9, "end": 1.9e9, "name": "'; DROP TABLE jobs; --"},
        {"job": "2_3", "submit": 1.8e9, "held": True, "limit_s": math.inf, "user": "", "name": 'a,"b"\n\\.\né%s'},
    )
    store.add_jobs("oak", awkward)
    assert_frame_equal(store.jobs("oak"), awkward)


def test_a_nul_in_a_name_does_not_lose_the_job(store):
    store.add_jobs("oak", jobs({"job": "1", "submit": 1, "name": "a\0b"}))
    assert store.jobs("oak")["name"].to_list() == ["a\ufffdb"]


def test_attempts_and_systems_are_kept_apart_and_nothing_is_added_twice(store):
    attempts = jobs({"job": "7", "submit": 1, "end": 5}, {"job": "7", "submit": 6}, {"job": "7", "submit": 6})
    for system in ("oak", "oak", "elm"):
        store.add_jobs(system, attempts)
    assert store.systems() == ["elm", "oak"]
    assert store.jobs("oak")["submit"].to_list() == [1, 6]
    assert store.jobs("ash").is_empty()


@pytest.mark.parametrize("together", [False, True])
def test_a_late_record_does_not_move_a_job_backwards(store, together):
    pending = {"job": "1", "submit": 1, "state": "pending"}
    records = [pending, pending | {"start": 2, "end": 3, "state": "completed"}, pending | {"start": 2}, pending]
    for batch in [records] if together else [[record] for record in records]:
        store.add_jobs("oak", jobs(*batch))
    assert store.jobs("oak").select("start", "end", "state").rows() == [(2, 3, "completed")]


def test_a_poorer_record_does_not_erase_what_is_known(store):
    store.add_jobs("oak", jobs({"job": "1", "submit": 1, "user": "ada"}))
    store.add_jobs("oak", jobs({"job": "1", "submit": 1, "start": 2}))
    assert store.jobs("oak").select("user", "start").rows() == [("ada", 2)]


def test_a_time_range_holds_the_jobs_that_were_present_in_it(store):
    spans = {"before": (0, 9), "across": (5, 25), "unfinished": (6, None), "inside": (12, 13), "after": (21, 22)}
    store.add_jobs("oak", jobs(*({"job": job, "submit": submit, "end": end} for job, (submit, end) in spans.items())))
    assert store.jobs("oak", 10, 20)["job"].to_list() == ["across", "unfinished", "inside"]
    assert [store.since_for("oak", count) for count in (1, 3, 5)] == [25, 13, -math.inf]


def test_a_write_that_fails_midway_leaves_nothing(store):
    many = jobs(*({"job": str(number), "submit": number} for number in range(5)))
    with suppress(UsageError), store.changing("oak") as change:
        change.add_jobs(many, fetched=Span(0, 5))
        change.add_jobs(many.with_columns(submit=None))
    assert store.gaps("oak", Span(0, 5)) == [(0, 5)]
    assert store.jobs("oak").is_empty()
    store.add_jobs("oak", many)
    assert_frame_equal(store.jobs("oak"), many)


def test_old_jobs_are_forgotten_with_their_span(store):
    rows = jobs({"job": "1", "submit": 1, "end": 2}, {"job": "2", "submit": 1, "end": 8}, {"job": "3", "submit": 1})
    store.add_jobs("oak", rows, fetched=Span(0, 10))
    store.forget_before("oak", 5)
    assert store.jobs("oak")["job"].to_list() == ["2", "3"]
    assert store.gaps("oak", Span(0, 12)) == [(10, 12), (0, 5)]


spans = st.tuples(st.integers(0, 20), st.integers(1, 8)).map(lambda pair: Span(pair[0], sum(pair)))


@given(st.lists(spans, max_size=5), spans)
def test_gaps_are_exactly_what_was_never_fetched(fetched, wanted):
    with Store(":memory:") as store:
        for span in fetched:
            store.add_jobs("oak", job_table(pl.DataFrame()), fetched=span)
        missing = [second for gap in store.gaps("oak", wanted)[::-1] for second in range(int(gap[0]), int(gap[1]))]
    assert missing == [second for second in range(*wanted) if not any(second in range(*span) for span in fetched)]


def test_a_blob_replaces_the_one_of_its_name(store):
    store.save_blob("oak", "model", Blob(b"old", 1))
    store.save_blob("oak", "model", Blob(b"\0new", 2))
    assert store.blob("oak", "model") == Blob(b"\0new", 2)
    assert store.blob("elm", "model") is None


@pytest.mark.slow
def test_processes_that_open_an_empty_database_at_once_all_succeed(server, tmp_path):
    script = """if True:
        import sys, polars as pl
        from jobcast.core.jobs import job_table
        from jobcast.store.store import Span, Store
        for url in sys.argv[1:]:
            print(flush=True), input()
            with Store(url) as store:
                for first in range(0, 1000, 100):
                    rows = pl.DataFrame({"job": range(first, first + 200), "submit": 1})
                    store.add_jobs("oak", job_table(rows), fetched=Span(first, first + 100))
    """
    urls, pipes = [tmp_path / "db", server.new_database()], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", script, *urls], bufsize=0, **pipes) for _ in range(3)]
    for _ in urls:
        assert all(writer.stdout.readline() for writer in writers)
        for writer in writers:
            writer.stdin.write(b"\n")
    assert [(writer.communicate()[0], writer.returncode) for writer in writers] == [(b"", 0)] * 3
    for url in urls:
        with Store(url) as store:
            assert store.jobs("oak").height == 1100
            assert store.gaps("oak", Span(0, 1000)) == []


def test_the_migrations_build_the_declared_tables(store):
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == tables.SCHEMA_VERSION
    with store.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_newer_schema_is_refused(store, url):
    with store.database.writing() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(JobcastError, match=r"newer jobcast.*upgrade"):
        Store(url)


def test_opening_a_current_database_does_not_import_alembic(tmp_path):
    Store(tmp_path / "jobs.sqlite").close()
    script = "import sys; from jobcast.store.store import Store; Store(sys.argv[1]); print('alembic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "jobs.sqlite"]) == b"False\n"


def test_a_database_without_an_encoding_keeps_names_as_text(server):
    with Store(server.new_database("--encoding=SQL_ASCII", "--template=template0")) as store:
        store.add_jobs("oak", jobs({"job": "1", "submit": 1, "user": "zoë"}))
        assert (store.systems(), store.jobs("oak")["user"].to_list()) == (["oak"], ["zoë"])


def test_an_outage_is_reported_without_the_password_and_outlived(server):
    with Store(server.new_database().replace("jobcast@", "jobcast:hunter2@") + "?sslpassword=hunter2") as store:
        server.stop()
        try:
            with pytest.raises(UnavailableError, match="cannot use the database") as refusal:
                store.systems()
        finally:
            server.start()
        assert "hunter2" not in str(refusal.value)
        assert store.systems() == []


@pytest.mark.parametrize("location", ["mysql://localhost/jobs", "://", "postgresql://localhost:port/jobs"])
def test_other_databases_and_bad_urls_are_refused(location):
    with pytest.raises(UsageError, match=r"(?i)postgresql"):
        Store(location)
