"""The pages for people."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field, model_validator

from jobcast.core import requests
from jobcast.core.durations import HOUR_S, MINUTE_S, WEEK_S
from jobcast.core.errors import UnavailableError, UsageError
from jobcast.core.statuses import TRACKED_CONFIDENCE, QueueStatus, TrackRecord, WaitStatistics
from jobcast.service.read_model.views import Location
from jobcast.service.web import limits
from jobcast.service.web.api import ROOT, as_json
from jobcast.service.web.bodies import PERSONAL_FIELDS, Name
from jobcast.service.web.context import Context, RequestContext
from jobcast.service.web.rendering import STATIC_TYPES, Pager, page, static_file
from jobcast.service.web.summaries import ranking
from jobcast.waits.answers.groups import RANKS_NOTE, group_names
from jobcast.waits.answers.options import ForecastOptions

router = APIRouter(include_in_schema=False)

_JOBS_PER_PAGE = 50
_BASIC_FIELDS = {"cpus", "gpus", "hours", "minutes", "confidence", "format", "at", "personal"}
_CHANCES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95)


class _JobForm(BaseModel):
    cpus: int | None = Field(default=None, ge=1, le=limits.MAX_CPUS)  # None until the form is sent.
    gpus: int = Field(default=0, ge=0, le=limits.MAX_CPUS)
    hours: int = Field(default=1, ge=0, lt=limits.MAX_LIMIT_S // HOUR_S)
    minutes: int = Field(default=0, ge=0, le=59)
    confidence: int = Field(default=90, ge=1, le=99)
    format: Literal["raw", "group", "labels", "colour"] = "raw"
    at: list[str] = []  # `system` or `queue@system`.
    personal: bool = False
    nodes: int = Field(default=1, ge=1, le=limits.MAX_CPUS)
    cpus_per_task: int = Field(default=1, ge=1, le=limits.MAX_CPUS)
    memory_gb: float | None = Field(default=None, ge=0, le=10**9)
    shards_per_node: int = Field(default=0, ge=0, le=limits.MAX_CPUS)
    array_tasks: int = Field(default=1, ge=1, le=limits.MAX_CPUS)
    throttle: int | None = Field(default=None, ge=1, le=limits.MAX_CPUS)
    within_hours: float | None = Field(default=None, ge=0, lt=limits.MAX_LIMIT_S // HOUR_S)
    exclusive: bool = False
    whole_cores: bool = False
    gpu_type: Name | None = None
    constraint: Name | None = None
    qos: Name | None = None
    account: Name | None = None
    reservation: Name | None = None
    name: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, typed: dict[str, object]) -> dict[str, object]:
        zeros = {"hours": 0} if typed.get("hours") == "" else {}
        return {name: value for name, value in typed.items() if value != "" or name == "cpus"} | zeros

    def extras(self) -> dict[str, Any]:
        """What is set under "More options"."""
        return self.model_dump(exclude=_BASIC_FIELDS, exclude_defaults=True)


@router.get("/")
async def all_systems(context: Context) -> Response:
    systems = context.read_model.systems()
    waits = {one.name: _latest_waits(context.read_model.queue(one.name, None)) for one in systems if one.counts}
    return page(context, "systems.html", systems=systems, waits=waits)


@router.get("/systems/{name}")
async def queues(context: Context, name: str, queue: str | None = None, window: int = WEEK_S) -> Response:
    system = context.read_model.system(name)
    if system.counts is None:
        return page(context, "system.html", system=system)
    whole, chosen = context.read_model.queue(name, None), context.read_model.queue(name, queue or None)
    windows_s = [waits.window_s for waits in whole.waits]
    window_s = min(windows_s, key=lambda window_s: abs(window_s - window), default=WEEK_S)
    rows = [(one, _waits_in(one, window_s)) for one in (*context.read_model.queues(name), whole)]

    def reply() -> Response:
        from jobcast.service.web.plots import wait_histogram

        plot = wait_histogram(tuple(waits.histogram.values())) if (waits := _waits_in(chosen, window_s)) else None
        maps = {one.name: one.waits_by_size for one, _ in rows if one.waits_by_size and chosen in (one, whole)}
        shown = {"rows": rows, "chosen": chosen, "window_s": window_s, "plot": plot, "maps": maps}
        return page(context, "queues.html", 200, system=system, **shown)

    return await context.limiters.pages.run(reply)


@router.get("/systems/{name}/jobs")
async def waiting_jobs(
    context: Context,
    name: str,
    queue: str = "",
    search: Annotated[str, Query(max_length=limits.MAX_NAME_LENGTH)] = "",
    mine: bool = False,
    number: Annotated[int, Query(alias="page", ge=1, le=10**6)] = 1,
) -> Response:
    system, viewer = context.read_model.system(name), context.viewer(mine=mine)
    if system.counts is None:
        return page(context, "system.html", system=system)

    def reply() -> Response:
        waiting = partial(context.read_model.waiting, name, queue=queue or None, search=search, viewer=viewer)
        pager = Pager.of(number, waiting(limit=0).total, _JOBS_PER_PAGE)
        found = waiting(offset=pager.offset, limit=_JOBS_PER_PAGE)
        return page(
            context,
            "jobs.html",
            system=system,
            queues=context.read_model.queues(name),
            jobs=found.jobs,
            total=found.total,
            owners_only=context.settings.privacy.private or context.read_model.is_for_owners_only(name),
            pager=pager,
            filters={"queue": queue, "search": search.strip(), "mine": int(mine)},
        )

    return await context.limiters.pages.run(reply)


@router.get("/systems/{name}/jobs/{job}")
async def one_job(
    context: Context, name: str, job: str, confidence: Annotated[int, Query(ge=1, le=99)] = 90
) -> Response:
    system, viewer = context.read_model.system(name), context.viewer()
    forecast = context.read_model.job(name, job, ForecastOptions(confidence / 100), viewer=viewer)
    wait, now = context.read_model.wait(name, job, viewer=viewer), time.time()

    def reply() -> Response:
        from jobcast.service.web.plots import chance_of_starting

        plot = wait and chance_of_starting(wait, confidence / 100)
        chances = [(chance, now + wait.quantile(chance)[0]) for chance in _CHANCES] if wait else []
        return page(context, "job.html", system=system, job=forecast, plot=plot, chances=chances)

    return await context.limiters.pages.run(reply)


@router.get("/would")
async def hypothetical_job(context: Context, form: Annotated[_JobForm, Query()]) -> Response:
    systems = [system for system in context.read_model.systems() if system.counts]
    shown: dict[str, Any] = {"form": form, "ranking": None, "complaint": None, "ranks_note": RANKS_NOTE}
    shown["titles"] = {system.name: system.title for system in context.read_model.systems()}
    if form.cpus is not None:
        try:
            offers = await context.offers(_request(context, form), _locations(form.at))
            by = None if form.within_hours is None else time.time() + form.within_hours * HOUR_S
            shown["ranking"] = ranking(offers, ForecastOptions(form.confidence / 100, by), group_names(form.format))
        except UsageError as error:
            shown["complaint"] = str(error)
    places = [(system, context.read_model.queues(system.name)) for system in systems]
    return page(context, "would.html", 422 if shown["complaint"] else 200, places=places, **shown)


@router.get("/track-record")
async def all_track_records(context: Context) -> Response:
    systems = context.read_model.systems()
    records = [(system, one) for system in systems for one in _track_record(context, system.name) if one.queue is None]
    shown = {"windows": _by_window(records), "promised": TRACKED_CONFIDENCE}
    return page(context, "track_records.html", 200, systems=systems, recorded=[one for one, _ in records], **shown)


@router.get("/systems/{name}/track-record")
async def track_record(context: Context, name: str) -> Response:
    system, records = context.read_model.system(name), [(one.queue, one) for one in _track_record(context, name)]
    return page(context, "track_record.html", system=system, windows=_by_window(records), promised=TRACKED_CONFIDENCE)


@router.get("/api")
async def api_reference(request: Request, context: Context) -> Response:
    return page(context, "api.html", description=request.app.state.description())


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


def _request(context: RequestContext, form: _JobForm) -> requests.Request:
    if not (limit_s := form.hours * HOUR_S + form.minutes * MINUTE_S):
        raise UsageError("the time limit must be at least a minute")
    extras = {name: value for name, value in form.extras().items() if name not in ("memory_gb", "within_hours")}
    user = context.identity() if form.personal or PERSONAL_FIELDS & extras.keys() else None
    memory_mb = None if form.memory_gb is None else form.memory_gb * 1024
    sizes: dict[str, Any] = {"cpus": form.cpus, "gpus": form.gpus, "memory_per_node_mb": memory_mb}
    return requests.Request(limit_s=limit_s, most_nodes=extras.get("nodes"), user=user, **sizes, **extras)


def _locations(places: Sequence[str]) -> list[Location]:
    parts = (place.rpartition("@") for place in places)
    return [Location(system, queue or None) for queue, _, system in parts]


def _track_record(context: RequestContext, system: str) -> list[TrackRecord]:
    with suppress(UnavailableError):
        return context.read_model.track_record(system)
    return []


def _by_window(records: Sequence[tuple[object, TrackRecord]]) -> dict[int, list[tuple[object, TrackRecord]]]:
    """A longer window that adds no job is left out, as it would pass a short record off as a long one."""
    windows: dict[int, list[tuple[object, TrackRecord]]] = {}
    for window_s in sorted({record.window_s for _, record in records}):
        rows = [row for row in records if row[1].window_s == window_s]
        if all(sum(one.jobs for _, one in rows) > sum(one.jobs for _, one in shorter) for shorter in windows.values()):
            windows[window_s] = rows
    return windows
