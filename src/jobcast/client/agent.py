"""The agent: it polls the scheduler of this host, and pushes what it sees to a remote service.

Ended jobs wait in a spool on disk until the service has stored them. Snapshots do not: only the newest is of use.
"""

import os
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import polars as pl
from filelock import Timeout

from jobcast.client.feed_reports import Report, encode_report
from jobcast.client.transport import is_loopback, server_url
from jobcast.core.errors import JobcastError, UnavailableError
from jobcast.core.jobs import JOB_SCHEMA
from jobcast.core.scheduler import Scheduler
from jobcast.store.files import create_private, private_lock
from jobcast.store.store import Span, Store
from jobcast.store.sync import HISTORY_REACH, SchedulerSync

MAX_SPOOL_BYTES = 1024**3
_JOBS_PER_REPORT = 50_000
_PATIENCE_S = 120
_REFUSALS = (httpx.codes.BAD_REQUEST, httpx.codes.REQUEST_ENTITY_TOO_LARGE, httpx.codes.UNPROCESSABLE_ENTITY)


class BadReportError(JobcastError):
    """The service will never take this report."""


class Spool(Store):
    """A store that also puts the ended jobs that are new to it in files, to be sent oldest first."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        super().__init__(folder / "seen.sqlite")

    def waiting(self) -> list[Path]:
        return sorted(self.folder.glob("*.report"))

    def add_jobs(self, system: str, jobs: pl.DataFrame, *, fetched: Span | None = None) -> None:
        if sum(path.stat().st_size for path in self.waiting()) > MAX_SPOOL_BYTES:
            raise UnavailableError(f"the spool {self.folder} is full, so no more history is fetched for now")
        with self.changing(system) as change:
            known = change.attempts_of(jobs["job"].unique().to_list())
            new = jobs.select(*JOB_SCHEMA).join(
                known, on=("job", "submit", "start", "end", "state"), how="anti", nulls_equal=True
            )
            for part in new.iter_slices(_JOBS_PER_REPORT):  # Before the commit: a crash repeats jobs, and loses none.
                self._write(encode_report(Report(ended=part)))
            change.add_jobs(new, fetched=fetched)

    def _write(self, report: bytes) -> None:
        draft = self.folder / "draft"
        draft.unlink(missing_ok=True)
        create_private(draft)
        with draft.open("wb") as file:
            file.write(report)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(self.folder / f"{time.time_ns():020}.report")


@contextmanager
def open_spool(folder: Path) -> Iterator[Spool]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        held = private_lock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise JobcastError(f"another agent is using the spool {folder}") from None
    except OSError as error:
        raise JobcastError(f"cannot use the spool {folder}: {error.strerror}") from None
    with held, Spool(folder) as spool:
        yield spool


def push(
    scheduler: Scheduler, spool: Spool, system: str, send: Callable[[bytes], None], remark: Callable[[str], None]
) -> None:
    """One round. It gathers even if the service is away, and sends even if the scheduler is. Then it raises."""
    cluster, failure = None, None
    try:
        sync = SchedulerSync(scheduler, scheduler.settings(), system)
        cluster = sync.cluster(spool)
        # Accounting trails the queue, and a snapshot that is never sent must not take ended jobs with it.
        spool.add_jobs(system, cluster.queue.drop_nulls("end"))
        sync.fetch_history(spool, cluster, HISTORY_REACH)
        spool.forget_before(system, cluster.now - HISTORY_REACH.age_s)
        if sync.accounting_failure:
            remark(f"the accounting records cannot be read: {sync.accounting_failure}")
    except OSError as error:
        failure = JobcastError(f"cannot use the spool {spool.folder}: {error.strerror}")
    except JobcastError as error:
        failure = error
    for path in spool.waiting():
        try:
            send(path.read_bytes())
            path.unlink()
        except BadReportError as error:
            remark(f"{error}; it is kept as {path.rename(path.with_suffix('.refused'))}")
    if cluster:
        send(encode_report(Report(cluster)))
    if failure:
        raise failure


def sender(server: str, system: str, token: str, ca_file: Path | None = None) -> Callable[[bytes], None]:
    """Unlike the other clients it obeys `https_proxy`, as many clusters have no other way out."""
    server = server_url(server)
    url, by_proxy = f"{server}/api/v1/systems/{system}/reports", not is_loopback(server)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/octet-stream"}

    def send(report: bytes) -> None:
        try:
            trusted = ssl.create_default_context(cafile=ca_file)
            reply = httpx.post(
                url, content=report, headers=headers, timeout=_PATIENCE_S, verify=trusted, trust_env=by_proxy
            )
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise UnavailableError(f"cannot reach {server}: {error or type(error).__name__}") from None
        # A login page in front of the service also answers 200, and has stored nothing.
        if reply.status_code != httpx.codes.OK or b'"jobs"' not in reply.content[:20]:
            kind = BadReportError if reply.status_code in _REFUSALS else UnavailableError
            raise kind(f"{server} did not take a report ({reply.status_code}): {' '.join(reply.text.split())[:200]}")

    return send
