"""One module for each way in which news of a system arrives."""

import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass

from jobcast.service.settings import ServiceSettings
from jobcast.store.store import Store


@dataclass
class Feed(ABC):
    system: str
    settings: ServiceSettings
    store: Store
    stop: threading.Event

    @abstractmethod
    def collect(self) -> None:
        """Store the news, or listen until `stop` is set. It is called again after a pause, even if it raises."""
