"""The service as it is deployed: GLUE2 through a real RabbitMQ into a real PostgreSQL, with everything restarted."""

import os
import random
import re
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

from jobcast.core.errors import UnavailableError
from jobcast.core.jobs import job_table
from jobcast.karnak.glue2.amqp_feed import AmqpFeed
from jobcast.service.background.refresher import Refresher
from jobcast.service.settings import load_settings
from jobcast.store.locks import CollectorLock
from jobcast.store.store import Store
from jobcast.synthetic.jobs import synthetic_jobs
from tests.support import glue2, postgres, rabbitmq
from tests.support.command import assert_refused, jobcast
from tests.support.readers import assert_all_readers_expect_a_start_at, k_command
from tests.support.requirements import require
from tests.support.service import PATIENCE_S, serving
from tests.support.slurm_cluster import wait_until

TIMES = ("job", "submit", "start", "end")


@pytest.fixture
def database():
    return postgres.shared()


@pytest.fixture(scope="module")
def broker():
    require(rabbitmq.can_start(), "RabbitMQ and openssl")
    with rabbitmq.RabbitMq() as server:
        yield server


def children_of(service):
    tasks = Path(f"/proc/{service.process.pid}/task")
    children = [child for task in tasks.glob("*/children") for child in task.read_text().split()]
    return [int(child) for child in children if "resource_tracker" not in Path(f"/proc/{child}/cmdline").read_text()]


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
    jobs = jobs.tail(80).with_columns(pl.when(pl.col(name) <= now).then(name) for name in ("start", "end"))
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
                # Only one of the two web processes is known to have loaded the forecasts.
                service.wait_for(lambda: service.get("/systems/oak/queues"), "an answer without the database")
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
        assert (service.process.returncode, len(family), all(map(is_gone, family))) == (0, 3, True)
        assert store.jobs("oak").select(TIMES).equals(expected)
    logs = "".join(path.read_text() for path in tmp_path.glob("*.log"))
    assert "jobcast.oak:unused" in logs
    assert broker.undelivered("jobcast.oak:unused") >= 1  # It may have come twice.
    assert broker.password not in logs


def test_the_right_forecast_comes_back_through_the_api_the_k_commands_java_and_a_browser(database, broker, tmp_path):
    toml = f'database = "{database.new_database()}"\n{broker.settings()}queue_prefix = "readers"\n'
    toml += '[systems.oak]\nfeed = "amqp"\npoll_s = 1\n'
    with serving(tmp_path, toml=toml) as service:
        has_logged(service, "listening to the broker")
        now = round(time.time())
        # Every hour four jobs fill the machine, run to their limit, and the next four arrive.
        starts = {str(1000 + job): now - 60 - job // 4 * 3600 for job in range(400)}
        jobs = [
            {"job": job, "submit": at - 3570, "start": at, "end": at + 3600, "cpus": 40} for job, at in starts.items()
        ]
        snapshot = glue2.snapshot([*jobs, {"job": "55", "submit": now - 30, "cpus": 40}], now)
        broker.publish([glue2.limits(), *(glue2.event(job, job["end"]) for job in jobs[:3:-1]), snapshot])
        service.wait_for_counts("oak", running=4, waiting=1, used_cpus=160)

        def has_learned():
            forecast = service.get("/systems/oak/jobs/55")
            return not forecast["from_plan"] and abs(forecast["start"]["time"] - (now + 3540)) < 900

        service.wait_for(has_learned, "a trained model that expects the next round")
        assert_all_readers_expect_a_start_at(now + 3540, service.url, "oak", "55")
        refusal = k_command(service.url, "kwouldwait", "65", "1:0:0", "batch@oak").stdout
        assert "batch@oak: " in refusal  # The queue takes four nodes of 16 cores.


@pytest.mark.parametrize(("change", "words"), [({"password": "wrong"}, "REFUSED"), ({"ca_file": None}, "CERTIFICATE")])
def test_a_wrong_password_or_an_unknown_certificate_is_a_clear_failure(broker, tmp_path, change, words):
    (tmp_path / "a.toml").write_text(f'{broker.settings()}[systems.oak]\nfeed = "amqp"')
    settings = load_settings(tmp_path / "a.toml", amqp=change)
    with Store(":memory:") as store, pytest.raises(UnavailableError, match=words):
        AmqpFeed("oak", settings, store, threading.Event()).collect()


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_one_collector_at_a_time_has_a_system(kind, database, tmp_path):
    with Store(tmp_path / "db" if kind == "sqlite" else database.new_database()) as store:
        first, second, other = (CollectorLock(store.database, name) for name in ("oak", "oak", "elm"))
        assert [lock.is_ours() for lock in (first, second, other, first)] == [True, False, True, True]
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
        service.wait_for(lambda: len(children_of(service)) == 3, "two workers and the collector")
        for child in children_of(service):
            os.kill(child, signal.SIGKILL)
        (tmp_path / "queue.json").write_bytes(glue2.snapshot([{"job": "1", "submit": now - 9, "start": now}], now)[2])
        service.wait_for_counts("oak", waiting=0, running=1)
        service.wait_for(lambda: service.get("/systems/oak")["trained_at"], "the first models")
        with closing(sqlite3.connect(tmp_path / "jobcast.sqlite")) as live:
            live.execute("VACUUM INTO ?", [str(tmp_path / "backup.sqlite")])
        family = children_of(service)
        service.process.kill()
        wait_until(lambda: all(map(is_gone, family)), "the collector to follow its parent")
    check = jobcast("serve", "--db=backup.sqlite", "--role=web", "--port=0", "--check", cwd=tmp_path)
    assert re.search(r"oak +1 +0 +4 +live", check.stdout), check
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


def test_a_port_in_use_is_refused_in_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_refused(jobcast("serve", f"--port={taken.getsockname()[1]}", cwd=tmp_path), "Address already in use")
