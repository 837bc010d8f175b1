"""Asking a Spark driver or history server about one application."""

import math
import re
import ssl
import time
from email.utils import parsedate_to_datetime
from typing import TypeVar
from urllib.parse import quote, urlsplit

import httpx
import msgspec

from jobcast.backends.spark.replies import (
    ApplicationAttempt,
    ApplicationInfo,
    Environment,
    Executor,
    Job,
    Query,
    Stage,
    Task,
)
from jobcast.core.errors import UnavailableError, UsageError
from jobcast.io.parsing.json_records import misfit

TIMEOUT_S = 30.0
MAX_REPLY_BYTES = 64 * 2**20
_APPLICATION_IN_PATH = re.compile(r"/(?:history|api/v1/applications)/([^/]+)(?:/(\d+))?(?:/.*)?$")
_PAGE_IN_PATH = re.compile(r"/(api/v1(/applications)?|jobs(/job)?|stages(/stage)?|executors|SQL(/execution)?)$")
_PAGE_OF_ENDED = re.compile(r"/(cluster/(app|failure)|applicationhistory/app|history)/")
_NAMED = 3
_MAX_QUERIES = 5000
_Reply = TypeVar("_Reply")


class NotListeningError(UnavailableError):
    """Nothing accepts connections, which is also all that is left of a driver whose application has ended."""


class NotListedError(UnavailableError):
    pass


class ApplicationEndedError(UnavailableError):
    pass


class SparkApi:
    """The authorization header goes to the named server only: httpx drops it on a redirect to any other."""

    def __init__(self, address: str, authorization: str | None) -> None:
        self.server, self._id, self._attempt = _split(address)
        if authorization and not (authorization.isascii() and authorization.isprintable()):
            raise UsageError("the authorization header holds characters that HTTP does not allow")
        self._client = httpx.Client(
            headers={"Authorization": authorization.strip()} if authorization else {},
            timeout=TIMEOUT_S,
            follow_redirects=True,
            verify=ssl.create_default_context(),
            trust_env=False,
            event_hooks={"response": [_check_redirect]},
        )
        self._ahead_s = -math.inf

    @property
    def application_id(self) -> str | None:
        return self._id

    def close(self) -> None:
        self._client.close()

    def now(self) -> float:
        """A time that the server's clock has reached."""
        return time.monotonic() + self._ahead_s if math.isfinite(self._ahead_s) else time.time()

    def attempt(self) -> ApplicationAttempt:
        """The first call settles which application and attempt the others ask about."""
        self._id = self._id or quote(self._only_application(), safe="")
        attempts = self._get(f"applications/{self._id}", ApplicationInfo).attempts
        found = next((each for each in attempts if self._attempt in (None, each.attempt_id)), None)
        if found is None:
            raise NotListedError(f"{self.server} knows no attempt {self._attempt} of {self._id}")
        self._attempt = found.attempt_id
        return found

    def settings(self) -> dict[str, str]:
        return dict(self._about("environment", Environment).spark_properties)

    def executors(self) -> list[Executor]:
        return self._about("executors", list[Executor])

    def stages(self) -> list[Stage]:
        return self._about("stages", list[Stage])

    def stage(self, stage: Stage) -> Stage:
        return self._about(f"stages/{stage.stage_id}/{stage.attempt_id}?details=false", Stage)

    def tasks(self, stage: Stage, offset: int, length: int, *, running_only: bool = False) -> list[Task]:
        """In the order of their ids, which is that of their launches."""
        query = f"offset={offset}&length={length}" + ("&status=running" if running_only else "")
        return self._about(f"stages/{stage.stage_id}/{stage.attempt_id}/taskList?{query}", list[Task])

    def query_of(self, stage: Stage) -> Query | None:
        """The SQL query that an active stage runs for, with the steps of its plan."""
        jobs = {job.job_id for job in self._about("jobs?status=running", list[Job]) if stage.stage_id in job.stage_ids}
        try:
            queries = self._about(f"sql?details=false&planDescription=false&length={_MAX_QUERIES}", list[Query])
        except NotListedError:  # The application has no SQL session.
            return None
        query = next((query for query in queries if jobs.intersection(query.running_job_ids)), None)
        return query and self._about(f"sql/{query.id}?planDescription=false", Query)

    def _only_application(self) -> str:
        found = self._get(f"applications?limit={_NAMED + 1}", list[ApplicationInfo])
        if not found:
            raise UnavailableError(f"{self.server} lists no Spark application")
        if len(found) > 1:
            ids = ", ".join(each.id[:80] for each in found[:_NAMED]) + (", ..." if len(found) > _NAMED else "")
            raise UsageError(f"{self.server} has several applications ({ids}); watch spark:{self.server}/history/ID")
        return found[0].id

    def _about(self, path: str, shape: type[_Reply]) -> _Reply:
        attempt = f"/{quote(self._attempt, safe='')}" if self._attempt else ""
        return self._get(f"applications/{self._id}{attempt}/{path}", shape)

    def _get(self, path: str, shape: type[_Reply]) -> _Reply:
        body, asked_at = bytearray(), time.monotonic()
        try:
            with self._client.stream("GET", f"{self.server}/api/v1/{path}") as reply:
                self._check(reply, path)
                self._set_clock(reply.headers.get("date", ""), asked_at)
                for chunk in reply.iter_bytes():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise UnavailableError(f"{self.server} sent more than {MAX_REPLY_BYTES >> 20} MiB at once")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            kind = NotListeningError if _was_refused(error) else UnavailableError
            raise kind(f"{self.server} does not answer: {str(error)[:200] or type(error).__name__}") from None
        try:
            return msgspec.json.decode(body, type=shape)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            cause = misfit(error) if isinstance(error, msgspec.ValidationError) else "its reply is not JSON"
            raise UnavailableError(f"{self.server} does not answer as Spark's REST API does: {cause}") from None

    def _check(self, reply: httpx.Response, path: str) -> None:
        if reply.status_code in (401, 403):
            sent = "Authorization" in reply.request.headers
            cause = f"{reply.url.host} {'refuses the' if sent else 'needs an'} authorization header"
            raise UnavailableError(f"{cause} (HTTP {reply.status_code}); JOBCAST_WATCH_AUTHORIZATION gives it")
        if not reply.is_success:
            kind = NotListedError if reply.status_code == 404 else UnavailableError
            raise kind(f"{self.server} answers HTTP {reply.status_code} for /api/v1/{path.partition('?')[0]}")

    def _set_clock(self, date: str, asked_at: float) -> None:
        """A date has whole seconds, so each reply bounds the server's clock from both sides."""
        try:
            second = parsedate_to_datetime(date).timestamp()
        except (ValueError, OverflowError):
            return
        self._ahead_s = max(min(self._ahead_s, second + 1 - asked_at), second - time.monotonic())


