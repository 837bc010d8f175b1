"""`jobcast agent`."""

import signal
import sys
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from jobcast.cli.polling import TokenFile, parse_interval_s, read_token
from jobcast.cli.terminal import say
from jobcast.core.durations import format_duration
from jobcast.core.errors import JobcastError
from jobcast.core.systems import check_system_name


def agent(
    server: Annotated[str, typer.Option(metavar="URL", envvar="JOBCAST_SERVER", help="The service to push to.")],
    system: Annotated[str, typer.Option(metavar="NAME", envvar="JOBCAST_SYSTEM", help="This cluster's name there.")],
    spool: Annotated[Path, typer.Option(metavar="FOLDER", help="Where jobs wait while the service is away.")],
    token_file: TokenFile = None,
    ca_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Certificates to trust for the service.")] = None,
    interval: Annotated[str, typer.Option(metavar="DURATION", help="Between polls.")] = "1m",
    once: Annotated[bool, typer.Option("--once", help="Push once and stop, as from cron.")] = False,
) -> None:
    """Push this cluster's queue and history to a jobcast service."""
    check_system_name(system)
    token, interval_s = read_token(token_file), parse_interval_s(interval)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    from jobcast.backends import local_scheduler
    from jobcast.client.agent import open_spool, push, sender

    send = sender(server, system, token, ca_file)
    with open_spool(spool) as opened:
        one_round = partial(push, local_scheduler(), opened, system, send, say)
        if once:
            one_round()
        while not once:
            try:
                one_round()
            except JobcastError as error:
                say(f"{error}; trying again in {format_duration(interval_s)}")
            time.sleep(interval_s)
