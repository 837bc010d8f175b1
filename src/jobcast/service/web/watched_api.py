"""The JSON routes of watched jobs. Each needs a watch token, and knows only the jobs that this token posted."""

import time
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from jobcast.core.alerts import Alert
from jobcast.core.flags import Action, Cause, Finding, flag_row
from jobcast.core.tasks import TaskState
from jobcast.service.watched.jobs import EventsReceipt
from jobcast.service.watched.playback import Picture
from jobcast.service.watched.standing import WatchedState, standing_of
from jobcast.service.web import api
from jobcast.service.web.context import Context, RequestContext, needs_token
from jobcast.service.web.limits import MAX_NAME_LENGTH
from jobcast.store.watched_jobs import StoredJob

_SECURITY: dict[str, object] = {"security": [{"watchToken": []}]}
_RUN_MEANS = "Sets these jobs apart from others of the same name."
_Offset = Annotated[int, Query(ge=0, le=10**9)]
_Limit = Annotated[int | None, Query(ge=1, description="The length of the page: 100 by default.")]

router = APIRouter(
    prefix=f"{api.ROOT}/watched", responses=api.router.responses, generate_unique_id_function=lambda route: route.name
)


@dataclass(frozen=True)
class WatchedJob:
    id: str
    job: str
    run: str
    title: str | None
    heard_at: float
    is_full: bool


@dataclass(frozen=True)
class Finish:
    """The median and the 90% interval."""

    low: float
    time: float
    high: float


@dataclass(frozen=True)
class WatchedStatus(WatchedJob):
    """`heard_at` is in epoch seconds, and the other times are on the events' own clock."""

    state: WatchedState
    time: float
    expected: int | None
    running: int
    suspended: int
    succeeded: int
    failed: int
    flagged: int
    too_small: bool
    threshold_s: float | None
    finish: Finish | None
    ignored: dict[str, int]


@dataclass(frozen=True)
class TaskFlag:
    job: str
    task: str
    time: float
    machine: str | None
    age_s: float
    chance: float
    left_low_s: float | None
    left_s: float | None
    left_high_s: float | None
    cause: Cause | None
    evidence: str
    action: Action
    advice: str
    causes: list[Finding]


@dataclass(frozen=True)
class TaskAttempt:
    task: str
    machine: str | None
    start: float
    end: float | None
    state: TaskState


@router.post(
    "/events",
    response_model=EventsReceipt,
    openapi_extra={**_SECURITY, "requestBody": {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def post_events(
    request: Request,
    context: Context,
    run: Annotated[str, Query(max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f]*$", description=_RUN_MEANS)] = "",
) -> Response:
    """Store task events, one JSON object a line. A line that is already stored is not stored again."""
    holder, body = _holder(context), await request.body()
    return api.as_json(await context.limiters.events.run(lambda: context.watched.add(holder, run, body)))


@router.get("", response_model=list[WatchedJob], openapi_extra=_SECURITY)
async def watched_jobs(context: Context) -> Response:
    """The jobs that this token posted. The one that was heard from last comes first."""
    holder = _holder(context)
    return api.as_json(
        [_summary(job) for job in await context.limiters.events.run(lambda: context.watched.jobs(holder))]
    )


@router.get("/{id}", response_model=WatchedStatus, openapi_extra=_SECURITY)
async def watched_job(context: Context, id: str) -> Response:
    """The progress of a watched job, and its forecast finish."""
    job, picture = await _look_at(context, id)
    status = picture.status
    counts = ("time", "expected", "running", "suspended", "succeeded", "failed", "flagged", "too_small", "threshold_s")
    facts = vars(_summary(job)) | {name: getattr(status, name) for name in counts}
    standing = standing_of(job, status, time.time())
    finish = Finish(*status.finish) if status.finish and (standing.left_s or standing.is_over) else None
    return api.as_json(WatchedStatus(**facts, state=standing.state, finish=finish, ignored=picture.ignored))


@router.get("/{id}/flags", response_model=list[TaskFlag], openapi_extra=_SECURITY)
async def watched_flags(context: Context, id: str, offset: _Offset = 0, limit: _Limit = None) -> Response:
    """A page of its flags, oldest first, each as it was raised."""
    length, (_, picture) = context.page_length(limit), await _look_at(context, id)
    return api.as_json([flag_row(flag) for flag in picture.flags[offset : offset + length]])


@router.get("/{id}/alerts", response_model=list[Alert], openapi_extra=_SECURITY)
async def watched_alerts(context: Context, id: str, offset: _Offset = 0, limit: _Limit = None) -> Response:
    """A page of its failures and warnings of limits, oldest first."""
    length, (_, picture) = context.page_length(limit), await _look_at(context, id)
    return api.as_json(picture.alerts[offset : offset + length])


@router.get("/{id}/tasks", response_model=list[TaskAttempt], openapi_extra=_SECURITY)
async def watched_tasks(context: Context, id: str, offset: _Offset = 0, limit: _Limit = None) -> Response:
    """A page of its tasks' attempts: those that ended, in that order, and then those that run."""
    length, (_, picture) = context.page_length(limit), await _look_at(context, id)
    return api.as_json([TaskAttempt(*attempt) for attempt in picture.attempts[offset : offset + length]])


def _holder(context: RequestContext) -> str:
    if (holder := context.settings.watch.holder_of(context.token)) is None:
        raise needs_token("a watch token")
    return holder


def _summary(job: StoredJob) -> WatchedJob:
    return WatchedJob(job.id, job.job, job.run, job.title, job.heard_at, job.is_full)


async def _look_at(context: RequestContext, job_id: str) -> tuple[StoredJob, Picture]:
    holder = _holder(context)

    def look() -> tuple[StoredJob, Picture]:
        job = context.watched.job(holder, job_id)
        return job, context.watched.picture(job)

    return await context.limiters.playbacks.run(look)
