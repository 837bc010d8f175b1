"""The pages for people."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field, field_validator

from jobcast.core import requests
from jobcast.core.durations import HOUR_S, MINUTE_S, WEEK_S
from jobcast.core.errors import UnavailableError, UsageError
from jobcast.core.statuses import TRACKED_CONFIDENCE, QueueStatus, TrackRecord, WaitStatistics
from jobcast.service.catalog.views import Location
from jobcast.service.web import limits
from jobcast.service.web.api import ROOT, as_json
from jobcast.service.web.rendering import STATIC_TYPES, page, static_file
from jobcast.service.web.summaries import job_forecast, ranking
from jobcast.service.web.visit import Visit, Visiting
from jobcast.waits.answers.groups import group_names
from jobcast.waits.answers.outlook import View

router = APIRouter(include_in_schema=False)

_JOBS_PER_PAGE = 50
_CHANCES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95)


class _JobForm(BaseModel):
    cpus: int | None = Field(default=None, ge=1, le=limits.MOST_CPUS)  # None until the form is sent.
    gpus: int = Field(default=0, ge=0, le=limits.MOST_CPUS)
    hours: int = Field(default=1, ge=0, lt=limits.LONGEST_LIMIT_S // HOUR_S)
    minutes: int = Field(default=0, ge=0, le=59)
    confidence: int = Field(default=90, ge=1, le=99)
    format: Literal["raw", "group", "labels", "colour"] = "raw"
    at: list[str] = []  # `system` or `queue@system`.
    personal: bool = False

    @field_validator("gpus", "hours", "minutes", mode="before")
    @classmethod
    def _empty_is_zero(cls, typed: object) -> object:
        return 0 if typed == "" else typed


@router.get("/")
async def all_systems(visit: Visiting) -> Response:
    systems = visit.catalog.systems()
    waits = {one.name: _latest_waits(visit.catalog.queue(one.name, None)) for one in systems if one.counts}
    return page(visit, "systems.html", systems=systems, waits=waits)


@router.get("/systems/{name}")
async def queues(visit: Visiting, name: str, queue: str | None = None, window: int = WEEK_S) -> Response:
    system = visit.catalog.system(name)
    if system.counts is None:
        return page(visit, "system.html", system=system)
    whole, chosen = visit.catalog.queue(name, None), visit.catalog.queue(name, queue or None)
    windows_s = [waits.window_s for waits in whole.waits]
    window_s = min(windows_s, key=lambda window_s: abs(window_s - window), default=WEEK_S)
    rows = [(one, _waits_in(one, window_s)) for one in (*visit.catalog.queues(name), whole)]

    def reply() -> Response:
        from jobcast.service.web.plots import wait_histogram

        plot = wait_histogram(tuple(waits.histogram.values())) if (waits := _waits_in(chosen, window_s)) else None
        shown = {"rows": rows, "chosen": chosen, "window_s": window_s, "plot": plot}
        return page(visit, "queues.html", 200, system=system, **shown)

    return await visit.lanes.pages.run(reply)


@router.get("/systems/{name}/jobs")
async def waiting_jobs(
    visit: Visiting,
    name: str,
    queue: str = "",
    search: Annotated[str, Query(max_length=limits.LONGEST_NAME)] = "",
    mine: bool = False,
    number: Annotated[int, Query(alias="page", ge=1, le=10**6)] = 1,
) -> Response:
    system, owner = visit.catalog.system(name), visit.owner(mine=mine)
    if system.counts is None:
        return page(visit, "system.html", system=system)

    def reply() -> Response:
        offset = (number - 1) * _JOBS_PER_PAGE
        found = visit.catalog.waiting(
            name, queue=queue or None, search=search.strip(), owner=owner, offset=offset, limit=_JOBS_PER_PAGE
        )
        return page(
            visit,
            "jobs.html",
            system=system,
            queues=visit.catalog.queues(name),
            jobs=[job_forecast(job, system, View()) for job in found.jobs],
            total=found.total,
            number=number,
            pages=math.ceil(found.total / _JOBS_PER_PAGE),
            filters={"queue": queue, "search": search.strip(), "mine": int(mine)},
        )

    return await visit.lanes.pages.run(reply)


@router.get("/systems/{name}/jobs/{job}")
async def one_job(
    visit: Visiting, name: str, job: str, confidence: Annotated[int, Query(ge=1, le=99)] = 90
) -> Response:
    system, status = visit.catalog.system(name), visit.catalog.job(name, job, owner=visit.owner())
    forecast = job_forecast(status, system, View(confidence / 100))

    def reply() -> Response:
        from jobcast.service.web.plots import chance_of_starting

        plot, chances = None, []
        if status.start is not None and not system.stale:
            plot = chance_of_starting(status.start, confidence / 100)
            chances = [(chance, status.time + status.start.quantile(chance)[0]) for chance in _CHANCES]
        return page(visit, "job.html", system=system, job=forecast, plot=plot, chances=chances)

    return await visit.lanes.pages.run(reply)


@router.get("/would")
async def hypothetical_job(visit: Visiting, form: Annotated[_JobForm, Query()]) -> Response:
    systems = [system for system in visit.catalog.systems() if system.counts]
    shown: dict[str, Any] = {"form": form, "ranking": None, "complaint": None}
    if form.cpus is not None:
        try:
            offers = await visit.offers(_request(visit, form), _locations(form.at))
            shown["ranking"] = ranking(offers, View(form.confidence / 100), group_names(form.format))
        except UsageError as error:
            shown["complaint"] = str(error)
    places = [(system, visit.catalog.queues(system.name)) for system in systems]
    return page(visit, "would.html", 422 if shown["complaint"] else 200, places=places, **shown)


@router.get("/track-record")
async def all_track_records(visit: Visiting) -> Response:
    records = [
        (system.name, record)
        for system in visit.catalog.systems()
        for record in _track_record(visit, system.name)
        if record.queue is None
    ]
    return page(visit, "track_records.html", windows=_by_window(records), promised=TRACKED_CONFIDENCE)


@router.get("/systems/{name}/track-record")
async def track_record(visit: Visiting, name: str) -> Response:
    system, records = visit.catalog.system(name), [(one.queue, one) for one in _track_record(visit, name)]
    return page(visit, "track_record.html", system=system, windows=_by_window(records), promised=TRACKED_CONFIDENCE)


@router.get("/api")
async def api_reference(request: Request, visit: Visiting) -> Response:
    return page(visit, "api.html", description=request.app.state.description())


@router.get(f"{ROOT}/openapi.json")
async def openapi(request: Request) -> Response:
    return as_json(request.app.state.description())


@router.get("/static/{name}")
async def static(name: str) -> Response:
    if name not in STATIC_TYPES:
        raise HTTPException(404, "there is no such file")
    return Response(static_file(name), headers={"Cache-Control": "max-age=86400"}, media_type=STATIC_TYPES[name])


def _latest_waits(queue: QueueStatus) -> WaitStatistics | None:
    return queue.waits[0] if queue.waits else None


def _waits_in(queue: QueueStatus, window_s: int) -> WaitStatistics | None:
    return next((waits for waits in queue.waits if waits.window_s == window_s), None)


def _request(visit: Visit, form: _JobForm) -> requests.Request:
    if not (limit_s := form.hours * HOUR_S + form.minutes * MINUTE_S):
        raise UsageError("the time limit must be at least a minute")
    user = visit.identity() if form.personal else None
    return requests.Request(cpus=form.cpus, gpus=form.gpus, limit_s=limit_s, user=user)


def _locations(places: Sequence[str]) -> list[Location]:
    parts = (place.rpartition("@") for place in places)
    return [Location(system, queue or None) for queue, _, system in parts]


def _track_record(visit: Visit, system: str) -> list[TrackRecord]:
    with suppress(UnavailableError):
        return visit.catalog.track_record(system)
    return []


def _by_window(records: Sequence[tuple[str | None, TrackRecord]]) -> dict[int, list[tuple[str | None, TrackRecord]]]:
    windows_s = sorted({record.window_s for _, record in records})
    return {window_s: [row for row in records if row[1].window_s == window_s] for window_s in windows_s}
