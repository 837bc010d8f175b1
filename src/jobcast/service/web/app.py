"""The web application."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response

from jobcast.service.catalog import Catalog
from jobcast.service.settings import Settings
from jobcast.service.web import api, gauges, pages
from jobcast.service.web.gate import Gate
from jobcast.service.web.karnak import routes as karnak
from jobcast.service.web.refusals import EXPECTED, refusal

_DESCRIPTION = (
    "Forecasts of when batch jobs will start and finish. Times are UTC epoch seconds, names that end in `_s` are "
    "seconds, and chances are shares of 1. No reply names a user, a project or a job."
)


def create_app(settings: Settings, catalog: Catalog) -> FastAPI:
    app = FastAPI(
        title="jobcast",
        description=_DESCRIPTION,
        version=version("jobcast"),
        openapi_url=None,  # FastAPI's own pages load their scripts from another site.
        servers=[{"url": settings.path_prefix or "/"}],
        redirect_slashes=False,
        routes=[*api.router.routes, *gauges.router.routes, *karnak.router.routes, *pages.router.routes],
        exception_handlers=dict.fromkeys(EXPECTED, _refuse),
    )
    app.state.traffic = gauges.Traffic(catalog)
    app.add_middleware(Gate, settings=settings, catalog=catalog, traffic=app.state.traffic)
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    return refusal(request.scope, error)
