"""Karnak's paths, of both generations. The suffix alone picks the form of the reply."""

import math
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.datastructures import QueryParams

from jobcast.core import requests
from jobcast.core.errors import JobcastError, UsageError
from jobcast.core.statuses import SystemStatus
from jobcast.karnak import documents, questions
from jobcast.karnak.formats import Document, as_json, as_text, as_xml
from jobcast.service.read_model.model import NotFoundError
from jobcast.service.read_model.views import Location
from jobcast.service.web import limits
from jobcast.service.web.context import Context, RequestContext
from jobcast.service.web.rendering import page

router = APIRouter(prefix="/karnak", include_in_schema=False)

_FORMS = {"txt": (as_text, "text/plain"), "xml": (as_xml, "text/xml"), "json": (as_json, "application/json")}
_KIND = "(?P<kind>waittime|starttime)"
_GENERATION_AND_KIND = f"(?P<v2>v2/)?{_KIND}"
_SYSTEM = "system/(?P<system>[^/]+)"
_MAX_JOBS_LISTED = 50_000
_QUIET = "nothing has been heard from this system lately"


@dataclass(frozen=True)
class _Call:
    context: RequestContext
    parts: dict[str, str]  # Of the path.
    query: QueryParams

    @property
    def second_generation(self) -> bool:
        return bool(self.parts.get("v2"))

    def system(self) -> SystemStatus:
        name = self.parts["system"]
        try:
            return self.context.read_model.system(name)
        except NotFoundError:
            return self.context.read_model.system(name.replace("teragrid.org", "xsede.org"))

    def predictions(self) -> documents.Predictions:
        kind, zone = self.parts.get("kind") or documents.WAIT_TIME, self.context.settings.karnak_timezone
        is_page = self.parts["form"] == "html"
        return documents.Predictions(kind, time.time(), zone, second_generation=self.second_generation, is_page=is_page)

    def reply(self, document: Document) -> Response:
        if self.parts["form"] == "html":
            return page(self.context, "karnak.html", document=document)
        write, media_type = _FORMS[self.parts["form"]]
        return Response(write(document), media_type=media_type)


async def _all_systems(call: _Call) -> Response:
    return call.reply(documents.all_systems(call.context.read_model.systems()))


async def _one_system(call: _Call) -> Response:
    system = call.system()
    return call.reply(
        documents.one_system(system, call.context.read_model.queues(system.name) if system.counts else [])
    )


async def _one_queue(call: _Call) -> Response:
    system, name = call.system(), call.parts["queue"]
    queue = call.context.read_model.queue(system.name, None if name == documents.ALL_JOBS else name)
    return call.reply(documents.one_queue(system, queue, is_page=call.parts["form"] == "html"))


async def _waiting(call: _Call) -> Response:
    system, viewer = call.system(), call.context.viewer()

    def reply() -> Response:
        jobs = call.context.read_model.waiting(system.name, viewer=viewer, limit=_MAX_JOBS_LISTED)
        return call.reply(call.predictions().waiting(system, jobs))

    return await call.context.limiters.answers.run(reply)


async def _queued(call: _Call) -> Response:
    system, percent = call.system(), questions.confidence_percent(call.query.get("confidence"))
    read_model, name, viewer = call.context.read_model, call.parts["job"], call.context.viewer()
    job, wait = read_model.job(system.name, name, viewer=viewer), read_model.wait(system.name, name, viewer=viewer)
    return call.reply(call.predictions().queued(system, job, wait, percent))


async def _index(call: _Call) -> Response:
    systems = call.context.read_model.systems()
    if call.parts["form"] != "html":
        return call.reply(documents.names(systems))
    kinds = [call.parts["kind"]] if call.parts["kind"] else ["waittime", "starttime"]
    return page(call.context, "karnak_index.html", systems=systems, kinds=kinds, v2=["v2"] * call.second_generation)


async def _form(call: _Call) -> Response:
    read_model = call.context.read_model
    queues = {system.name: read_model.queues(system.name) for system in read_model.systems() if system.counts}
    return page(call.context, "karnak_form.html", queues=queues, v2=call.second_generation, kind=call.parts["kind"])


