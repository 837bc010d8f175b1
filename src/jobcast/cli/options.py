"""Options that several commands share, so that they are spelled and explained alike."""

from pathlib import Path
from typing import Annotated

import typer

from jobcast.runtime.threads import limit_threads


def _limit_cores(cores: int | None) -> int | None:
    limit_threads(cores)
    return cores


Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Report = Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write a self-contained report with plots.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The same input and seed give the same output.")]
Cores = Annotated[
    int | None,
    typer.Option("--jobs", min=1, metavar="N", callback=_limit_cores, help="Cores to use.  [default: 2]"),
]
