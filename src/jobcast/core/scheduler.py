"""What jobcast asks of a batch scheduler. It speaks records, and never a command's text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from jobcast.core.errors import UnavailableError

if TYPE_CHECKING:
    from pathlib import Path

    from jobcast.core.cluster import Cluster, Policies, Settings
    from jobcast.core.jobs import JobLog
    from jobcast.core.requests import ParsedRequest


class SchedulerTimeoutError(UnavailableError):
    """The scheduler did not answer in time."""


class SpanTooLongError(UnavailableError):
    """The scheduler gives history only in shorter spans."""


@dataclass(frozen=True, kw_only=True)
class SchedulerOptions:
    """Where a service's feed finds its scheduler. On a login node at most `cluster` is set."""

    cluster: str | None = None  # Another that this host's commands can reach.
    config_file: "Path | None" = None
    accounting_logs: "Path | None" = None  # A folder of them, where they are not in their usual place.
    url: str = ""
    user: str | None = None
    token: Callable[[], str] = str  # Called before each request, so that the token can be renewed.
    ca_file: "Path | None" = None


class Scheduler(Protocol):
    """Making one asks nothing and imports little. A question that gets no answer raises `UnavailableError`."""

    name: str  # As its users write it.

    def is_installed(self) -> bool:
        """Whether this host has its commands."""

    def settings(self) -> "Settings": ...

    def policies(self, settings: "Settings") -> "Policies":
        """The limits on users and accounts. They are kept for a while, and asked for only if there is accounting."""

    def snapshot(self, settings: "Settings", policies: "Policies") -> "Cluster":
        """The queue, nodes, partitions and reservations now."""

    def history(self, settings: "Settings", since: float, until: float) -> "JobLog":
        """Every attempt that ended between two times. Without accounting, jobcast keeps what snapshots show instead."""

    def pending_ids(self) -> list[str]:
        """Of this user, oldest first, in one cheap call. An array stands for all its tasks."""

    def parse_ids(self, texts: Sequence[str]) -> list[str]:
        """Ids as users write them, into those of a snapshot. Raises `UsageError`."""

    def parse_request(self, script: "Path | None", options: Mapping[str, str]) -> "ParsedRequest":
        """A batch script, overridden by the options of `jobcast would` under their long names."""
