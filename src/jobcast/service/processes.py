"""The service's processes. The first serves the web and keeps the others alive; they end when it does, however it ends.

On SQLite with one worker there is only that one, and feeds and forecasts run in its threads. Otherwise they run in a
child at a low priority, where they cannot hold up requests, and more web processes share the listening socket.
"""

import gc
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NoReturn

from jobcast.core.errors import UnavailableError
from jobcast.runtime.libraries import import_lightgbm_alone
from jobcast.service.logs import start_logging
from jobcast.service.settings import ServiceSettings
from jobcast.store.store import Store

_RELOAD_S = 0.5
_GRACE_S = 5
_NICENESS = 5
_SWITCH_INTERVAL_S = 0.0005  # A request needs the interpreter several times, and may wait this long for it each time.

log = logging.getLogger("jobcast.service.processes")  # In a child, this module is __main__.


@dataclass(frozen=True)
class _Order:
    """What a child is to do. It goes down a pipe, as arguments would show the secrets to all."""

    settings: ServiceSettings
    socket_number: int | None = None  # None for the collector.
    systems: Sequence[str] = ()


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


def serve_web(settings: ServiceSettings, store: Store, listener: socket.socket, stop: threading.Event) -> None:
    """Until `stop` is set, and the requests under way are answered."""
    import uvicorn

    import_lightgbm_alone()
    from jobcast.service.read_model.model import ReadModel
    from jobcast.service.web.app import create_app

    read_model = ReadModel(settings, store)
    server = uvicorn.Server(
        uvicorn.Config(
            create_app(settings, store, read_model),
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_S,
        )
    )
    gc.freeze()  # A full collection would otherwise walk all the libraries while requests wait.

    def follow() -> None:
        while not stop.wait(_RELOAD_S):
            try:
                read_model.reload()
            except Exception:
                log.exception("the reload failed")

    def watch() -> None:
        stop.wait()
        server.should_exit = True

    for state in (follow, watch):
        threading.Thread(target=state, daemon=True).start()
    try:
        server.run([listener])
    finally:
        stop.set()


@contextmanager
def collecting(
    settings: ServiceSettings, store: Store, stop: threading.Event, systems: Sequence[str]
) -> Iterator[None]:
    """In this process's threads. Work that cannot end soon is dropped: each write is one transaction, and is redone."""
    import_lightgbm_alone()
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
def children(
    settings: ServiceSettings, listener: socket.socket, stop: threading.Event, collected: Sequence[str] | None
) -> Iterator[None]:
    """The further web processes and, unless `collected` is None, the collector."""
    orders = [_Order(settings, listener.fileno())] * (settings.workers - 1)
    orders += [] if collected is None else [_Order(settings, systems=collected)]
    keepers = [threading.Thread(target=_keep_alive, args=(order, stop)) for order in orders]
    for keeper in keepers:
        keeper.start()
    try:
        yield
    finally:
        stop.set()
        for keeper in keepers:
            keeper.join()


def _keep_alive(order: _Order, stop: threading.Event) -> None:
    shared = [] if order.socket_number is None else [order.socket_number]
    while not stop.is_set():
        # In a group of its own, a child does not get the terminal's Ctrl-C while it is still starting.
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE, pass_fds=shared, process_group=0
        )
        assert child.stdin is not None
        with suppress(BrokenPipeError), child.stdin:
            pickle.dump(order, child.stdin)
            child.stdin.flush()
            while child.poll() is None and not stop.wait(_RELOAD_S):
                pass
        try:
            child.wait(_GRACE_S + 2)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
        if not stop.wait(2):
            log.error("a process died, and is started again", extra={"child": child.pid, "status": child.returncode})


def _be_a_child() -> None:
    order: _Order = pickle.load(sys.stdin.buffer)
    if order.socket_number is None:
        os.nice(_NICENESS)
    start_logging(order.settings)
    stop = stop_on_signals()

    def watch_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    threading.Thread(target=watch_parent, daemon=True).start()
    try:
        store = Store(order.settings.database.get_secret_value())
    except UnavailableError as error:
        log.error("the database failed", extra={"cause": str(error)})
        sys.exit(1)
    if order.socket_number is None:
        collect(order.settings, store, stop, order.systems)
    serve_web(order.settings, store, socket.socket(fileno=order.socket_number), stop)


if __name__ == "__main__":
    _be_a_child()
