"""The web application."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from starlette.routing import BaseRoute

from jobcast.service.extensions import PROTOCOLS
from jobcast.service.read_model.model import ReadModel
from jobcast.service.settings import ServiceSettings
from jobcast.service.watched.jobs import WatchedJobs
from jobcast.service.web import api, gauges, pages, private_api, watched_api, watched_pages
from jobcast.service.web.error_handlers import EXPECTED, error_response
from jobcast.service.web.middleware import RequestMiddleware
from jobcast.store.store import Store

_DESCRIPTION = (
    "Forecasts of when batch jobs will start and finish. Times are UTC epoch seconds, names that end in `_s` are "
    "seconds, and chances are shares of 1. No public reply has the name of a user, project or job."
)
_FORGETTING_S = 600
_PARTS = (api, gauges, pages, watched_api, watched_pages)
_PROTOCOLS = [import_module(f"{package}.routes") for package in PROTOCOLS]
ROUTES = [route for part in (*_PARTS, *_PROTOCOLS) for route in part.router.routes]


def create_app(settings: ServiceSettings, store: Store, read_model: ReadModel) -> FastAPI:
    watched = WatchedJobs(settings.watch, store.database)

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
        openapi_url=None,  # FastAPI's own pages load their scripts from another site.
        redirect_slashes=False,
        routes=[*ROUTES, *private_api.router.routes],
        exception_handlers=dict.fromkeys(EXPECTED, _refuse),
    )
    app.state.traffic = gauges.Traffic(read_model)
    app.state.description = cache(lambda: describe(ROUTES, settings.path_prefix))
    app.add_middleware(RequestMiddleware, settings, store, read_model, watched, app.state.traffic)
    return app


def describe(routes: Sequence[BaseRoute], path_prefix: str = "") -> dict[str, Any]:
    """In OpenAPI."""
    servers = [{"url": path_prefix or "/"}]
    description = get_openapi(
        title="jobcast", version=version("jobcast"), description=_DESCRIPTION, routes=routes, servers=servers
    )
    description["components"]["securitySchemes"] = {"watchToken": {"type": "http", "scheme": "bearer"}}
    return description


async def _refuse(request: Request, error: Exception) -> Response:
    return error_response(request.scope, error)
