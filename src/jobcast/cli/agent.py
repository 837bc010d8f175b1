"""`jobcast agent`."""

import os
import re
import signal
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from jobcast.cli.terminal import say
from jobcast.errors import InputError, JobcastError, UsageError
from jobcast.records.systems import check_system_name


def agent(
    server: Annotated[str, typer.Option(metavar="URL", envvar="JOBCAST_SERVER", help="The service to push to.")],
    system: Annotated[str, typer.Option(metavar="NAME", envvar="JOBCAST_SYSTEM", help="This cluster's name there.")],
    spool: Annotated[Path, typer.Option(metavar="FOLDER", help="Where jobs wait while the service is away.")],
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Holds the system's token.  [default: from JOBCAST_TOKEN]")
    ] = None,
    ca_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Certificates to trust for the service.")] = None,
    every: Annotated[int, typer.Option(min=1, max=86400, metavar="SECONDS", help="How often to ask Slurm.")] = 60,
    once: Annotated[bool, typer.Option("--once", help="Push once and stop, as from cron.")] = False,
) -> None:
    """Push this cluster's queue and history to a jobcast service."""
    if not re.fullmatch(r"https?://[^@\s]+", server):
        raise UsageError("--server takes an address such as https://queues.example.org, without a login")
    check_system_name(system)
    token = _token(token_file)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    from jobcast.client.agent import Agent, open_spool, sender
    from jobcast.sources.slurm_live.slurm import Slurm

    with open_spool(spool) as opened:
        pusher = Agent(Slurm(), opened, system, sender(server, system, token, ca_file), say)
        if once:
            pusher.push()
        while not once:
            try:
                pusher.push()
            except JobcastError as error:
                say(f"{error}; trying again in {every} s")
            time.sleep(every)


def _token(file: Path | None) -> str:
    try:
        token = (file.read_text(errors="replace") if file else os.environ.get("JOBCAST_TOKEN", "")).strip()
    except OSError as error:
        raise InputError(str(file), error.strerror or "cannot be read") from None
    if not re.fullmatch("[!-~]+", token):
        raise UsageError("give the system's token, one word of ASCII, with --token-file or in JOBCAST_TOKEN")
    return token
