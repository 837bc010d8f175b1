"""What a watch tells besides stragglers: failures, and limits that are about to be hit."""

from dataclasses import asdict, dataclass
from enum import StrEnum

from jobcast.core.failures import Failure


class Topic(StrEnum):
    """What `--events` can ask for."""

    FLAG = "flag"
    FAILURE = "failure"
    LIMIT = "limit"
    MACHINE = "machine"  # Failures gather on one.
    IMBALANCE = "imbalance"  # A training job's work is shared unevenly, through no machine's fault.
    END = "end"


@dataclass(frozen=True, kw_only=True)
class Alert:
    """A failure, a failing machine, or a limit that a task is about to hit."""

    event: Topic
    job: str
    task: str | None = None
    time: float
    machine: str | None = None
    kind: Failure | None = None  # The failure that has happened, or is coming.
    evidence: str
    advice: str | None = None
    limit: float | None = None  # In seconds or bytes.
    needed: float | None = None  # A request that should be enough.
    waiting: int | None = None  # The tasks that have yet to start, and are expected to hit the same limit.

    def as_row(self) -> dict[str, object]:
        """Its fields, as a dictionary."""
        return asdict(self)
