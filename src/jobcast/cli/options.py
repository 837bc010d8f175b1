"""Options that several commands share, so that they are spelled and explained alike."""

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from jobcast.core.errors import UsageError
from jobcast.core.reading import ReadOptions
from jobcast.runtime.threads import limit_threads


def _limit_cores(cores: int | None) -> int | None:
    limit_threads(cores)
    return cores


Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Report = Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write a self-contained report with plots.")]
_SEED = typer.Option(min=0, max=2**31 - 1, metavar="N", help="The same input and seed give the same output.")
Seed = Annotated[int, _SEED]
OptionalSeed = Annotated[int | None, _SEED]
Cores = Annotated[
    int | None,
    typer.Option("--jobs", min=1, metavar="N", callback=_limit_cores, help="Cores to use.  [default: 2]"),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask cluster, such as tcp://head:8786.")
]


def reads_job_logs(command: Callable[..., None]) -> Callable[..., None]:
    return reads_files(command, without={"paper_subset"})


def reads_files(command: Callable[..., None], without: Collection[str] = ()) -> Callable[..., None]:
    """Give a command the flags for reading files. It gets them as one argument, `*, reading: ReadOptions`."""
    flags = {name: flag for name, flag in inspect.signature(_read_options).parameters.items() if name not in without}
    own = inspect.signature(command, eval_str=True).parameters

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        reading = _read_options(**{name: arguments.pop(name) for name in flags})
        command(**arguments, reading=reading)

    # Typer finds a command's flags in its signature and annotations.
    parameters = [*(parameter for name, parameter in own.items() if name != "reading"), *flags.values()]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def _read_options(
    *,
    timezone: Annotated[
        str | None, typer.Option(metavar="NAME", help="The zone of times that have none.  [default: UTC for files]")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Stop at the first bad row.")] = False,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="The column names of a file without a header.")
    ] = None,
    column_map: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="FIELD=COLUMN", help="Where a table keeps a field, as in submit=created_at."),
    ] = None,
    units: Annotated[
        list[str] | None,
        typer.Option("--unit", metavar="FIELD=UNIT", help="The unit of plain numbers, as in limit=min or memory=gb."),
    ] = None,
    date_order: Annotated[str | None, typer.Option(metavar="dmy|mdy", help="How to read 01/02/2024.")] = None,
    decimal_mark: Annotated[str | None, typer.Option(metavar=".|,", help="How to read 1,234.")] = None,
    delimiter: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The text between columns.  [default: found from the file]")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of a log that holds several clusters, read only this one.")
    ] = None,
    paper_subset: Annotated[
        bool, typer.Option("--paper-subset", help="Of Google's and Alibaba's traces, keep the jobs that Agatha uses.")
    ] = False,
) -> ReadOptions:
    return ReadOptions(
        timezone=timezone,
        strict=strict,
        columns=tuple(name.strip() for name in columns.split(",")) if columns else (),
        map=_pairs("--map", column_map),
        units=_pairs("--unit", units),
        date_order=date_order,
        decimal_mark=decimal_mark,
        delimiter="\t" if delimiter == r"\t" else delimiter,
        cluster=cluster,
        paper_subset=paper_subset,
    )


def _pairs(flag: str, values: list[str] | None) -> dict[str, str]:
    pairs = {}
    for pair in (pair for value in values or () for pair in value.split(",")):
        name, _, value = map(str.strip, pair.partition("="))
        if not (name and value):
            raise UsageError(f"{flag} takes NAME=VALUE, not {pair!r}")
        pairs[name] = value
    return pairs