async def _form_result(call: _Call) -> Response:
    get = call.query.get
    places = [(system, queue) for queue, _, system in (place.rpartition("@") for place in call.query.getlist("queue"))]
    values = {
        "processors": get("cores", "1"),
        "requestedWallTime": f"{get('hours', '1') or 0}:{get('minutes') or 0}:0",
        "confidence": get("confidence", "90"),
        "Format": get("PredOutputFormat", "Group"),
        "NumGroups": get("nGroups", "3"),
        "Labels": get("labels", "Fast,medium,slow"),
    }
    chosen = [place for place in places if call.second_generation or place[0] in call.query.getlist("system")]
    return await _hypothetical(call, questions.build_question(values, chosen, grouping=call.second_generation))


async def _posted_result(call: _Call) -> Response:
    try:
        question = questions.question_of(call.parts["id"])
    except UsageError as error:
        if call.second_generation:
            raise
        raise HTTPException(400, str(error)) from error
    return await _hypothetical(call, question)


async def _hypothetical(call: _Call, question: questions.Question) -> Response:
    request = requests.Request(cpus=question.processors, limit_s=question.limit_s)
    offers = await call.context.offers(request, [Location(*place) for place in question.locations])
    # Karnak's documents have no way to mark a forecast as old.
    offers = [replace(one, start=None, unavailable=_QUIET) if one.stale else one for one in offers]
    if call.second_generation:
        offers.sort(key=lambda offer: math.inf if offer.start is None else offer.start.median()[0])
    return call.reply(call.predictions().hypothetical(question, offers))


_ANY_FORM = r"\.(?P<form>txt|xml|html|json)"
_PATHS: Sequence[tuple[re.Pattern[str], Callable[[_Call], Awaitable[Response]]]] = [
    (re.compile(pattern), answer)
    for pattern, answer in (
        (f"(?P<v2>v2/(?:waittime|starttime)/)?{_SYSTEM}/job/(?P<job>[^/]+)/prediction/{_KIND}{_ANY_FORM}", _queued),
        (f"{_GENERATION_AND_KIND}/prediction/(?P<id>[^/.]+){_ANY_FORM}", _posted_result),
        (f"system/status{_ANY_FORM}", _all_systems),
        (f"{_SYSTEM}/status{_ANY_FORM}", _one_system),
        (f"{_SYSTEM}/queue/(?P<queue>.+)/summary{_ANY_FORM}", _one_queue),
        (f"(?:{_GENERATION_AND_KIND}/)?{_SYSTEM}/job/waiting{_ANY_FORM}", _waiting),
        (f"(?:{_GENERATION_AND_KIND}/)?index{_ANY_FORM}", _index),
        (rf"{_GENERATION_AND_KIND}/predict_form\.(?P<form>html)", _form),
        (rf"{_GENERATION_AND_KIND}/predict\.(?P<form>html)", _form_result),
    )
]


@router.get("")
@router.get("/{path:path}")
async def read(request: Request, context: Context) -> Response:
    for pattern, answer in _PATHS:
        if match := pattern.fullmatch(request.path_params.get("path") or "index.html"):
            call = _Call(context, match.groupdict(), request.query_params)
            try:
                return await answer(call)
            except JobcastError as error:
                return call.reply(documents.error(str(error)))  # Old clients show a body only with the status 200.
    raise HTTPException(404, "there is no such page")


@router.post("/{path:path}")
async def ask(request: Request, context: Context, path: str) -> Response:
    """Nothing is stored, so this is no write. Clients use the whole body as the next path, untrimmed."""
    if not (match := re.fullmatch(f"{_GENERATION_AND_KIND}/prediction", path)):
        raise HTTPException(404, "there is no such page")
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in ("text/plain", "text/xml", "application/xml"):
        raise HTTPException(415, "send text/plain or text/xml")
    read_body, form = (questions.read_text, "txt") if media_type == "text/plain" else (questions.read_xml, "xml")
    if match["v2"] and form == "xml" and "application/json" in request.headers.get("accept", ""):
        form = "json"
    try:
        question = read_body(await request.body(), grouping=bool(match["v2"]))
        limits.check_length("locations", question.locations, context.settings.limits.list_length)
        identifier = questions.id_of(question)
    except UsageError as error:
        raise HTTPException(400, str(error)) from error
    return PlainTextResponse(f"{context.settings.path_prefix}/karnak/{path}/{identifier}.{form}")
