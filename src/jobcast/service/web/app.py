"""The web application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response

from jobcast.service.catalog import Catalog
from jobcast.service.settings import Settings
from jobcast.service.watched.jobs import WatchedJobs
from jobcast.service.web import api, gauges, pages, watched_api, watched_pages
from jobcast.service.web.gate import Gate
from jobcast.service.web.karnak import routes as karnak
from jobcast.service.web.refusals import EXPECTED, refusal

_DESCRIPTION = (
    "Forecasts of when batch jobs will start and finish. Times are UTC epoch seconds, names that end in `_s` are "
    "seconds, and chances are shares of 1. No public reply names a user, a project or a job."
)
_FORGETTING_S = 600
ROUTES = [route for part in (api, gauges, karnak, pages, watched_api, watched_pages) for route in part.router.routes]


def create_app(settings: Settings, catalog: Catalog) -> FastAPI:
    watched = WatchedJobs(settings.watch, catalog.store.database)

    async def forget_old_jobs() -> None:
        while True:
            await asyncio.to_thread(watched.forget_old_jobs)
            await asyncio.sleep(_FORGETTING_S)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        forgetting = asyncio.create_task(forget_old_jobs())
        yield
        forgetting.cancel()

    app = FastAPI(
        lifespan=lifespan,
        title="jobcast",
        description=_DESCRIPTION,
        version=version("jobcast"),
        openapi_url=None,  # FastAPI's own pages load their scripts from another site.
        servers=[{"url": settings.path_prefix or "/"}],
        redirect_slashes=False,
        routes=list(ROUTES),
        exception_handlers=dict.fromkeys(EXPECTED, _refuse),
    )
    app.state.traffic = gauges.Traffic(catalog)
    app.add_middleware(Gate, settings=settings, catalog=catalog, watched=watched, traffic=app.state.traffic)
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    return refusal(request.scope, error)
