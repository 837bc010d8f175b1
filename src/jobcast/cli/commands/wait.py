"""`jobcast wait` and `jobcast finish`: jobs that are in the queue."""

import time
from dataclasses import asdict
from typing import Annotated

import typer

from jobcast.cli.clock import Clock
from jobcast.cli.forecast_options import By, Confidence, Server, System, Timezone, Why
from jobcast.cli.forecast_text import say_notes, show_finishes, show_starts
from jobcast.cli.options import Json
from jobcast.cli.terminal import progress_bars, show, show_json
from jobcast.client.service_choice import UNSEEN
from jobcast.login_node import questions
from jobcast.runtime.libraries import hurry


def wait(
    jobs: Annotated[
        list[str] | None, typer.Argument(metavar="JOB", help="Job ids.  [default: all your pending jobs]")
    ] = None,
    by: By = None,
    confidence: Confidence = 90,
    why: Why = False,
    timezone: Timezone = None,
    server: Server = None,
    system: System = None,
    as_json: Json = False,
) -> None:
    """Forecast when your pending jobs will start."""
    clock = Clock(timezone)
    deadline = None if by is None else clock.read(by, time.time())
    hurry()
    with progress_bars() as progress:
        answer = questions.wait(
            jobs or (), confidence=confidence / 100, by=deadline, server=server, system=system, progress=progress
        )
    if as_json:
        show_json(asdict(answer))
    elif answer.jobs:
        show_starts(answer, clock, why=why)
    elif not any(note.startswith(UNSEEN) for note in answer.notes):
        show("You have no pending jobs.")
    say_notes(answer.notes)


def finish(
    jobs: Annotated[list[str], typer.Argument(metavar="JOB", help="Job ids.")],
    by: By = None,
    confidence: Confidence = 90,
    timezone: Timezone = None,
    server: Server = None,
    system: System = None,
    as_json: Json = False,
) -> None:
    """Forecast when running or pending jobs will finish."""
    clock = Clock(timezone)
    deadline = None if by is None else clock.read(by, time.time())
    hurry()
    with progress_bars() as progress:
        answer = questions.finish(
            jobs, confidence=confidence / 100, by=deadline, server=server, system=system, progress=progress
        )
    if as_json:
        show_json(asdict(answer))
    else:
        show_finishes(answer, clock)
    say_notes(answer.notes)
