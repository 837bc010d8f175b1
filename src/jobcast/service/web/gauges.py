"""What Prometheus and a supervisor read: health, readiness, and gauges for each partition."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily

from jobcast.core import requests
from jobcast.core.durations import HOUR_S, format_duration
from jobcast.core.errors import UnavailableError
from jobcast.core.text import printable
from jobcast.service.read_model.model import ReadModel
from jobcast.service.read_model.views import Location
from jobcast.service.web.context import Context
from jobcast.service.web.summaries import ranking
from jobcast.waits.answers.options import ForecastOptions

router = APIRouter(include_in_schema=False)

_QUEUE = ("system", "partition")
_GAUGES = {
    "ready": ((), "1 if the service can answer."),
    "feed_stale": (("system",), "1 if the system's feed has gone quiet."),
    "feed_age_seconds": (("system",), "The time since the queue behind the forecasts was seen."),
    "model_age_seconds": (("system",), "The time since the system's model was trained."),
    "jobs": ((*_QUEUE, "state"), "The jobs that are running or waiting."),
    "used_cpus": (_QUEUE, "The CPUs of running jobs."),
    "forecast_wait_seconds": (
        (*_QUEUE, "bound"),
        "The median wait, and the bounds of its 90% interval, of a new job of one CPU for an hour or the most allowed.",
    ),
    "scored_jobs": ((*_QUEUE, "window"), "The started jobs whose first forecast was scored."),
    "coverage_ratio": ((*_QUEUE, "window"), "The share of those that started inside their 90% interval."),
    "median_error_seconds": (
        (*_QUEUE, "window", "forecaster"),
        "The median error of the start. `jobcast_compared` is over the same jobs as `scheduler`.",
    ),
}
_WHOLE_SYSTEM = "(all)"

_Sample = tuple[str, tuple[str, ...], float]


class Traffic:
    """Each web process counts for itself, so its id is a label."""

    def __init__(self, read_model: ReadModel) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Forecasts(read_model))
        labels, buckets_s = ["process", "route"], (0.001, 0.005, 0.025, 0.1, 0.5, 2.5)
        self._requests = Counter("jobcast_http_requests", "Requests.", [*labels, "status"], registry=registry)
        self._times = Histogram("jobcast_http_request_seconds", "Times.", labels, registry=registry, buckets=buckets_s)
        self._series: dict[tuple[str, int], tuple[Counter, Histogram]] = {}

    def count(self, route: str, status: int, took_s: float) -> None:
        if (series := self._series.get((route, status))) is None:
            series = self._requests.labels(os.getpid(), route, status), self._times.labels(os.getpid(), route)
            self._series[route, status] = series
        series[0].inc()
        series[1].observe(took_s)


class _Forecasts:
    """Read from the read model at each scrape, so that all web processes agree."""

    def __init__(self, read_model: ReadModel) -> None:
        self._read_model = read_model

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauges = {
            name: GaugeMetricFamily(f"jobcast_{name}", means, labels=labels)
            for name, (labels, means) in _GAUGES.items()
        }
        for name, labels, value in self._samples():
            gauges[name].add_metric([*map(printable, labels)], value)
        yield from gauges.values()

    def _samples(self) -> Iterator[_Sample]:
        yield "ready", (), self._read_model.readiness().ready
        for system in self._read_model.systems():
            yield "feed_stale", (system.name,), system.stale
            for name, since in (("feed_age_seconds", system.as_of), ("model_age_seconds", system.trained_at)):
                if since is not None:
                    yield name, (system.name,), max(time.time() - since, 0)
            with suppress(UnavailableError):
                if not system.stale:  # A gap in a graph is more honest than a flat line.
                    yield from self._queues(system.name)
                yield from self._track_record(system.name)

    def _queues(self, system: str) -> Iterator[_Sample]:
        for queue in self._read_model.queues(system):
            place = (system, queue.name or _WHOLE_SYSTEM)
            yield "jobs", (*place, "running"), queue.counts.running
            yield "jobs", (*place, "waiting"), queue.counts.waiting
            yield "used_cpus", place, queue.counts.used_cpus
            request = requests.Request(cpus=1, limit_s=min(HOUR_S, queue.longest_s or HOUR_S))
            offers = self._read_model.offers(request, [Location(system, queue.name)])
            for offer in ranking(offers, ForecastOptions()).queues:
                if wait := offer.wait:
                    for bound, wait_s in (("low", wait.low_s), ("median", wait.median_s), ("high", wait.high_s)):
                        yield "forecast_wait_seconds", (*place, bound), wait_s

    def _track_record(self, system: str) -> Iterator[_Sample]:
        for record in self._read_model.track_record(system):
            place = (system, record.queue or _WHOLE_SYSTEM, format_duration(record.window_s).replace(" ", ""))
            yield "scored_jobs", place, record.jobs
            yield "coverage_ratio", place, record.coverage
            forecasters = ("jobcast", "jobcast_compared", "scheduler")
            all_errors = (record.errors, record.compared_errors, record.scheduler_errors)
            for forecaster, errors in zip(forecasters, all_errors, strict=True):
                if errors:
                    yield "median_error_seconds", (*place, forecaster), errors.median_s


@router.get("/healthz")
async def health() -> Response:
    return Response("ok\n", media_type="text/plain")


@router.get("/readyz")
async def readiness(context: Context) -> Response:
    state = context.read_model.readiness()
    return JSONResponse({"ready": state.ready, "problems": state.problems}, 200 if state.ready else 503)


@router.get("/metrics")
async def metrics(request: Request, context: Context) -> Response:
    text = await context.limiters.answers.run(lambda: generate_latest(request.app.state.traffic.registry))
    return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
