"""Sending `wait`, `would` and `finish` to a service, so that they leave the accounting database alone."""

import time
from collections.abc import Sequence
from dataclasses import replace

from jobcast.client.site import login_headers, site_setting
from jobcast.core.answers import JobsAnswer, OffersAnswer
from jobcast.core.errors import UsageError
from jobcast.core.requests import Request
from jobcast.core.scheduler import Scheduler

UNSEEN = "The service has not seen"

_JOBS_PER_CALL = 100
_MAX_UNSEEN = 20


class ChosenService:
    def __init__(self, url: str, system: str | None) -> None:
        from jobcast.client.remote import Connection

        self._connection = Connection(url, login_headers())
        self._system = system or self._only_system()

    def answer_request(
        self, request: Request, confidence: float, by: float | None, groups: Sequence[str]
    ) -> OffersAnswer:
        return self._connection.answer_request(self._system, request, confidence, by, groups)

    def answer_jobs(
        self, scheduler: Scheduler, ids: Sequence[str], confidence: float, by: float | None, *, finishes: bool
    ) -> JobsAnswer:
        """With no ids, the user's pending jobs: a service knows whose they are only if the user is signed in."""
        from jobcast.client.remote import RefusedError

        def ask(some: Sequence[str]) -> JobsAnswer:
            return self._connection.answer_jobs(self._system, some, confidence, by, finishes=finishes)

        if not ids and (login_headers() or not scheduler.is_installed()):
            return ask([])
        try:
            given = scheduler.parse_ids(ids)
        except UsageError:  # The system at the service may have another scheduler than this host.
            given = [job for text in ids for job in text.split(",")]
        wanted, unseen = given or scheduler.pending_ids(), list[str]()
        calls = [wanted[first : first + _JOBS_PER_CALL] for first in range(0, len(wanted), _JOBS_PER_CALL)]
        answer = JobsAnswer(system=self._system, time=time.time(), confidence=confidence, by=by)
        while calls and len(unseen) < _MAX_UNSEEN:
            some = calls.pop(0)
            try:
                part = ask(some)
            except RefusedError as error:
                if ids or error.status != 404 or self._system not in self._systems():
                    raise
                # The scheduler knows a new job before the service does, and that must not hide the others.
                if len(some) == 1:
                    unseen += some
                else:
                    calls[:0] = [some[: len(some) // 2], some[len(some) // 2 :]]
            else:
                answer = replace(part, jobs=answer.jobs + part.jobs, notes=(*dict.fromkeys(answer.notes + part.notes),))
        later = f" (nor was it asked about {sum(map(len, calls)):,} later jobs)" if calls else ""
        notes = [f"{UNSEEN} job {', '.join(unseen)} yet{later}; ask again in a minute."] if unseen else []
        return replace(answer, notes=(*answer.notes, *notes))

    def _systems(self) -> list[str]:
        from jobcast.core.statuses import SystemStatus

        return [system.name for system in self._connection.call(list[SystemStatus], "systems")]

    def _only_system(self) -> str:
        if len(names := self._systems()) != 1:
            raise UsageError(f"choose a system with --system; the service has {', '.join(names) or 'none'}")
        return names[0]


def choose_service(server: str | None, system: str | None) -> ChosenService | None:
    """None if the scheduler itself is to be asked."""
    if server not in ("none", ""):
        site = site_setting()
        if url := server or site.server:
            return ChosenService(url, system or site.system)
    if system:
        raise UsageError("--system names a cluster at a service, so it needs --server")
    return None
