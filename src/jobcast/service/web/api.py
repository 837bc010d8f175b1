"""The JSON API."""

from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from jobcast.core.errors import UnavailableError
from jobcast.core.replies import JobForecast, JobForecasts, MissingJob, Ranking, WaitingJobs
from jobcast.core.statuses import QueueStatus, SystemStatus, TrackRecord
from jobcast.service.read_model.model import USUAL_OPTIONS, NotFoundError
from jobcast.service.read_model.views import Location
from jobcast.service.web import bodies
from jobcast.service.web.context import SCOPE_KEY, Context
from jobcast.service.web.limits import MAX_NAME_LENGTH, check_length
from jobcast.service.web.summaries import ranking
from jobcast.waits.answers.groups import group_names
from jobcast.waits.answers.options import ForecastOptions

ROOT = "/api/v1"

_VIEW_SCHEMAS = bodies.ForecastQuestion.model_json_schema()["properties"]
_VIEW_PARAMETERS = [
    {"name": name, "in": "query", "schema": schema, "description": schema["description"]}
    for name, schema in _VIEW_SCHEMAS.items()
]
_JOB_PARAMETERS = [
    *({"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in ("system", "job")),
    *_VIEW_PARAMETERS,
]
_SMALL_PAGE = 20


@dataclass(frozen=True)
class Refusal:
    error: str


router = APIRouter(
    prefix=ROOT,
    responses={
        "4XX": {"model": Refusal, "description": "The request is wrong, not allowed, or past a limit."},
        503: {"model": Refusal, "description": "There are no forecasts yet, or the service is busy."},
    },
    generate_unique_id_function=lambda route: route.name,
)


# The busiest route. It comes first, and reads its own parameters, which FastAPI would take longer over than the rest.
@router.get("/systems/{system}/jobs/{job}", response_model=JobForecast, openapi_extra={"parameters": _JOB_PARAMETERS})
async def job(request: Request) -> Response:
    """The wait, start and finish of one job."""
    names, context = request.path_params, request.scope[SCOPE_KEY]
    return as_json(context.read_model.job(names["system"], names["job"], _view(request), viewer=context.viewer()))


@router.post("/forecasts/hypothetical", response_model=Ranking)
async def hypothetical_job(context: Context, question: bodies.HypotheticalQuestion) -> Response:
    """Rank the queues of one or many systems by when a job would start, if it were submitted now."""
    groups = group_names(question.format, question.groups, question.labels)
    user = context.identity() if question.personal or question.job.is_personal() else None
    locations = [Location(place.system, place.queue) for place in question.locations]
    offers = await context.offers(replace(question.job.as_request(user), partitions=tuple(question.queues)), locations)
    return as_json(ranking(offers, ForecastOptions(question.confidence, question.by), groups))


@router.post("/forecasts/queued", response_model=JobForecasts)
async def queued_jobs(context: Context, question: bodies.QueuedQuestion) -> Response:
    """The wait, start and finish of several jobs, on one or many systems."""
    check_length("jobs", question.jobs, context.settings.limits.list_length)
    view, found, missing = ForecastOptions(question.confidence, question.by), [], []
    for name in question.jobs:
        try:
            found.append(context.read_model.job(name.system, name.job, view, viewer=context.viewer()))
        except (NotFoundError, UnavailableError) as error:
            missing.append(MissingJob(name.system, name.job, str(error)))
    return as_json(JobForecasts(tuple(found), tuple(missing)))


@router.get("/systems", response_model=list[SystemStatus])
async def systems(context: Context) -> Response:
    """All systems: how busy each is, and how fresh its data."""
    return as_json(context.read_model.systems())


@router.get("/systems/{system}", response_model=SystemStatus)
async def system(context: Context, system: str) -> Response:
    """One system."""
    return as_json(context.read_model.system(system))


@router.get("/systems/{system}/queues", response_model=list[QueueStatus])
async def queues(context: Context, system: str) -> Response:
    """A system's queues, with their limits, counts and recent waits."""
    return as_json(context.read_model.queues(system))


@router.get("/systems/{system}/statistics", response_model=QueueStatus)
async def statistics(context: Context, system: str, queue: str | None = None) -> Response:
    """The counts and recent waits of one queue, or of the whole system."""
    return as_json(context.read_model.queue(system, queue))


@router.get("/systems/{system}/jobs", response_model=WaitingJobs, openapi_extra={"parameters": _VIEW_PARAMETERS})
async def waiting_jobs(
    request: Request,
    context: Context,
    system: str,
    queue: str | None = None,
    search: Annotated[str, Query(max_length=MAX_NAME_LENGTH, description="Part of an id or a queue.")] = "",
    mine: Annotated[bool, Query(description="Only your own jobs. It needs an identity.")] = False,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int | None, Query(ge=1, description="The length of the page: 100 by default.")] = None,
) -> Response:
    """A page of a system's waiting jobs, in queue order, with their forecasts."""
    view, viewer, length = _view(request), context.viewer(mine=mine), context.page_length(limit)

    def reply() -> Response:
        return as_json(
            context.read_model.waiting(
                system, view, queue=queue, search=search, viewer=viewer, offset=offset, limit=length
            )
        )

    return reply() if length <= _SMALL_PAGE else await context.limiters.answers.run(reply)


@router.get("/systems/{system}/track-record", response_model=list[TrackRecord])
async def track_record(context: Context, system: str) -> Response:
    """How each job's first forecast compared with what happened, beside the scheduler's own estimate."""
    return as_json(context.read_model.track_record(system))


def _view(request: Request) -> ForecastOptions:
    if not request.scope["query_string"]:
        return USUAL_OPTIONS
    given = {name: text for name, text in request.query_params.items() if name in _VIEW_SCHEMAS}
    try:
        question = bodies.ForecastQuestion.model_validate(given, strict=False)
    except ValidationError as error:
        raise RequestValidationError([one | {"loc": ("query", *one["loc"])} for one in error.errors()]) from None
    return ForecastOptions(question.confidence, question.by)


def as_json(reply: object) -> Response:
    return Response(msgspec.json.encode(reply), media_type="application/json")
