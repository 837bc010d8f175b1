"""What a route has at hand: the service, and who is asking."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

import anyio
from fastapi import Depends, HTTPException, Request

from jobcast.core import requests
from jobcast.core.errors import UnavailableError, UsageError
from jobcast.service.catalog.catalog import Catalog
from jobcast.service.catalog.views import Location, QueueOffer
from jobcast.service.settings import Settings
from jobcast.service.watched.jobs import WatchedJobs
from jobcast.service.web.limits import check_length
from jobcast.store.store import Store

Result = TypeVar("Result")

SCOPE_KEY = "jobcast.visit"
MOST_QUEUED = 32


class Lane:
    """Slow work runs on a few threads and behind a short queue, so that it cannot crowd out the quick routes."""

    def __init__(self, threads: int) -> None:
        self._limiter = anyio.CapacityLimiter(threads)
        self._queued = 0

    async def run(self, work: Callable[[], Result]) -> Result:
        if self._queued >= MOST_QUEUED:
            raise UnavailableError("the service is busy; try again in a moment")
        self._queued += 1
        try:
            return await anyio.to_thread.run_sync(work, limiter=self._limiter)
        finally:
            self._queued -= 1


class Lanes:
    def __init__(self) -> None:
        self.answers = Lane(2)
        self.reports = Lane(2)
        self.events = Lane(2)
        self.playbacks = Lane(1)
        self.pages = Lane(1)  # Matplotlib's settings are global.


@dataclass(slots=True)
class Visit:
    settings: Settings
    store: Store
    catalog: Catalog
    watched: WatchedJobs
    lanes: Lanes
    user: str | None  # As a trusted proxy passed it on.
    token: str = field(default="", repr=False)  # As it was sent, and so not yet checked.

    def identity(self) -> str:
        if self.user is None:
            raise HTTPException(401, "this needs you to be signed in through the site's proxy")
        return self.user

    def owner(self, *, mine: bool = False) -> str | None:
        """Whose jobs may be shown. None stands for everybody's."""
        return self.identity() if mine or self.settings.privacy.private else None

    def page_length(self, wanted: int | None) -> int:
        longest = self.settings.limits.page_length
        if (length := wanted or min(100, longest)) > longest:
            raise UsageError(f"a page has at most {longest} items")
        return length

    async def offers(self, request: requests.Request, locations: Sequence[Location]) -> list[QueueOffer]:
        check_length("locations", locations, self.settings.limits.list_length)
        locations = list(dict.fromkeys(locations))
        if self.catalog.is_quick(locations):
            return self.catalog.offers(request, locations)
        return await self.lanes.answers.run(lambda: self.catalog.offers(request, locations))


def needs_token(which: str) -> HTTPException:
    return HTTPException(401, f"this needs {which}", {"WWW-Authenticate": "Bearer"})


async def _visit(request: Request) -> Visit:
    visit: Visit = request.scope[SCOPE_KEY]
    return visit


Visiting = Annotated[Visit, Depends(_visit)]
