"""The pages of watched jobs, and the form on which a browser presents its token."""

import math
import time
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.responses import RedirectResponse

from jobcast.core.errors import InputError
from jobcast.core.flags import Cause, within_job
from jobcast.reports.explanation import Story, explanation_page
from jobcast.service.read_model.model import NotFoundError
from jobcast.service.watched.playback import CatchingUpError, Picture
from jobcast.service.watched.standing import Standing, standing_of
from jobcast.service.web import session_cookie
from jobcast.service.web.context import Context, RequestContext
from jobcast.service.web.rendering import Pager, as_page, page
from jobcast.service.web.timeline import timeline
from jobcast.store.watched_jobs import StoredJob

router = APIRouter(prefix="/watched", include_in_schema=False)

_JOBS_PER_PAGE = 20
_MAX_FLAGS_SHOWN = 50


@router.get("")
async def watched_jobs(
    request: Request, context: Context, number: Annotated[int, Query(alias="page", ge=1, le=10**6)] = 1
) -> Response:
    if (holder := await _holder(request, context)) is None:
        return _token_form(request, context, 200)

    def look() -> dict[str, Any]:
        jobs, deadline = context.watched.jobs(holder), context.watched.deadline()
        pager = Pager.of(number, len(jobs), _JOBS_PER_PAGE)
        shown = jobs[pager.offset : pager.offset + _JOBS_PER_PAGE]
        return {"rows": [(job, _picture_by(context, job, deadline)) for job in shown], "pager": pager}

    shown = await context.limiters.playbacks.run(look)
    return _with_form(request, context, "watched_jobs.html", 200, holder=holder, standing_of=standing_of, **shown)


@router.get("/{job_id}")
async def watched_job(request: Request, context: Context, job_id: str, report: bool = False) -> Response:
    if (holder := await _holder(request, context)) is None:
        return _token_form(request, context, 401, job_id=job_id)
    try:
        job = await context.limiters.playbacks.run(lambda: context.watched.job(holder, job_id))
    except NotFoundError:
        complaint = f"the token “{holder}” has no such job. It was reported under another, or has been deleted"
        return _token_form(request, context, 404, job_id=job_id, complaint=complaint)
    if report:
        return await context.limiters.playbacks.run(lambda: as_page(explanation_page(context.watched.explanation(job))))
    picture = await context.limiters.playbacks.run(lambda: _picture_by(context, job, context.watched.deadline()))
    if picture is None:
        return page(context, "watched_job.html", job=job, picture=None)
    standing, story = standing_of(job, picture.status, time.time()), None
    if standing.is_over:
        with suppress(InputError):  # No task has started.
            story = Story(await context.limiters.playbacks.run(lambda: context.watched.explanation(job)))
    return await context.limiters.pages.run(
        lambda: page(context, "watched_job.html", 200, job=job, story=story, **_parts(picture, standing))
    )


@router.post("/session")
async def session(request: Request, context: Context) -> Response:
    """Trade a token for a session cookie, or end the session."""
    form = dict(parse_qsl((await request.body()).decode(errors="replace")))
    session_cookie.check_form(request, form.get("nonce", ""))
    job_id = form.get("job", "")
    ending = f"/{job_id}" if job_id.isascii() and job_id.isalnum() else ""
    reply = RedirectResponse(f"{context.settings.path_prefix}/watched{ending}", 303)
    holder = context.settings.watch.holder_of(form.get("token", "").strip())
    if holder is None and "leave" not in form:
        return _token_form(request, context, 401, job_id=job_id, complaint="that is not a watch token of this service")
    await context.limiters.events.run(lambda: session_cookie.switch(request, reply, context, holder))
    return reply


async def _holder(request: Request, context: RequestContext) -> str | None:
    return await context.limiters.events.run(lambda: session_cookie.holder_of(request, context))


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


def _parts(picture: Picture, standing: Standing) -> dict[str, object]:
    from jobcast.service.web.plots import cause_radar, finish_forecasts

    longest_first = sorted(picture.current_flags, key=lambda flag: -flag.left_s.median if flag.left_s else 0)
    current = [within_job(flag, standing.left_s) for flag in longest_first]
    still_running = {flag.task for flag in current}
    past = [flag for flag in reversed(picture.flags) if flag.task not in still_running]
    flagged_at = {flag.task: flag.time for flag in past}
    ended = [one for one in picture.attempts if one.end is not None]
    weights = dict.fromkeys(Cause, 0.0)
    for finding in (finding for flag in (*current, *past) for finding in flag.causes):
        weights[finding.cause] += finding.weight
    began = min((attempt.start for attempt in picture.attempts), default=picture.status.time)
    return {
        "picture": picture,
        "standing": standing,
        "attempts": {one.task: one for one in ended if one.start <= flagged_at.get(one.task, -math.inf)},
        "began": began,
        "ended": max((one.end or 0 for one in ended), default=began),
        "current": current,
        "past": past,
        "most_flags": _MAX_FLAGS_SHOWN,
        "timeline": timeline(picture),
        "radar": cause_radar(weights) if any(weights.values()) else None,
        "forecasts": finish_forecasts(picture, standing, began),
    }
