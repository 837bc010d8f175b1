"""What the collector asks of a feed."""

import threading
from dataclasses import dataclass
from typing import Protocol

from jobcast.service.settings import ServiceSettings, SystemSettings
from jobcast.store.store import Store


@dataclass(frozen=True)
class FeedContext:
    """The system that a feed collects, and where its news goes."""

    system: str
    settings: ServiceSettings
    store: Store
    stop: threading.Event

    @property
    def own(self) -> SystemSettings:
        return self.settings.systems[self.system]


class Feed(Protocol):
    def __init__(self, context: FeedContext) -> None: ...

    def collect(self) -> None:
        """Store the news, or listen until `stop` is set. It is called again after a pause, even if it raises."""