def _check_redirect(reply: httpx.Response) -> None:
    """Once an application has ended, YARN's proxy sends every request on to its page at YARN or the history server."""
    if reply.has_redirect_location and not _PAGE_OF_ENDED.search(reply.url.path):
        place = reply.url.join(reply.headers["location"])
        if _PAGE_OF_ENDED.search(place.path):
            raise ApplicationEndedError(f"the application has ended: YARN now refers to its page on {place.host}")


def _split(address: str) -> tuple[str, str | None, str | None]:
    """The server, and the application and attempt if it names them. Any page's address will do."""
    if "@" in address:
        raise UsageError("the address of Spark takes no login; set JOBCAST_WATCH_AUTHORIZATION to a header instead")
    try:
        parts = urlsplit(address if "://" in address else f"http://{address}")
        usable = parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
    except ValueError:
        usable = False
    if not (usable and address.isprintable() and " " not in address):
        raise UsageError(f"{address!r} is not the address of Spark; write it like spark:http://driver:4040")
    origin, path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
    if named := _APPLICATION_IN_PATH.search(path):
        return origin + path[: named.start()], named[1], named[2]
    return origin + _PAGE_IN_PATH.sub("", path), None, None


def _was_refused(error: BaseException | None) -> bool:
    """A name that does not resolve, or a lost route, says nothing about whether the driver has ended."""
    if error is None or isinstance(error, ConnectionRefusedError):
        return error is not None
    return _was_refused(error.__cause__ or error.__context__)
