"""Four made-up systems whose every private name holds `SECRET`, and the web application over them on loopback.

`oak` is full and has a history, `elm` is nearly idle, `quiet` is elm two hours ago, and `new` has never reported.
"""

import socket
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import uvicorn

from jobcast.client.feed_reports import Report, decode_report, encode_report
from jobcast.core.cluster import Access, Limits, Policies, Qos, Reservation
from jobcast.core.forecasts import LEVELS, Distributions
from jobcast.service.archive.reports import archive
from jobcast.service.background.refresher import Refresher
from jobcast.service.background.track_record import keep_forecasts
from jobcast.service.read_model.model import ReadModel
from jobcast.service.settings import ServiceSettings
from jobcast.service.web.app import create_app
from jobcast.store.store import Store
from jobcast.synthetic.jobs import synthetic_jobs
from tests.support import clusters
from tests.support.clusters import HOUR, NOW
from tests.support.slurm_cluster import wait_until

SECRET = "zq7secret"
OWNER, OTHER, QOS = f"ada{SECRET}", f"bob{SECRET}", f"qos{SECRET}"
PENDING, RUNNING, HELD, LIMITED, ENDED = "7654321", "7000001", "7654322", "7654323", "7000000"
WAITING_JOBS = 120
TOKENS = {name: f"the-token-of-{name}-0123456789" for name in ("oak", "elm", "quiet", "new")}
WATCH_TOKENS = {name: f"the-watch-token-of-{name}" for name in ("ada", "bob")}

_NAMES = {"user": OWNER, "account": f"project{SECRET}", "name": f"job{SECRET}", "qos": QOS}
_SYSTEMS = {name: {"token": token, "stale_after_s": HOUR} for name, token in TOKENS.items()}


@dataclass
class PlantedService:
    settings: ServiceSettings
    store: Store
    read_model: ReadModel
    report: bytes  # The one that oak sent.


@contextmanager
def planted_service(folder):
    now, settings, store = time.time() // 1, ServiceSettings(systems=_SYSTEMS), Store(folder / "planted.sqlite")
    read_model, history = ReadModel(settings, store), _history(now)
    nearly_idle = [_running(RUNNING, "c1"), _pending(PENDING, cpus=8, constraint="intel")]
    reports = {
        "oak": encode_report(Report(_cluster(now, _full_queue()), history)),
        "elm": encode_report(Report(_cluster(now, nearly_idle))),
        "quiet": encode_report(Report(_cluster(now - 2 * HOUR, nearly_idle))),
    }
    for system, report in reports.items():
        archive(store, system, decode_report(report))
    judged = history.filter(pl.col("submit") > now - 12 * HOUR).with_columns(position=1, estimate=now)
    keep_forecasts(
        store, "oak", now - 12 * HOUR, judged, Distributions.of(np.tile(LEVELS * 9 * HOUR, (len(judged), 1)))
    )
    for system in reports:
        Refresher(store, system).refresh()
    read_model.reload()
    try:
        yield PlantedService(settings, store, read_model, reports["oak"])
    finally:
        store.close()


@contextmanager
def serving(service, port=0, **settings):
    """The address of a real server on a thread. It limits no rate unless the settings do."""
    limits = {"requests_per_minute": 0} | settings.pop("limits", {})
    settings.setdefault("systems", _SYSTEMS)
    settings.setdefault("watch", {"tokens": WATCH_TOKENS})
    app = create_app(ServiceSettings(limits=limits, **settings), service.store, service.read_model)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, proxy_headers=False))
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:  # Only then does asyncio send small replies at once.
        listener.bind(("127.0.0.1", port))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            wait_until(lambda: server.started, "the web server")
            yield url
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def service_of(folder, cluster, **own):
    """A service whose system `oak` has reported this cluster just now, and has these settings."""
    settings, now = ServiceSettings(systems={"oak": _SYSTEMS["oak"] | own}), time.time() // 1
    with Store(folder / f"{time.monotonic_ns()}.sqlite") as store:
        report = encode_report(Report(_moved_to(now, cluster)))
        archive(store, "oak", decode_report(report))
        Refresher(store, "oak").refresh()
        yield PlantedService(settings, store, ReadModel(settings, store), report)


def _pending(job, **facts):
    return clusters.pending(job, **_NAMES | facts)


def _running(job, host, **facts):
    return clusters.running(job, host, **_NAMES | {"cpus": 8, "limit_s": 4 * HOUR} | facts)


def _full_queue():
    others = [
        _pending(str(8_000_000 + number), user=OTHER, partitions=("short", "long", "gpu")[number % 3], cpus=4)
        for number in range(WAITING_JOBS - 3)
    ]
    return [
        *(_running(job, host) for job, host in ((RUNNING, "c1"), ("7000002", "c2"))),
        *(_running(job, host, partitions="gpu") for job, host in (("7000003", "g1"), ("7000004", "g2"))),
        _pending(PENDING, cpus=4, priority=99),
        _pending(HELD, reason="JobHeldUser", held=True, eligible=None, priority=0),
        _pending(LIMITED, reason=f"ask {OWNER}", reservation=f"for{SECRET}", priority=98),
        *others,
    ]


def _cluster(now, jobs):
    short, long, gpu = clusters.PARTITIONS
    cluster = clusters.cluster(
        *jobs,
        partitions=(replace(short, qos=QOS), long, replace(gpu, job_qos=Access(frozenset({QOS, "normal"})))),
        policies=Policies({"normal": Qos(), QOS: Qos(Limits(per_job={"cpus": 12}))}),
        reservations=(Reservation(f"for{SECRET}", now + 90 * HOUR, now + 99 * HOUR, frozenset({"c1"})),),
    )
    return _moved_to(now, cluster)


def _moved_to(now, cluster):
    return replace(
        cluster, now=now, queue=cluster.queue.with_columns(pl.col("submit", "eligible", "start") + now - NOW)
    )


def _history(now):
    """The same jobs at whatever hour the tests run."""
    jobs = synthetic_jobs(days=8, begins_at=NOW - 8 * 24 * HOUR).jobs.filter(pl.col("end") < NOW).sort("end")
    return jobs.with_columns(
        pl.when(pl.int_range(pl.len()) == pl.len() - 1).then(pl.lit(ENDED)).otherwise("job").alias("job"),
        pl.col("submit", "eligible", "start", "end") + now - NOW,
        pl.col("queue").replace({"cpu": "short"}),
        **{column: pl.lit(name) for column, name in _NAMES.items()},
    )
