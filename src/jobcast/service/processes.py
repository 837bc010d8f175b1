"""The service's processes. The first keeps the others alive, and they end when it does, however it ends.

On SQLite with one worker there is only that one, and feeds and forecasts run in its threads. Otherwise they run in a
child at a low priority, where they cannot hold up requests. More workers than one are uvicorn's.
"""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from jobcast.core.errors import UnavailableError
from jobcast.runtime.libraries import IS_COMMAND
from jobcast.service.logs import start_logging
from jobcast.service.settings import ServiceSettings
from jobcast.store.store import Store

_RELOAD_S = 0.5
_GRACE_S = 5
_HUNG_AFTER_S = 120  # Compiling a hot loop can keep a worker from answering its supervisor for a while.
_NICENESS = 5
_SWITCH_INTERVAL_S = 0.0005  # A request needs the interpreter several times, and may wait this long for it each time.

log = logging.getLogger(__name__)


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop


def listen(settings: ServiceSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UnavailableError(f"cannot listen on {settings.host}, port {settings.port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_web(settings: ServiceSettings, listener: socket.socket, stop: threading.Event) -> None:
    """Until `stop` is set, and the requests under way are answered."""
    config = uvicorn.Config(
        partial(_web_app, settings),
        factory=True,
        workers=settings.workers,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_S,
        timeout_worker_healthcheck=_HUNG_AFTER_S,
    )
    if settings.workers > 1:
        logging.getLogger("uvicorn.error").setLevel(settings.log_level.upper())  # It tells of workers that die.
        supervisor = Multiprocess(config, [listener])
        supervisor.should_exit = stop
        supervisor.run()
        return
    server = uvicorn.Server(config)

    def obey() -> None:
        stop.wait()
        server.should_exit = True

    threading.Thread(target=obey, daemon=True).start()
    server.run([listener])


def _web_app(settings: ServiceSettings) -> ASGIApp:
    store = _prepare_process(settings)
    from jobcast.service.read_model.model import ReadModel
    from jobcast.service.web.app import create_app

    read_model = ReadModel(settings, store)
    app = create_app(settings, store, read_model)
    gc.freeze()  # A full collection would otherwise walk all the libraries while requests wait.

    def reload() -> None:
        while True:
            time.sleep(_RELOAD_S)
            try:
                read_model.reload()
            except Exception:
                log.exception("the reload failed")

    threading.Thread(target=reload, daemon=True).start()
    return app


@contextmanager
def collecting(
    settings: ServiceSettings, store: Store, stop: threading.Event, systems: Sequence[str]
) -> Iterator[None]:
    """In this process's threads. Work that cannot end soon is dropped: each write is one transaction, and is redone."""
    from jobcast.service.background.collector import Collector

    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    threads = Collector(settings, store, stop, systems).start()
    try:
        yield
    finally:
        stop.set()
        deadline = time.monotonic() + _GRACE_S / 2
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
        log.info("the collector stopped")


def collect(settings: ServiceSettings, store: Store, stop: threading.Event, systems: Sequence[str] = ()) -> NoReturn:
    """Until `stop` is set."""
    with collecting(settings, store, stop, systems):
        stop.wait()
    exit_at_once()


def exit_at_once() -> NoReturn:
    """An orderly exit would unload libraries under a thread that is still training."""
    logging.shutdown()
    sys.stdout.flush()
    os._exit(0)


@contextmanager
def collecting_in_child(settings: ServiceSettings, stop: threading.Event, systems: Sequence[str]) -> Iterator[None]:
    def keep_alive() -> None:
        while not stop.is_set():
            child = multiprocessing.get_context("spawn").Process(target=_collect_in_child, args=(settings, systems))
            child.start()
            while child.is_alive() and not stop.wait(_RELOAD_S):
                pass
            child.terminate()
            child.join(_GRACE_S)
            child.kill()
            if not stop.wait(2):
                log.error("the collector died, and is started again", extra={"status": child.exitcode})

    keeper = threading.Thread(target=keep_alive)
    keeper.start()
    try:
        yield
    finally:
        stop.set()
        keeper.join()


def _collect_in_child(settings: ServiceSettings, systems: Sequence[str]) -> None:
    os.nice(_NICENESS)
    stop = stop_on_signals()
    collect(settings, _prepare_process(settings), stop, systems)


def _prepare_process(settings: ServiceSettings) -> Store:
    if parent := multiprocessing.parent_process():
        IS_COMMAND.set()

        def follow_parent() -> None:
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

        start_logging(settings)
        threading.Thread(target=follow_parent, daemon=True).start()
    try:
        return Store(settings.database.get_secret_value())
    except UnavailableError as error:
        log.error("the database failed", extra={"cause": str(error)})
        sys.exit(1)
