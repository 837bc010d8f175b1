"""Asking a running Slurm about itself through slurmrestd, with a JSON Web Token."""

import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx
import msgspec
import polars as pl

from jobcast.backends.commands import DEFAULT_TIMEOUT_S
from jobcast.backends.slurm import rest_replies
from jobcast.backends.slurm.commands import SlurmError, SlurmTimeoutError
from jobcast.backends.slurm.fields import QOS_LISTS_SINCE, release_of
from jobcast.backends.slurm.json_jobs import parse_slurm_json
from jobcast.backends.slurm.json_values import at
from jobcast.backends.slurm.scheduler import Slurm
from jobcast.backends.slurm.squeue import time_of
from jobcast.core.cluster import Cluster, Policies, Settings
from jobcast.core.errors import InputError
from jobcast.core.jobs import JobLog, job_table

VERSIONS = range(46, 37, -1)
"""Of the API, newest first: v0.0.38 came with Slurm 22.05."""
_FORGETS_DEFAULT_FLAGS = 40
_TELLS_SETTINGS = _HIDES_EXCLUSIVE_JOBS = 45
_CLOCK_SLACK_S = 60


class _NoSuchRouteError(SlurmError):
    pass


class SlurmRest(Slurm):
    """For a service's feed. It runs no command for what slurmrestd can tell."""

    def __init__(
        self, url: str, token: Callable[[], str], user: str | None = None, ca_file: Path | None = None
    ) -> None:
        super().__init__()
        self._url, self._token, self._user, self._ca_file = url.rstrip("/"), token, user, ca_file
        self._version = VERSIONS[0]

    def settings(self) -> Settings:
        for self._version in dict.fromkeys((self._version, *VERSIONS)):  # noqa: B020
            try:
                meta = self._json("ping").get("meta", {})
            except _NoSuchRouteError:
                continue
            if self._version >= _TELLS_SETTINGS:
                with _reading_reply():
                    return rest_replies.parse_settings(self._json("conf"))
            slurm = meta.get("slurm") or meta.get("Slurm") or {}
            storage = meta.get("plugin", {}).get("accounting_storage", "slurmdbd")
            name, release = slurm.get("cluster", ""), slurm.get("release", "")
            lists = release_of(release) >= QOS_LISTS_SINCE
            return Settings(name, release, "slurmdbd" in storage, takes_qos_lists=lists, scheduler=self.name)
        raise SlurmError(
            f"{self._url} offers no version of slurmrestd's API from v0.0.{VERSIONS[-1]} to v0.0.{VERSIONS[0]}"
        )

    def policies(self, settings: Settings) -> Policies:
        of_cluster = f"?{urlencode({'cluster': settings.name})}" if settings.name else ""
        with _reading_reply():
            qos = at(self._json("qos", "slurmdb"), "qos", "QOS")
            # Without their associations, later versions leave out users' default accounts.
            users = self._json("users" + "?with_assocs=true" * (self._version >= _FORGETS_DEFAULT_FLAGS), "slurmdb")
            associations = self._json(f"associations{of_cluster}", "slurmdb")["associations"]
            return rest_replies.parse_policies(qos, associations, users["users"], settings)

    def snapshot(self, settings: Settings, policies: Policies) -> Cluster:
        with _reading_reply():
            queue, notes = rest_replies.parse_queue(self._jobs(), settings.version)
            now = time_of(queue)
            nodes = tuple(map(rest_replies.parse_node, self._json("nodes")["nodes"]))
            partitions = {
                one["name"]: rest_replies.parse_partition(one, settings)
                for one in self._json("partitions")["partitions"]
            }
            reservations = tuple(
                map(rest_replies.parse_reservation, self._json("reservations").get("reservations") or [])
            )
        return Cluster(now, settings, nodes, partitions, queue, reservations, policies, notes=(*notes,))

    def _jobs(self) -> Any:
        if self._version == _HIDES_EXCLUSIVE_JOBS:
            with suppress(_NoSuchRouteError):
                return self._json("jobs", version=self._version - 1)["jobs"]
        return self._json("jobs")["jobs"]

    def _ended_jobs(self, settings: Settings, since: float, until: float) -> JobLog:
        now = time.time()

        def stamp(moment: float) -> str:
            # Only a time before now suits every release. Some refuse epoch seconds, and their zone is unknown.
            return f"now-{max(round(now - moment), 0)}"

        query = {"start_time": stamp(since - _CLOCK_SLACK_S), "end_time": stamp(until + _CLOCK_SLACK_S)}
        query |= {"skip_steps": "true"} | ({"cluster": settings.name} if settings.name else {})
        if self._version >= _FORGETS_DEFAULT_FLAGS:
            # Any one flag turns these two off: starts would be cut to the window, and requeued attempts left out.
            query |= {"show_duplicates": "true", "disable_truncate_usage_time": "true"}
        try:
            return parse_slurm_json(self._get("slurmdb", f"jobs?{urlencode(query)}"))
        except (InputError, SlurmError) as error:
            if "Nothing found" not in str(error):  # As 22.05 says that no job matches.
                raise
            return JobLog("slurmrestd", job_table(pl.DataFrame()))

    def _json(self, subject: str, daemon: str = "slurm", version: int | None = None) -> dict[str, Any]:
        try:
            return msgspec.json.decode(self._get(daemon, subject, version), type=dict[str, Any])
        except msgspec.MsgspecError as error:
            raise SlurmError(f"slurmrestd's reply about {subject} is not JSON: {error}") from None

    def _get(self, daemon: str, subject: str, version: int | None = None) -> bytes:
        if not re.fullmatch(r"[\w.=+/-]+", token := self._token(), re.ASCII):
            raise SlurmError("the token for slurmrestd is empty, or is no JSON Web Token")
        headers = {"X-SLURM-USER-TOKEN": token} | ({"X-SLURM-USER-NAME": self._user} if self._user else {})
        try:
            trusted = self._url.startswith("https") and ssl.create_default_context(cafile=self._ca_file)
            url = f"{self._url}/{daemon}/v0.0.{version or self._version}/{subject}"
            reply = httpx.get(url, headers=headers, timeout=2 * DEFAULT_TIMEOUT_S, verify=trusted, trust_env=False)
        except httpx.TimeoutException:
            raise SlurmTimeoutError(f"slurmrestd did not answer in {2 * DEFAULT_TIMEOUT_S} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise SlurmError(f"cannot reach slurmrestd at {self._url}: {error}") from None
        if reply.status_code != httpx.codes.OK:
            causes = re.findall(r'"(?:description|error)": *"([^"]+)"', reply.text) or [reply.text.strip()[:100]]
            kind = _NoSuchRouteError if reply.status_code == httpx.codes.NOT_FOUND else SlurmError
            raise kind(f"slurmrestd refused {subject.partition('?')[0]} ({reply.status_code}): {'; '.join(causes[:2])}")
        return reply.content


@contextmanager
def _reading_reply() -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise SlurmError(f"cannot read slurmrestd's reply: {error!r:.100}") from error
