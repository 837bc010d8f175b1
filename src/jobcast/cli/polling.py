"""Options of the commands that poll a source, and may push what they see to a service."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from jobcast.core.durations import DAY_S, parse_duration_s
from jobcast.core.errors import UsageError, file_errors

_MIN_INTERVAL_S = 0.1

TokenFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Holds the token for the service.  [default: from JOBCAST_TOKEN]")
]


def parse_interval_s(text: str) -> float:
    if not _MIN_INTERVAL_S <= (interval_s := parse_duration_s(text)) <= DAY_S:
        raise UsageError(f"--interval must lie between {_MIN_INTERVAL_S:g} s and a day")
    return interval_s


def read_token(file: Path | None) -> str:
    with file_errors(file):
        token = (file.read_text(errors="replace") if file else os.environ.get("JOBCAST_TOKEN", "")).strip()
    if not re.fullmatch("[!-~]+", token):
        raise UsageError("give the token for the service, one word of ASCII, with --token-file or in JOBCAST_TOKEN")
    return token
