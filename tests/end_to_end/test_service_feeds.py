"""The service as it is deployed: GLUE2 through a real RabbitMQ into a real PostgreSQL, with everything restarted."""

import os
import random
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from jobcast.errors import UnavailableError
from jobcast.records.jobs import job_table
from jobcast.service.background.feeds.amqp import AmqpFeed
from jobcast.service.background.feeds.protocol import Assignment
from jobcast.service.background.refresher import Refresher
from jobcast.service.settings import load_settings
from jobcast.store.claims import Claim
from jobcast.store.store import Store
from jobcast.synthetic.jobs import synthetic_jobs
from tests.support import glue2, postgres, rabbitmq
from tests.support.command import assert_refused, jobcast
from tests.support.requirements import require
from tests.support.service import PATIENCE_S, serving
from tests.support.slurm_cluster import wait_until

TIMES = ("job", "submit", "start", "end")


@pytest.fixture(scope="module")
def database():
    require(postgres.can_start(), "PostgreSQL")
    with postgres.Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def broker():
    require(rabbitmq.can_start(), "RabbitMQ and openssl")
    with rabbitmq.RabbitMq() as server:
        yield server


def children_of(service):
    tasks = Path(f"/proc/{service.process.pid}/task")
    return [int(child) for task in tasks.glob("*/children") for child in task.read_text().split()]


