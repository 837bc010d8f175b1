"""`jobcast wait` and `jobcast finish`: jobs that are in the queue."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

import typer

from jobcast.cli.clock import Clock
from jobcast.cli.forecast_options import By, Confidence, Model, Refresh, Server, System, Timezone, Why
from jobcast.cli.forecast_text import say_notes, show_finishes, show_starts
from jobcast.cli.options import Json
from jobcast.cli.terminal import progress_bars, show, show_json
from jobcast.core.answers import JobsAnswer
from jobcast.login_node import questions
from jobcast.runtime.libraries import hurry


def _filter(whose: str, *names: str) -> Any:
    return typer.Option(*names, metavar="A,B", help=f"All jobs {whose}.")


def _command(ask: Callable[..., JobsAnswer], tell: Callable[..., None], kind: str, summary: str) -> Callable[..., None]:
    def command(
        jobs: Annotated[list[str] | None, typer.Argument(metavar="JOB", help="Job ids.  [default: all yours]")] = None,
        user: Annotated[str | None, _filter("of these users", "--user", "-u")] = None,
        account: Annotated[str | None, _filter("of these accounts", "--account", "-A")] = None,
        partition: Annotated[str | None, _filter("in these partitions", "--partition", "--queue", "-p")] = None,
        by: By = None,
        confidence: Confidence = 90,
        why: Why = False,
        timezone: Timezone = None,
        server: Server = None,
        system: System = None,
        model: Model = "default",
        refresh: Refresh = False,
        as_json: Json = False,
    ) -> None:
        clock = Clock(timezone)
        deadline = None if by is None else clock.read(by, time.time())
        filters = {"user": user or (), "account": account or (), "partition": partition or ()}
        source = {"server": server, "system": system, "model": model, "refresh": refresh}
        hurry()
        with progress_bars() as progress:
            answer = ask(jobs or (), confidence=confidence / 100, by=deadline, progress=progress, **filters, **source)
        if as_json:
            show_json(asdict(answer))
        elif answer.jobs:
            tell(answer, clock, why=why)
        else:
            show(f"There are no such {kind} jobs." if any(filters.values()) else f"You have no {kind} jobs.")
        say_notes(answer.notes)

    command.__name__, command.__doc__ = ask.__name__, summary
    return command


wait = _command(questions.wait, show_starts, "pending", "Forecast when your pending jobs will start.")
finish = _command(
    questions.finish, show_finishes, "running or pending", "Forecast when running or pending jobs will finish."
)
