"""What a route has at hand: the service, and who is asking."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

import anyio
from fastapi import Depends, HTTPException, Request

from jobcast.core import requests
from jobcast.core.errors import UnavailableError, UsageError
from jobcast.service.read_model.model import ReadModel
from jobcast.service.read_model.privacy import Viewer
from jobcast.service.read_model.views import Location
from jobcast.service.settings import ServiceSettings
from jobcast.service.watched.jobs import WatchedJobs
from jobcast.service.web.limits import check_length
from jobcast.store.store import Store
from jobcast.waits.answers.offers import QueueOffer

Result = TypeVar("Result")

SCOPE_KEY = "jobcast.context"
MAX_QUEUED = 32


class Limiter:
    """Slow work runs on a few threads and behind a short queue, so that it cannot crowd out the quick routes."""

    def __init__(self, threads: int) -> None:
        self._limiter = anyio.CapacityLimiter(threads)
        self._queued = 0

    async def run(self, work: Callable[[], Result]) -> Result:
        if self._queued >= MAX_QUEUED:
            raise UnavailableError("the service is busy; try again in a moment")
        self._queued += 1
        try:
            return await anyio.to_thread.run_sync(work, limiter=self._limiter)
        finally:
            self._queued -= 1


class Limiters:
    def __init__(self) -> None:
        self.answers = Limiter(2)
        self.reports = Limiter(2)
        self.events = Limiter(2)
        self.playbacks = Limiter(1)
        self.pages = Limiter(1)  # Matplotlib's settings are global.


@dataclass(slots=True)
class RequestContext:
    settings: ServiceSettings
    store: Store
    read_model: ReadModel
    watched: WatchedJobs
    limiters: Limiters
    user: str | None  # As a trusted proxy passed it on.
    token: str = field(default="", repr=False)  # As it was sent, and so not yet checked.

    def identity(self) -> str:
        if self.user is None:
            raise HTTPException(401, "this needs you to be signed in through the site's proxy")
        return self.user

    def viewer(self, *, mine: bool = False) -> Viewer:
        only_own = mine or self.settings.privacy.private
        return Viewer(self.identity() if only_own else self.user, only_own)

    def page_length(self, wanted: int | None) -> int:
        longest = self.settings.limits.page_length
        if (length := wanted or min(100, longest)) > longest:
            raise UsageError(f"a page has at most {longest} items")
        return length

    async def offers(self, request: requests.Request, locations: Sequence[Location]) -> list[QueueOffer]:
        check_length("locations", locations, self.settings.limits.list_length)
        locations = list(dict.fromkeys(locations))
        return await self.limiters.answers.run(lambda: self.read_model.offers(request, locations))


def needs_token(which: str) -> HTTPException:
    return HTTPException(401, f"this needs {which}", {"WWW-Authenticate": "Bearer"})


async def _context(request: Request) -> RequestContext:
    context: RequestContext = request.scope[SCOPE_KEY]
    return context


Context = Annotated[RequestContext, Depends(_context)]
