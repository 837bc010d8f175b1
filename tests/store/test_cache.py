import socket
from pathlib import Path

import polars as pl
import pytest

from jobcast.core.jobs import job_table
from jobcast.store import cache, database
from jobcast.store.cache import cache_path, with_cache
from jobcast.store.filesystems import Mount, find_mount
from jobcast.store.store import Store

MOUNTS = r"""
/dev/vda / ext4 rw 0 0
auto /home autofs rw 0 0
files:/home /home nfs4 rw,vers=4.2,local_lock=none 0 0
files:/old /home/old\040users nfs rw,nolock,local_lock=all 0 0
10.0.0.1@o2ib:/a /scratch lustre rw,flock 0 0
10.0.0.1@o2ib:/b /work lustre rw,localflock 0 0
"""


def count_then_fill(store):
    found = store.jobs("oak").height
    store.add_jobs("oak", job_table(pl.DataFrame({"job": range(3000), "submit": 1, "end": 2})))
    return found


def journal_mode(store):
    with store.database.reading() as connection:
        return connection.exec_driver_sql("PRAGMA journal_mode").scalar()


@pytest.mark.parametrize(
    ("path", "local", "locks"),
    [
        ("/homework/a", True, True),
        ("/home/a", False, True),
        ("/home/old users/a", False, False),
        ("/scratch/a", False, True),
        ("/work/a", False, False),
    ],
)
def test_mounts_are_told_apart(path, local, locks):
    mount = find_mount(Path(path), MOUNTS)
    assert (mount.is_local, mount.locks_out_other_hosts) == (local, locks)


@pytest.mark.parametrize(("kind", "mode"), [("xfs", "wal"), ("nfs4", "delete"), ("lustre", "delete")])
def test_only_a_local_disk_gets_a_write_ahead_log(tmp_path, monkeypatch, kind, mode):
    monkeypatch.setattr(database, "mount_of", lambda _: Mount(kind))
    with Store(tmp_path / "jobs.sqlite") as store:
        assert journal_mode(store) == mode
    assert with_cache(tmp_path / "cache.sqlite", journal_mode, pytest.fail) == "delete"


def test_hosts_share_a_cache_only_where_they_share_locks(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBCAST_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "mount_of", lambda _: Mount("nfs"))
    assert cache_path("../oak") == tmp_path / ".._oak.sqlite"
    monkeypatch.setattr(cache, "mount_of", lambda _: Mount("nfs", frozenset({"nolock"})))
    assert cache_path("oak") == tmp_path / f"oak.{socket.gethostname()}.sqlite"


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