def is_gone(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


def has_logged(service, event):
    return service.wait_for(lambda: [line for line in service.events() if line["event"] == event], event)


def test_every_job_is_there_once_after_a_kill_and_restarts_of_both_servers(database, broker, tmp_path):
    now = round(time.time()) - 5
    jobs = synthetic_jobs(days=1, begins_at=now - 0.9 * 86400, seed=1).jobs.filter(pl.col("submit") < now - 9)
    jobs = jobs.with_columns(pl.when(pl.col(name) <= now).then(name) for name in ("start", "end"))
    jobs = pl.concat([jobs, jobs.tail(1).with_columns(job=pl.lit("last"), start=None, end=None).cast(jobs.schema)])
    rows = jobs.to_dicts()
    messages = glue2.all_events(rows, now)
    messages += [*messages[::7], *(glue2.snapshot(rows, now - hours * 3600) for hours in range(0, 20, 4))]
    messages += [("glue2.computing_activities", "oak", b"{not JSON"), glue2.limits()]
    messages += [glue2.event({"job": "other", "submit": now}, now, "gpu.oak")]
    random.Random(0).shuffle(messages)
    parts = [messages[turn::4] for turn in range(4)]
    url = database.new_database()
    toml = f'database = "{url}"\nlog_level = "debug"\n{broker.settings()}[systems.oak]\nfeed = "amqp"\npoll_s = 1\n'
    toml += "stale_after_s = 3600\n"

    with Store(url) as store:
        with serving(tmp_path, toml=toml) as service:
            has_logged(service, "listening to the broker")
            (collector,) = children_of(service)
            # The collector is killed while it holds messages that it cannot yet store.
            with store.changing("oak"):
                broker.publish(parts[0])
                wait_until(lambda: 0 < broker.undelivered("jobcast.oak") < len(parts[0]), "the first deliveries")
                service.process.kill()
                os.kill(collector, signal.SIGKILL)
            wait_until(lambda: is_gone(collector), "the collector to die")
        broker.publish(parts[1])
        with serving(tmp_path, "--workers=2", toml=toml) as service:
            service.wait_for_counts("oak")
            database.stop()
            try:
                broker.publish(parts[2])
                service.wait_for(lambda: service.http.get(f"{service.url}/readyz").status_code == 503, "unreadiness")
                assert service.get("/systems/oak/queues")
                broker.stop()
            finally:
                database.start()
            broker.start()
            broker.publish(parts[3])
            expected = jobs.select(TIMES).sort("submit", "job")
            service.wait_for(lambda: store.jobs("oak").select(TIMES).equals(expected), "every job")
            waiting = jobs.filter(pl.col("start").is_null(), pl.col("end").is_null())["job"]
            service.wait_for_counts("oak", waiting=len(waiting), running=jobs["end"].null_count() - len(waiting))
            service.wait_for(lambda: (service.get("/systems/oak/jobs/last") or {}).get("start"), "a forecast")
            wait_until(lambda: broker.undelivered("jobcast.oak") == 0, "the broker's queue to empty")
            family = children_of(service)
        assert (service.process.returncode, len(family), all(map(is_gone, family))) == (0, 2, True)
        assert store.jobs("oak").select(TIMES).equals(expected)
    logs = "".join(path.read_text() for path in tmp_path.glob("*.log"))
    assert "a bad message was dropped" in logs
    assert broker.password not in logs


@pytest.mark.parametrize(("change", "words"), [({"password": "wrong"}, "REFUSED"), ({"ca_file": None}, "CERTIFICATE")])
def test_a_wrong_password_or_an_unknown_certificate_is_a_clear_failure(broker, tmp_path, change, words):
    (tmp_path / "a.toml").write_text(f'{broker.settings()}[systems.oak]\nfeed = "amqp"')
    settings = load_settings(tmp_path / "a.toml", amqp=change)
    with Store(":memory:") as store, pytest.raises(UnavailableError, match=words):
        AmqpFeed(Assignment("oak", settings, store, threading.Event())).collect()


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_one_collector_at_a_time_has_a_system(kind, database, tmp_path):
    with Store(tmp_path / "db" if kind == "sqlite" else database.new_database()) as store:
        first, second, other = (Claim(store.database, name) for name in ("oak", "oak", "elm"))
        assert [claim.is_ours() for claim in (first, second, other, first)] == [True, False, True, True]
        first.release()
        wait_until(second.is_ours, "the claim to pass on")
        second.release()
        other.release()


def test_on_sqlite_one_process_is_enough_dead_children_are_replaced_old_jobs_go_and_a_backup_restores(tmp_path):
    now = round(time.time())
    jobs = [{"job": "old", "submit": now - 10**6, "start": now - 10**6, "end": now - 999_000}]
    (tmp_path / "old.json").write_bytes(glue2.event(jobs[0], now - 999_000)[2])
    assert jobcast("import", "old.json", "--system=oak", cwd=tmp_path).returncode == 0
    (tmp_path / "queue.json").write_bytes(glue2.snapshot([{"job": "1", "submit": now - 9}], now - 5)[2])
    toml = 'retention_days = 7\n[systems.oak]\nfeed = "files"\npath = "queue.json"\npoll_s = 0.2\n'
    with serving(tmp_path, toml=toml) as service:
        service.wait_for_counts("oak", waiting=1)
        assert not children_of(service)
    assert service.process.returncode == 0
    with serving(tmp_path, "--workers=2", toml=toml) as service:
        service.wait_for(lambda: len(children_of(service)) == 2, "the other processes")
        for child in children_of(service):
            os.kill(child, signal.SIGKILL)
        (tmp_path / "queue.json").write_bytes(glue2.snapshot([{"job": "1", "submit": now - 9, "start": now}], now)[2])
        service.wait_for_counts("oak", waiting=0, running=1)
        with closing(sqlite3.connect(tmp_path / "jobcast.sqlite")) as live:
            live.execute("VACUUM INTO ?", [str(tmp_path / "backup.sqlite")])
        family = children_of(service)
        service.process.kill()
        wait_until(lambda: all(map(is_gone, family)), "the collector to follow its parent")
    with serving(tmp_path, "--db=backup.sqlite", "--role=web") as service:
        assert service.get("/systems/oak")["counts"]["running"] == 1
    with Store(tmp_path / "backup.sqlite") as store:
        assert store.jobs("oak")["job"].to_list() == ["1"]


def test_on_postgresql_a_long_import_holds_up_no_refresh(database):
    with Store(database.new_database()) as store, ThreadPoolExecutor(1) as thread:
        store.add_jobs("oak", job_table(pl.DataFrame([{"job": "1", "submit": time.time()}])))
        with store.changing("oak"):
            assert thread.submit(Refresher(store, "oak").refresh).result(PATIENCE_S).jobs.height == 1


def test_a_dump_of_postgresql_restores_over_later_changes(database, tmp_path):
    url, jobs = database.new_database(), synthetic_jobs(days=0.5).jobs
    with Store(url) as store:
        store.add_jobs("oak", jobs)
        subprocess.run(["pg_dump", "--format=custom", f"--file={tmp_path}/dump", url], check=True)
        store.add_jobs("elm", jobs)
    restore = ["pg_restore", "--clean", "--if-exists", "--single-transaction", f"--dbname={url}", tmp_path / "dump"]
    subprocess.run(restore, check=True)
    with Store(url) as store:
        assert (store.systems(), store.jobs("oak").height) == (["oak"], jobs.height)


def test_the_demo_can_end_by_itself(tmp_path):
    result = jobcast("serve", "--demo", "--check", "--port=0", cwd=tmp_path)
    assert (result.returncode, result.stderr, list(tmp_path.iterdir())) == (0, "", [])
    assert result.stdout.count("(synthetic)") == 3


def test_a_port_in_use_is_refused_in_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_refused(jobcast("serve", f"--port={taken.getsockname()[1]}", cwd=tmp_path), "Address already in use")
