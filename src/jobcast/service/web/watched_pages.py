"""The pages of watched jobs, and the form on which a browser presents its token."""

import math
import time
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.responses import RedirectResponse

from jobcast.core.flags import Cause
from jobcast.service.catalog.catalog import NotFoundError
from jobcast.service.watched.jobs import CatchingUpError
from jobcast.service.watched.playback import Picture
from jobcast.service.web import passes
from jobcast.service.web.rendering import page
from jobcast.service.web.timeline import timeline
from jobcast.service.web.visit import Visit, Visiting
from jobcast.store.watched_jobs import StoredJob

router = APIRouter(prefix="/watched", include_in_schema=False)

_JOBS_PER_PAGE = 20
_MOST_FLAGS_SHOWN = 50


@router.get("")
async def watched_jobs(
    request: Request, visit: Visiting, number: Annotated[int, Query(alias="page", ge=1, le=10**6)] = 1
) -> Response:
    if (holder := passes.holder_of(request, visit)) is None:
        return _token_form(request, visit, 200)

    def look() -> dict[str, Any]:
        jobs, deadline = visit.watched.jobs(holder), visit.watched.deadline()
        shown = jobs[(number - 1) * _JOBS_PER_PAGE : number * _JOBS_PER_PAGE]
        rows = [(job, _picture_by(visit, job, deadline)) for job in shown]
        return {"rows": rows, "pages": math.ceil(len(jobs) / _JOBS_PER_PAGE)}

    shown = await visit.lanes.playbacks.run(look)
    return _with_form(request, visit, "watched_jobs.html", 200, holder=holder, number=number, **shown)


@router.get("/{job_id}")
async def watched_job(request: Request, visit: Visiting, job_id: str) -> Response:
    if (holder := passes.holder_of(request, visit)) is None:
        return _token_form(request, visit, 401, job_id=job_id)
    job = await visit.lanes.playbacks.run(lambda: visit.watched.job(holder, job_id))
    picture = await visit.lanes.playbacks.run(lambda: _picture_by(visit, job, visit.watched.deadline()))
    if picture is None:
        return page(visit, "watched_job.html", job=job, picture=None)
    return await visit.lanes.pages.run(lambda: page(visit, "watched_job.html", 200, job=job, **_parts(job, picture)))


@router.post("/session")
async def session(request: Request, visit: Visiting) -> Response:
    """Trade a token for a pass, or give the pass back."""
    form = dict(parse_qsl((await request.body()).decode(errors="replace")))
    passes.check_form(request, form.get("nonce", ""))
    job_id = form.get("job", "")
    ending = f"/{job_id}" if job_id.isascii() and job_id.isalnum() else ""
    reply = RedirectResponse(f"{visit.settings.path_prefix}/watched{ending}", 303)
    if "leave" in form:
        passes.withdraw(request, reply, visit)
    elif holder := visit.settings.watch.holder_of(form.get("token", "").strip()):
        passes.give(request, reply, visit, holder)
    else:
        return _token_form(request, visit, 401, job_id=job_id, complaint="that is not a watch token of this service")
    return reply


def _token_form(request: Request, visit: Visit, status: int, job_id: str = "", complaint: str = "") -> Response:
    if not visit.settings.watch.tokens:
        raise HTTPException(404, "this service is not set up to watch jobs")
    shown = {"job_id": job_id, "complaint": complaint, "lasts_s": passes.LASTS_S}
    return _with_form(request, visit, "watched_token.html", status, **shown)


def _with_form(request: Request, visit: Visit, template: str, status: int, **shown: object) -> Response:
    nonce = passes.nonce_for(request)
    reply = page(visit, template, status, nonce=nonce, **shown)
    passes.remember(request, reply, visit, nonce)
    return reply


def _picture_by(visit: Visit, job: StoredJob, deadline: float) -> Picture | None:
    if time.thread_time() < deadline:
        with suppress(CatchingUpError, NotFoundError):
            return visit.watched.picture(job, deadline)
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
        "most_flags": _MOST_FLAGS_SHOWN,
        "timeline": timeline(picture),
        "radar": cause_radar(weights) if any(weights.values()) else None,
        "forecasts": finish_forecasts(picture, began),
    }
