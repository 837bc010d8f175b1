"""What routes ask the read model about, and its own state."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    system: str
    queue: str | None = None  # None for all of its queues.


@dataclass(frozen=True)
class Readiness:
    ready: bool
    problems: tuple[str, ...] = ()
