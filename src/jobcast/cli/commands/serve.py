"""`jobcast serve`."""

import os
import secrets
import tempfile
import threading
import time
from contextlib import ExitStack
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jobcast.cli.terminal import say, show, show_table
from jobcast.core.errors import JobcastError, UsageError
from jobcast.runtime.libraries import missing_extra

if TYPE_CHECKING:
    from jobcast.core.statuses import SystemStatus
    from jobcast.service.settings import ServiceSettings
    from jobcast.store.store import Store

Config = Annotated[Path | None, typer.Option(metavar="FILE", help="Settings in TOML.  [default: JOBCAST_CONFIG]")]
DatabaseUrl = Annotated[
    str | None,
    typer.Option("--db", metavar="URL", help="An SQLite file or postgresql:// URL.  [default: jobcast.sqlite]"),
]
_CHECK_PATIENCE_S = 900


class Role(StrEnum):
    ALL = "all"
    WEB = "web"
    COLLECTOR = "collector"


def serve(
    config: Config = None,
    db: DatabaseUrl = None,
    host: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Where to listen.  [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="0 takes any free port.  [default: 8080]")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Web processes.  [default: 1]")] = None,
    role: Annotated[Role, typer.Option(help="Run only the web side, or only the feeds and forecasts.")] = Role.ALL,
    system: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Collect only this system. It may be repeated.")
    ] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Serve three synthetic clusters.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Stop once every system has forecasts, and show what was served.")
    ] = False,
) -> None:
    """Run the service: feeds, forecasts, web pages and the API."""
    if check and role is Role.COLLECTOR:
        raise UsageError("--check reads from the web side, which --role collector does not run")
    _need("server", "pydantic_settings", "fastapi", "uvicorn", "defusedxml", "prometheus_client")
    from jobcast.service.settings import load_settings

    settings = load_settings(config, database=db, host=host, port=port, workers=workers)
    if any(own.feed == "amqp" for own in settings.systems.values()):
        _need("amqp", "aio_pika")
    from jobcast.service import processes
    from jobcast.service.logs import start_logging
    from jobcast.store.store import Store

    with ExitStack() as stack:
        stop = processes.stop_on_signals()
        if demo:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            settings = _for_demo(settings, db or f"{scratch}/demo.sqlite")
        listener = None if role is Role.COLLECTOR else stack.enter_context(processes.listen(settings))
        store = stack.enter_context(Store(settings.database.get_secret_value()))
        known = {*settings.systems, *store.systems()}
        if unknown := sorted(set(system or ()) - known):
            raise UsageError(f"there is no system {unknown[0]!r} in the settings or the database")
        if store.database.name in ("memory", ":memory:"):
            raise UsageError("the service cannot use a database in memory; name a file")
        if role is Role.ALL:
            store.database.use_write_ahead_log()
        start_logging(settings)
        if listener is None:
            processes.collect(settings, store, stop, system or ())
        address = _address(settings, listener.getsockname()[1])
        print(f"Serving on {address}/", flush=True)
        if demo and not check:
            say("The clusters are synthetic. Their forecasts appear within a minute or two. Ctrl-C stops it.")
            _watch_demo_jobs(settings, store, stop, address)
        elif unserved := sorted(name for name in known if not settings.serves(name)):
            say(f"The database also has {', '.join(unserved)}. Only the systems in the settings are served.")
        elif not known:
            say("There are no systems yet: name them in the settings, run jobcast import, or try --demo.")
        served: list[SystemStatus] = []
        if check:
            threading.Thread(target=_await_forecasts, args=(address, stop, served), daemon=True).start()
        os.environ["PYTHONSAFEPATH"] = "1"  # Children must not import from the working folder.
        if role is Role.ALL and store.database.is_sqlite and settings.workers == 1:
            stack.enter_context(processes.collecting(settings, store, stop, system or ()))
        elif role is Role.ALL:
            stack.enter_context(processes.collecting_in_child(settings, stop, system or ()))
        processes.serve_web(settings, listener, stop)
    if check:
        _show_served(served)
    processes.exit_at_once()


def import_settings(config: Path | None, system: str) -> tuple[str, str | None]:
    _need("server", "pydantic_settings")
    from jobcast.service.settings import load_import_settings

    return load_import_settings(config, system)


def _need(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise missing_extra(extra, "this")


def _for_demo(settings: "ServiceSettings", database: str) -> "ServiceSettings":
    """The demo never touches a database or a feed that the settings name."""
    from pydantic import SecretStr

    from jobcast.service.background.feeds.synthetic import DEMO_SYSTEMS
    from jobcast.service.settings import WatchSettings
    from jobcast.service.watched.demo import HOLDER

    changes = {"database": SecretStr(database), "systems": DEMO_SYSTEMS, "refresh_s": 10}
    changes["watch"] = WatchSettings(tokens={HOLDER: SecretStr(secrets.token_hex(12))})
    is_chosen = "log_level" in settings.model_fields_set
    return settings.model_copy(update=changes if is_chosen else changes | {"log_level": "warning"})


def _watch_demo_jobs(settings: "ServiceSettings", store: "Store", stop: threading.Event, address: str) -> None:
    from jobcast.service.watched.demo import HOLDER, feed
    from jobcast.service.watched.jobs import WatchedJobs

    threading.Thread(target=feed, args=(WatchedJobs(settings.watch, store.database), stop), daemon=True).start()
    say(f"Watched jobs are at {address}/watched, with the token {settings.watch.tokens[HOLDER].get_secret_value()}")


def _address(settings: "ServiceSettings", port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}{settings.path_prefix}"


def _await_forecasts(address: str, stop: threading.Event, served: "list[SystemStatus]") -> None:
    from jobcast.client.remote import Client

    deadline = time.monotonic() + _CHECK_PATIENCE_S
    try:
        while not stop.wait(1) and time.monotonic() < deadline:
            served[:] = Client(address, headers={}, timeout_s=60).systems()
            if all(system.trained_at for system in served):
                break
    except JobcastError as error:
        say(f"The service did not answer: {error}")
    finally:
        stop.set()


def _show_served(served: "list[SystemStatus]") -> None:
    if lacking := [system.name for system in served if not system.counts] or ["any system"] * (not served):
        raise JobcastError(f"no forecasts were served for {', '.join(lacking)}")
    counts = ("running", "waiting", "used_cpus")
    rows = (
        [one.title, *(f"{getattr(one.counts, name):,}" for name in counts), "stale" if one.stale else "live"]
        for one in served
    )
    show_table(("System", "Running", "Waiting", "CPUs in use", "Feed"), rows)
    show("The service answered, and has stopped.")
