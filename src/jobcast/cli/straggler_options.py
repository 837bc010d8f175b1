"""Options of the commands that flag stragglers."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jobcast.core.errors import UsageError

Learner = Annotated[
    str,
    typer.Option(metavar="NAME", help="The regressor in the paper's methods: boosting, ridge, svr, forest or network."),
]
Threshold = Annotated[
    str | None,
    typer.Option(
        metavar="auto|p90|DURATION",
        help="The run time that makes a straggler. auto is 1.5 times the median, or with no minimum delay the "
        "90th percentile, as estimated while the job runs. "
        "A percentile is taken from the finished job, which is hindsight.  [default: auto]",
    ),
]
Earlier = Annotated[
    list[Path] | None, typer.Option(metavar="TRACE", help="Earlier runs of the same jobs, to learn from.")
]
Causes = Annotated[
    list[str] | None,
    typer.Option("--cause", metavar="METRIC=CAUSE", help="What a metric of yours points to, as in hit_rate=cache:low."),
]


def min_delay_option(default_note: str = "") -> Any:
    means = "How much later than its siblings a task must be expected to end. auto is 30 s, as in a watch."
    return typer.Option(metavar="auto|DURATION", help=means + default_note)


def caution_option(default_note: str = "") -> Any:
    means = "Lower gives earlier flags, and higher gives fewer false ones."
    return typer.Option(metavar="CHANCE", help=means + default_note)


def parse_causes(values: list[str] | None) -> dict[str, str]:
    causes = {}
    for value in values or ():
        metric, _, cause = value.rpartition("=")
        if not (metric and cause):
            raise UsageError(f"--cause takes METRIC=CAUSE, not {value!r}")
        causes[metric] = cause
    return causes
