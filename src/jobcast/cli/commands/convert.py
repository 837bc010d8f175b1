"""`jobcast convert`: any known format to the plain table."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from jobcast.cli.options import reads_files
from jobcast.cli.outputs import check_outputs, writing
from jobcast.cli.terminal import progress_bars, say
from jobcast.errors import JobcastError, UsageError
from jobcast.records.reading import ReadOptions

if TYPE_CHECKING:
    import polars as pl

    from jobcast.records.tasks import TaskSet

_STANDARD_OUTPUT = "-"


@reads_files
def convert(
    files: Annotated[list[str], typer.Argument(metavar="FILE", help="Files or folders, or - for standard input.")],
    output: Annotated[
        str,
        typer.Argument(
            metavar="OUT", help="A .csv or .parquet file, - for standard output, or FOLDER/ for tasks with samples."
        ),
    ],
    anonymize: Annotated[
        bool, typer.Option("--anonymize", help="Replace all names with numbered stand-ins, for sharing.")
    ] = False,
    tasks: Annotated[bool, typer.Option("--tasks", help="Read Slurm's job arrays as tasks.")] = False,
    *,
    reading: ReadOptions,
) -> None:
    """Write a job log or task trace as a plain table, and say what was understood."""
    from jobcast.api import conversion

    is_folder = output.endswith("/") or (output != _STANDARD_OUTPUT and Path(output).is_dir())
    if is_folder:
        if Path(output).resolve() in (Path(file).resolve() for file in files):
            raise UsageError(f"{output} is already an input of this command; choose another name")
    elif output != _STANDARD_OUTPUT:
        # With `jobcast convert *.log` the last log would be taken for the output.
        if Path(output).is_file() and Path(output).stat().st_size and not _is_plain_table(Path(output)):
            raise UsageError(f"will not overwrite {output}, which is no converted table; name the output last")
        check_outputs(Path(output), inputs=files)
    with progress_bars() as progress:
        result = conversion.convert(files, reading, as_tasks=tasks, anonymize=anonymize, progress=progress)
        if is_folder and result.tasks is None:
            raise UsageError(f"jobs make one table, so name a file such as {Path(output) / 'jobs.csv'}")
        if is_folder and result.tasks:
            _write_task_set(result.tasks, Path(output))
        else:
            _write([result.tasks.tasks] if result.tasks else result.job_batches(), output)
    for line in result.summary():
        say(line)
    if result.tasks and result.tasks.samples.height and not is_folder:
        say("the samples are not in this table; name a folder, such as out/, to write them too")


def _is_plain_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".parquet")


def _write_task_set(tasks: "TaskSet", folder: Path) -> None:
    tables = {"tasks.csv": tasks.tasks, "samples.csv": tasks.samples, "jobs.csv": tasks.expected}
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise JobcastError(f"cannot write {folder}: {error.strerror}") from error
    for name, table in tables.items():
        if table.height or (folder / name).exists():
            _write([table], str(folder / name))


def _write(batches: Iterable["pl.DataFrame"], output: str) -> None:
    if output == _STANDARD_OUTPUT:
        _write_csv(batches, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    with writing(Path(output)) as file:
        if output.lower().endswith(".parquet"):
            import polars as pl

            pl.concat(batches).write_parquet(file)
        else:
            _write_csv(batches, file)


def _write_csv(batches: Iterable["pl.DataFrame"], file: BinaryIO) -> None:
    from jobcast.reports.csv import write_csv

    for number, batch in enumerate(batches):
        write_csv(batch, file, header=number == 0)
