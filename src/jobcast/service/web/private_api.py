"""The routes of jobcast's own commands and agent. They are not public, and may change in any release."""

from dataclasses import replace

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from jobcast.client import protocol
from jobcast.client.feed_reports import ReportFormatError, decode_report
from jobcast.core.answers import JobsAnswer, OffersAnswer
from jobcast.service.archive.reports import archive
from jobcast.service.web import api, bodies
from jobcast.service.web.api import as_json
from jobcast.service.web.context import Context, needs_token
from jobcast.service.web.limits import check_length
from jobcast.waits.answers.options import ForecastOptions

ANONYMOUS_NOTE = "The service does not know who you are, so it left out your account, QOS, reservation and job name."

router = APIRouter(prefix=f"{api.ROOT}/systems/{{system}}", responses=api.router.responses)


async def _check_protocol(request: Request) -> None:
    if request.headers.get(protocol.HEADER) != protocol.VERSION:
        raise HTTPException(426, protocol.MISMATCH)


@router.post("/answers/wait", response_model=JobsAnswer, dependencies=[Depends(_check_protocol)])
async def answer_wait(context: Context, system: str, question: bodies.WaitQuestion) -> Response:
    """What `jobcast wait --json` and `jobcast finish --json` print. It knows arrays."""
    check_length("jobs", question.jobs, context.settings.limits.list_length)
    if context.user is None and context.read_model.is_for_owners_only(system):
        remedy = "sign in with JOBCAST_AUTHORIZATION, or ask the scheduler itself with --server none"
        raise HTTPException(401, f"{system} shows a job only to its owner; {remedy}")
    view, viewer = ForecastOptions(question.confidence, question.by), context.viewer(mine=not question.jobs)
    answer = await context.limiters.answers.run(
        lambda: context.read_model.answer_jobs(system, question.jobs, view, finishes=question.finishes, viewer=viewer)
    )
    return as_json(answer)


@router.post("/answers/would", response_model=OffersAnswer, dependencies=[Depends(_check_protocol)])
async def answer_would(context: Context, system: str, question: bodies.WouldQuestion) -> Response:
    """What `jobcast would --json` prints. It is personal if there is an identity."""
    check_length("partitions", question.partitions, context.settings.limits.list_length)
    view, groups = ForecastOptions(question.confidence, question.by), question.groups
    request = replace(question.job.as_request(context.user), partitions=tuple(question.partitions))
    answer = await context.limiters.answers.run(
        lambda: context.read_model.answer_request(system, request, view, groups)
    )
    left_out = [ANONYMOUS_NOTE] if question.job.is_personal() and not context.user else []
    return as_json(replace(answer, notes=(*answer.notes, *left_out)))


@router.post("/reports")
async def report(request: Request, context: Context, system: str) -> Response:
    """Store a report from `jobcast agent`. It needs the token of this system."""
    if not context.settings.may_write(system, context.token):
        raise needs_token("the token of this system")
    body = await request.body()
    try:
        jobs = await context.limiters.reports.run(lambda: archive(context.store, system, decode_report(body)))
    except ReportFormatError:  # With this status the agent keeps the report, and sends it again.
        raise HTTPException(426, protocol.MISMATCH) from None
    return as_json({"jobs": jobs})
