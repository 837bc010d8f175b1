"""The pages of watched jobs, and the form on which a browser presents its token."""

import math
import time
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.responses import RedirectResponse

from jobcast.core.flags import Cause
from jobcast.service.read_model.model import NotFoundError
from jobcast.service.watched.playback import CatchingUpError, Picture
from jobcast.service.web import session_cookie
from jobcast.service.web.context import Context, RequestContext
from jobcast.service.web.rendering import page
from jobcast.service.web.timeline import timeline
from jobcast.store.watched_jobs import StoredJob

router = APIRouter(prefix="/watched", include_in_schema=False)

_JOBS_PER_PAGE = 20
_MAX_FLAGS_SHOWN = 50


@router.get("")
async def watched_jobs(
    request: Request, context: Context, number: Annotated[int, Query(alias="page", ge=1, le=10**6)] = 1
) -> Response:
    if (holder := session_cookie.holder_of(request, context)) is None:
        return _token_form(request, context, 200)

    def look() -> dict[str, Any]:
        jobs, deadline = context.watched.jobs(holder), context.watched.deadline()
        shown = jobs[(number - 1) * _JOBS_PER_PAGE : number * _JOBS_PER_PAGE]
        rows = [(job, _picture_by(context, job, deadline)) for job in shown]
        return {"rows": rows, "pages": math.ceil(len(jobs) / _JOBS_PER_PAGE)}

    shown = await context.limiters.playbacks.run(look)
    return _with_form(request, context, "watched_jobs.html", 200, holder=holder, number=number, **shown)


@router.get("/{job_id}")
async def watched_job(request: Request, context: Context, job_id: str) -> Response:
    if (holder := session_cookie.holder_of(request, context)) is None:
        return _token_form(request, context, 401, job_id=job_id)
    job = await context.limiters.playbacks.run(lambda: context.watched.job(holder, job_id))
    picture = await context.limiters.playbacks.run(lambda: _picture_by(context, job, context.watched.deadline()))
    if picture is None:
        return page(context, "watched_job.html", job=job, picture=None)
    return await context.limiters.pages.run(
        lambda: page(context, "watched_job.html", 200, job=job, **_parts(job, picture))
    )


@router.post("/session")
async def session(request: Request, context: Context) -> Response:
    """Trade a token for a session cookie, or end the session."""
    form = dict(parse_qsl((await request.body()).decode(errors="replace")))
    session_cookie.check_form(request, form.get("nonce", ""))
    job_id = form.get("job", "")
    ending = f"/{job_id}" if job_id.isascii() and job_id.isalnum() else ""
    reply = RedirectResponse(f"{context.settings.path_prefix}/watched{ending}", 303)
    if "leave" in form:
        session_cookie.withdraw(request, reply, context)
    elif holder := context.settings.watch.holder_of(form.get("token", "").strip()):
        session_cookie.give(request, reply, context, holder)
    else:
        return _token_form(request, context, 401, job_id=job_id, complaint="that is not a watch token of this service")
    return reply


def _token_form(
    request: Request, context: RequestContext, status: int, job_id: str = "", complaint: str = ""
) -> Response:
    if not context.settings.watch.tokens:
        raise HTTPException(404, "this service is not set up to watch jobs")
    shown = {"job_id": job_id, "complaint": complaint, "lasts_s": session_cookie.LASTS_S}
    return _with_form(request, context, "watched_token.html", status, **shown)


def _with_form(request: Request, context: RequestContext, template: str, status: int, **shown: object) -> Response:
    nonce = session_cookie.nonce_for(request)
    reply = page(context, template, status, nonce=nonce, **shown)
    session_cookie.remember(request, reply, context, nonce)
    return reply


def _picture_by(context: RequestContext, job: StoredJob, deadline: float) -> Picture | None:
    if time.thread_time() < deadline:
        with suppress(CatchingUpError, NotFoundError):
            return context.watched.picture(job, deadline)
    return None


def _parts(job: StoredJob, picture: Picture) -> dict[str, object]:
    from jobcast.service.web.plots import cause_radar, finish_forecasts

    current = sorted(picture.current_flags, key=lambda flag: -flag.left_s.median if flag.left_s else 0)
    still_running = {flag.task for flag in current}
    past = [flag for flag in reversed(picture.flags) if flag.task not in still_running]
    weights = dict.fromkeys(Cause, 0.0)
    for finding in (finding for flag in (*current, *past) for finding in flag.causes):
        weights[finding.cause] += finding.weight
    began = min((attempt.start for attempt in picture.attempts), default=picture.status.time)
    return {
        "picture": picture,
        "began": began,
        "ended": max((attempt.end for attempt in picture.attempts if attempt.end is not None), default=began),
        "current": current,
        "past": past,
        "most_flags": _MAX_FLAGS_SHOWN,
        "timeline": timeline(picture),
        "radar": cause_radar(weights) if any(weights.values()) else None,
        "forecasts": finish_forecasts(picture, began),
    }
