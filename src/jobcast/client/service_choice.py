"""Sending `wait`, `would` and `finish` to a service, so that they leave the accounting database alone."""

from collections.abc import Sequence
from dataclasses import replace

from jobcast.client.site import login_headers, site_setting
from jobcast.core.answers import JobsAnswer, OffersAnswer
from jobcast.core.errors import JobcastError, UsageError
from jobcast.core.requests import Request
from jobcast.core.scheduler import Scheduler
from jobcast.core.statuses import SystemStatus

_JOBS_PER_CALL = 100


class UnseenJobError(JobcastError):
    """The service has the system, but not one of the jobs."""


class ChosenService:
    def __init__(self, url: str, system: str | None, *, is_named: bool = False) -> None:
        """`is_named` if the user has chosen another system than the site's."""
        from jobcast.client.remote import Connection

        self.url, self.knows_me, self._is_named = url, bool(login_headers()), is_named
        self._connection = Connection(url, login_headers())
        self.system = system or self._only_system()

    def may_be_local(self, scheduler: Scheduler) -> bool:
        """Whether the system is this host's cluster, for all that is known."""
        return scheduler.is_installed() and (not self._is_named or scheduler.settings().name == self.system)

    def answer_request(
        self, request: Request, confidence: float, by: float | None, groups: Sequence[str]
    ) -> OffersAnswer:
        return self._connection.answer_request(self.system, request, confidence, by, groups)

    def answer_jobs(self, ids: Sequence[str], confidence: float, by: float | None, *, finishes: bool) -> JobsAnswer:
        """With no ids, the jobs of a user who is signed in."""
        from jobcast.client.remote import RefusedError

        calls = [ids[first : first + _JOBS_PER_CALL] for first in range(0, len(ids) or 1, _JOBS_PER_CALL)]
        try:
            parts = [self._connection.answer_jobs(self.system, one, confidence, by, finishes=finishes) for one in calls]
        except RefusedError as error:
            if error.status == 404 and self.system in self.systems():
                raise UnseenJobError(str(error)) from error
            raise
        notes = dict.fromkeys(note for part in parts for note in part.notes)
        return replace(parts[0], jobs=tuple(job for part in parts for job in part.jobs), notes=(*notes,))

    def systems(self) -> dict[str, SystemStatus]:
        return {system.name: system for system in self._connection.call(list[SystemStatus], "systems")}

    def _only_system(self) -> str:
        if len(names := list(self.systems())) != 1:
            raise UsageError(f"choose a system with --system; the service has {', '.join(names) or 'none'}")
        return names[0]


def choose_service(server: str | None, system: str | None, cluster: str | None = None) -> ChosenService | None:
    """None if the scheduler itself is to be asked. `cluster` is one that a request names."""
    if server not in ("none", ""):
        site, named = site_setting(), system or cluster
        if url := server or site.server:
            return ChosenService(url, named or site.system, is_named=named not in (None, site.system))
    if system:
        raise UsageError("--system names a cluster at a service, so it needs --server")
    return None
