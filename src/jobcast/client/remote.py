"""The Python client of a service's JSON API."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar
from urllib.parse import urlencode

import msgspec

from jobcast.client import protocol
from jobcast.client.site import login_headers, site_setting
from jobcast.client.transport import DEFAULT_TIMEOUT_S, Reply, Transport, segment
from jobcast.core.answers import JobsAnswer, OffersAnswer
from jobcast.core.errors import JobcastError, UnavailableError, UsageError
from jobcast.core.replies import JobForecast, JobForecasts, Ranking, WaitingJobs
from jobcast.core.requests import Request
from jobcast.core.statuses import QueueStatus, SystemStatus, TrackRecord

Result = TypeVar("Result")
_LISTING_TRIES = 5


class RefusedError(JobcastError):
    """The service refused a request: `status` is 401 without an identity, and 404 for a name that it does not know."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, status)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[0])


class Connection:
    def __init__(self, url: str, headers: Mapping[str, str], timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        self._transport = Transport(url, timeout_s)
        self._headers = {"Accept": "application/json", "Content-Type": "application/json", **headers}
        self._headers[protocol.HEADER] = protocol.VERSION

    def call(self, shape: type[Result], path: str, body: object = None, **query: object) -> Result:
        given = urlencode({name: value for name, value in query.items() if value is not None}, errors="replace")
        target = f"{self._transport.prefix}/api/v1/{path}{'?' if given else ''}{given}"
        try:
            encoded = None if body is None else msgspec.json.encode(body)
        except UnicodeError:
            raise UsageError("a name holds bytes that are not text") from None
        reply = self._transport.send(target, encoded, self._headers)
        is_private = shape in (JobsAnswer, OffersAnswer)
        if is_private and reply.status in (200, 422) and reply.headers[protocol.HEADER] != protocol.VERSION:
            raise UnavailableError(protocol.MISMATCH)
        if reply.status != 200:
            raise self._failure(reply)
        try:
            return msgspec.json.decode(reply.body, type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise UnavailableError(f"{self._transport.url} does not answer as a jobcast service: {error}") from error

    def answer_jobs(
        self, system: str, jobs: Sequence[str], confidence: float, by: float | None, *, finishes: bool
    ) -> JobsAnswer:
        question = {"jobs": jobs, "confidence": confidence, "by": by, "finishes": finishes}
        return self.call(JobsAnswer, f"systems/{segment(system)}/answers/wait", question)

    def answer_request(
        self, system: str, request: Request, confidence: float, by: float | None, groups: Sequence[str]
    ) -> OffersAnswer:
        job = _job_body(request)
        question = {"job": job, "partitions": request.partitions, "confidence": confidence, "by": by, "groups": groups}
        return self.call(OffersAnswer, f"systems/{segment(system)}/answers/would", question)

    def _failure(self, reply: Reply) -> JobcastError:
        try:
            message = msgspec.json.decode(reply.body, type=dict[str, str])["error"]
        except (msgspec.DecodeError, UnicodeError, KeyError):
            message = f"{self._transport.url} answered {reply.status} {reply.reason}"
        if reply.status in (400, 413, 414, 422):
            return UsageError(message)
        return RefusedError(message, reply.status) if reply.status in (401, 403, 404) else UnavailableError(message)


def _job_body(request: Request) -> dict[str, Any]:
    if request.limit_s == float("inf"):
        raise UsageError("a service cannot be asked about an unlimited time; give a time limit")
    job = {name: value for name, value in vars(request).items() if value != getattr(Request, name)}
    if request.other_parts:
        job["other_parts"] = [_job_body(part) | {"partitions": part.partitions} for part in request.other_parts]
    return {name: value for name, value in job.items() if name not in ("partitions", "user", "groups")}


class Client:
    """Asks a jobcast service. Times are UTC epoch seconds, and `confidence` is a share such as 0.9.

    Without a `url` it asks the site's server. `headers` go with every request, to sign in at the site's proxy.
    Methods raise `UsageError` for a wrong argument, `RefusedError` for an unknown name or a missing identity, and
    `UnavailableError` if the service is away or busy. One client may be shared between threads.
    """

    def __init__(
        self, url: str | None = None, *, headers: Mapping[str, str] | None = None, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> None:
        if not (url := url or site_setting().server):
            raise UsageError("give the address of a service, or set JOBCAST_SERVER")
        self._call = Connection(url, login_headers() if headers is None else headers, timeout_s).call

    def systems(self) -> list[SystemStatus]:
        """The load and freshness of each system."""
        return self._call(list[SystemStatus], "systems")

    def queues(self, system: str) -> list[QueueStatus]:
        """The limits, counts and recent waits of each queue."""
        return self._call(list[QueueStatus], f"systems/{segment(system)}/queues")

    def statistics(self, system: str, queue: str | None = None) -> QueueStatus:
        """The counts and recent waits of one queue, or of the whole system."""
        return self._call(QueueStatus, f"systems/{segment(system)}/statistics", queue=queue)

    def track_record(self, system: str) -> list[TrackRecord]:
        """How the first forecasts fared, by queue and window."""
        return self._call(list[TrackRecord], f"systems/{segment(system)}/track-record")

    def waiting(
        self, system: str, *, queue: str | None = None, search: str = "", mine: bool = False, confidence: float = 0.9
    ) -> Iterator[JobForecast]:
        """The waiting jobs in queue order, all as of one moment."""
        path = f"systems/{segment(system)}/jobs"
        filters: dict[str, Any] = {"queue": queue, "search": search, "mine": mine, "confidence": confidence}
        for _ in range(_LISTING_TRIES):
            first = self._call(WaitingJobs, path, **filters)
            jobs = list(first.jobs)
            while len(jobs) < first.total:
                page = self._call(WaitingJobs, path, offset=len(jobs), **filters)
                if not (jobs and page.jobs) or (page.total, page.jobs[0].as_of) != (first.total, jobs[0].as_of):
                    break  # The service has refreshed, and places in the list have shifted.
                jobs += page.jobs
            else:
                yield from jobs
                return
        raise UnavailableError(f"the queue of {system} changes faster than it can be listed; ask for one queue")

    def job(self, system: str, job: str | int, *, confidence: float = 0.9, by: float | None = None) -> JobForecast:
        """The forecasts of one job. With `by`, each moment also has the chance that it has happened by then."""
        path = f"systems/{segment(system)}/jobs/{segment(str(job))}"
        return self._call(JobForecast, path, confidence=confidence, by=by)

    def jobs(
        self, jobs: Iterable[tuple[str, str | int]], *, confidence: float = 0.9, by: float | None = None
    ) -> JobForecasts:
        """Several jobs in one call, each as its system and id."""
        names = [{"system": system, "job": str(job)} for system, job in jobs]
        return self._call(JobForecasts, "forecasts/queued", {"jobs": names, "confidence": confidence, "by": by})

    def would(
        self,
        script: str | os.PathLike[str] | None = None,
        *,
        limit_s: float | None = None,
        gpu_type: str | None = None,
        memory_per_node_mb: float | None = None,
        locations: Iterable[str | tuple[str, str]] = (),
        confidence: float = 0.9,
        by: float | None = None,
        format: Literal["raw", "group", "labels", "colour"] = "raw",
        groups: int | None = None,
        labels: Sequence[str] = (),
        personal: bool = False,
        **options: str | int | None,
    ) -> Ranking:
        """Rank queues by when this job would start. A location is a system, or a system and one of its queues.

        `script` and `options`, such as `cpus=16, gpus="a100:2", array="1-50"`, are those of `jobcast.would`.
        """
        from jobcast.backends import read_request

        asked, _, cluster, keeps_partitions = read_request(script, options)
        given: dict[str, Any] = {"limit_s": limit_s, "gpu_type": gpu_type, "memory_per_node_mb": memory_per_node_mb}
        request = replace(asked, **{name: value for name, value in given.items() if value is not None})
        # These need an identity, which is not to be demanded for a script's file name or a variable of the shell.
        if not personal and not any(options.get(name) for name in ("job_name", "qos", "account", "reservation")):
            request = replace(request, name=None) if script else replace(request, name=None, qos=None, account=None)
        places = [locations] if isinstance(locations, str) else list(locations) or filter(None, [cluster])
        question = {
            "job": _job_body(request),
            "queues": request.partitions if keeps_partitions else (),
            "locations": [
                {"system": at} if isinstance(at, str) else {"system": at[0], "queue": at[1]} for at in places
            ],
            "confidence": confidence,
            "by": by,
            "personal": personal,
            "format": format,
            "groups": groups,
            "labels": labels,
        }
        return self._call(Ranking, "forecasts/hypothetical", question)
