"""`jobcast wait` and `jobcast finish`: jobs that are in the queue."""

import time
from dataclasses import asdict
from typing import Annotated

import typer

from jobcast.cli.clock import Clock
from jobcast.cli.forecast_options import By, Confidence, Server, System, Timezone, Why
from jobcast.cli.forecast_text import say_notes, show_finishes, show_starts
from jobcast.cli.options import Json
from jobcast.cli.service_choice import UNSEEN, ChosenService, choose_service
from jobcast.cli.terminal import progress_bars, show, show_json
from jobcast.core.answers import JobsAnswer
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
    """Forecast when your pending Slurm jobs will start."""
    clock = Clock(timezone)
    deadline = None if by is None else clock.read(by, time.time())
    answer = _ask(choose_service(server, system), jobs or [], confidence / 100, deadline, finishes=False)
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
    """Forecast when running or pending Slurm jobs will finish."""
    clock = Clock(timezone)
    deadline = None if by is None else clock.read(by, time.time())
    answer = _ask(choose_service(server, system), jobs, confidence / 100, deadline, finishes=True)
    if as_json:
        show_json(asdict(answer))
    else:
        show_finishes(answer, clock)
    say_notes(answer.notes)


def _ask(
    service: ChosenService | None, jobs: list[str], confidence: float, by: float | None, *, finishes: bool
) -> JobsAnswer:
    if service:
        return service.answer_jobs(jobs, confidence, by, finishes=finishes)
    hurry()
    from jobcast.login_node.session import LoginNode
    from jobcast.waits.answers.job_answers import answer_finishes, answer_starts, check_job_ids, pending_ids
    from jobcast.waits.answers.options import ForecastOptions

    ids, view = check_job_ids(jobs), ForecastOptions(confidence, by)
    with progress_bars() as progress:
        node = LoginNode(progress)
        if ids := ids or pending_ids(node.cluster, node.user):
            return (answer_finishes if finishes else answer_starts)(node.outlook(), ids, view)
    return JobsAnswer(system=node.cluster.settings.name, time=node.cluster.now, confidence=view.confidence, by=by)
