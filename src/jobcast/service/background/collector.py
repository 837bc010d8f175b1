"""The work behind the pages: for each system, a thread for its feed and one that refreshes its forecasts."""

import logging
import math
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pkgutil import resolve_name

from jobcast.core.durations import DAY_S, HOUR_S
from jobcast.core.errors import JobcastError
from jobcast.service.background.feeds import Feed
from jobcast.service.background.refresher import Refresher
from jobcast.service.extensions import feed_kinds
from jobcast.service.settings import ServiceSettings
from jobcast.store.locks import CollectorLock
from jobcast.store.store import Store

_TICK_S = 0.5
_MAX_RETRY_S = 30

log = logging.getLogger(__name__)


@dataclass
class _SystemState:
    lock: CollectorLock
    refresher: Refresher
    worker: threading.Thread | None = None
    revision: int = 0
    stands_by: bool = False
    refresh_due: float = -math.inf
    clearing_due: float = -math.inf


class Collector:
    """Looks after the `chosen` systems, or all. While another process has a system's claim, this one stands by."""

    def __init__(
        self, settings: ServiceSettings, store: Store, stop: threading.Event, chosen: Collection[str] = ()
    ) -> None:
        self._settings, self._store, self._stop, self._chosen = settings, store, stop, chosen
        self._states: dict[str, _SystemState] = {}

    def start(self) -> list[threading.Thread]:
        systems = self._settings.systems
        places = {name: feed_kinds()[own.feed].place for name, own in systems.items() if self._is_chosen(name)}
        fed = [(name, resolve_name(place), self._state(name)) for name, place in places.items() if place]
        threads = [threading.Thread(target=self._feed, args=feed, daemon=True) for feed in fed]
        threads.append(threading.Thread(target=self._forecast, daemon=True))
        for thread in threads:
            thread.start()
        log.info("the collector started", extra={"feeds": len(fed)})
        return threads

    def _is_chosen(self, system: str) -> bool:
        return not self._chosen or system in self._chosen

    def _state(self, system: str) -> _SystemState:
        if system not in self._states:
            refresher = Refresher(self._store, system, self._settings.system(system).model)
            self._states[system] = _SystemState(CollectorLock(self._store.database, system), refresher)
        return self._states[system]

    def _feed(self, system: str, kind: type[Feed], state: _SystemState) -> None:
        feed = kind(system, self._settings, self._store, self._stop)
        poll_s, retry_s = self._settings.system(system).poll_s, _TICK_S
        while not self._stop.is_set():
            began, succeeded = time.monotonic(), False
            with _logged("the feed failed", system):
                if _is_ours(system, state):
                    feed.collect()
                    succeeded = True
            spent_s = time.monotonic() - began
            retry_s = _TICK_S if succeeded or spent_s > _MAX_RETRY_S else min(2 * retry_s, _MAX_RETRY_S)
            self._stop.wait(max(poll_s - spent_s, poll_s / 2) if succeeded else min(retry_s, poll_s))

    def _forecast(self) -> None:
        while not self._stop.is_set():
            pause_s = 10 * _TICK_S
            with _logged("the database failed"):
                for system, revision in self._store.revisions().items():
                    if self._is_chosen(system):
                        self._attend(system, self._state(system), revision)
                pause_s = _TICK_S
            self._stop.wait(pause_s)
        for state in list(self._states.values()):
            if state.worker:
                state.worker.join()

    def _attend(self, system: str, state: _SystemState, revision: int) -> None:
        """A system that is being trained holds up no other."""
        began = time.monotonic()
        must_clear = self._settings.retention_days is not None and began >= state.clearing_due
        is_busy = state.worker and state.worker.is_alive()
        if began >= state.refresh_due and (revision != state.revision or must_clear) and not is_busy:
            state.refresh_due = began + self._settings.refresh_s
            state.worker = threading.Thread(target=self._refresh, args=(system, state, revision), daemon=True)
            state.worker.start()

    def _refresh(self, system: str, state: _SystemState, revision: int) -> None:
        began = time.monotonic()
        with _logged("the refresh failed", system):
            if not _is_ours(system, state):
                return
            if (days := self._settings.retention_days) and began >= state.clearing_due:
                self._store.forget_before(system, time.time() - days * DAY_S)
                state.clearing_due = began + HOUR_S
            state.revision = -1  # If this fails, it is tried again.
            stale_after_s = self._settings.system(system).stale_after_s
            if self._settings.serves(system) and (published := state.refresher.refresh(stale_after_s)):
                details = {"waiting": published.queues[0].counts.waiting, "seconds": round(time.monotonic() - began, 2)}
                log.info("refreshed", extra={"system": system, **details})
            state.revision = revision


def _is_ours(system: str, state: _SystemState) -> bool:
    stood_by, state.stands_by = state.stands_by, not state.lock.is_ours()
    if state.stands_by != stood_by:
        log.info("standing by for another collector" if state.stands_by else "taking over", extra={"system": system})
    return not state.stands_by


@contextmanager
def _logged(event: str, system: str | None = None) -> Iterator[None]:
    """Whatever goes wrong with one system stops neither the others nor its own next turn."""
    try:
        yield
    except JobcastError as error:
        log.error(event, extra={"system": system, "cause": str(error)})
    except BaseException:  # Polars' panics are no Exception.
        log.exception(event, extra={"system": system})
