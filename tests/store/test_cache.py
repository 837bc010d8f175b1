import socket
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from jobcast.core.jobs import job_table
from jobcast.store.cache import cache_path, with_cache


def count_then_fill(store):
    found = store.jobs("oak").height
    store.add_jobs("oak", job_table(pl.DataFrame({"job": range(3000), "submit": 1, "end": 2})))
    return found


def journal_mode(store):
    with store.database.reading() as connection:
        return connection.exec_driver_sql("PRAGMA journal_mode").scalar()


def test_a_shared_home_gets_one_cache_for_each_host_and_no_write_ahead_log(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBCAST_CACHE", str(tmp_path))
    assert cache_path("../oak") == tmp_path / f".._oak.{socket.gethostname()}.sqlite"
    assert with_cache(cache_path("oak"), journal_mode, pytest.fail) == "delete"


def test_calls_take_turns(tmp_path):
    with ThreadPoolExecutor(3) as threads:
        calls = [threads.submit(with_cache, tmp_path / "oak.sqlite", count_then_fill, pytest.fail) for _ in range(3)]
    assert sorted(call.result() for call in calls) == [0, 3000, 3000]


def test_the_cache_lasts_and_is_private(tmp_path):
    path = tmp_path / "new" / "oak.sqlite"
    assert [with_cache(path, count_then_fill, pytest.fail) for _ in range(2)] == [0, 3000]
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"junk" * 100, lambda data: data[: len(data) // 2], lambda data: data[:-40960] + b"\xff" * 40960],
    ids=["overwritten", "cut short", "bad pages"],
)
def test_a_damaged_cache_is_rebuilt(tmp_path, damage):
    path, remarks = tmp_path / "oak.sqlite", []
    with_cache(path, count_then_fill, pytest.fail)
    path.write_bytes(damage(path.read_bytes()))
    assert with_cache(path, count_then_fill, remarks.append) == 0
    assert "rebuilt" in remarks[0]
    assert with_cache(path, count_then_fill, pytest.fail) == 3000


def test_work_goes_on_in_memory_where_nothing_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    remarks = []
    assert with_cache(tmp_path / "file" / "oak.sqlite", count_then_fill, remarks.append) == 0
    assert "JOBCAST_CACHE" in remarks[0]
