"""`jobcast convert`: any known format to the plain table."""

import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from jobcast.cli.options import reads_files
from jobcast.cli.outputs import check_outputs, writing
from jobcast.cli.terminal import progress_bars, say
from jobcast.core.errors import JobcastError, UsageError
from jobcast.core.reading import ReadOptions

if TYPE_CHECKING:
    import polars as pl

_STANDARD_OUTPUT = "-"
_TASK_FILES = {"tasks": "tasks.csv", "samples": "samples.csv", "expected": "jobs.csv"}
_CONVERTED_HEADERS = (b"job,submit,eligible,start,end,state,held,", b"job,task,start,end,duration,state,machine")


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
    from jobcast.io.conversion import Conversion
    from jobcast.io.read import Reading

    is_folder = output.endswith("/") or (output != _STANDARD_OUTPUT and Path(output).is_dir())
    if is_folder:
        if Path(output).resolve() in (Path(file).resolve() for file in files):
            raise UsageError(f"{output} is already an input of this command; choose another name")
    elif output != _STANDARD_OUTPUT:
        check_outputs(Path(output), inputs=files)
        if _may_be_a_log(Path(output), files):
            raise UsageError(f"will not overwrite {output}, which is no converted table; name the output last")
    tables = set[str]()
    with (
        progress_bars() as progress,
        closing(Conversion(Reading(files, reading, progress), as_tasks=tasks, anonymize=anonymize)) as conversion,
    ):
        if conversion.holds_tasks:
            tables = conversion.gather_tasks()
            outputs = _files_in(Path(output), tables) if is_folder else {"tasks": output}
            for table, file in outputs.items():
                _write(conversion.task_batches(table), file)
        elif is_folder:
            raise UsageError(f"jobs make one table, so name a file such as {Path(output) / 'jobs.csv'}")
        else:
            _write(conversion.job_batches(), output)
    for line in conversion.summary():
        say(line)
    if "samples" in tables and not is_folder:
        say("the samples are not in this table; name a folder, such as out/, to write them too")


def _may_be_a_log(output: Path, inputs: list[str]) -> bool:
    """With `jobcast convert *.csv`, the last log is taken for the output."""
    import polars as pl

    if not (output.is_file() and output.stat().st_size):
        return False
    suffix = output.suffix.lower()
    if suffix in {".csv", ".parquet"} - {Path(file).suffix.lower() for file in inputs}:
        return False
    try:
        with output.open("rb") as file:
            header = ",".join(pl.read_parquet_schema(file)).encode() if suffix == ".parquet" else file.readline(100)
    except (OSError, pl.exceptions.PolarsError):
        return True
    return not header.startswith(_CONVERTED_HEADERS)


def _files_in(folder: Path, tables: set[str]) -> dict[str, str]:
    """A table without rows is written only to replace an older one."""
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise JobcastError(f"cannot write {folder}: {error.strerror}") from error
    files = {table: folder / name for table, name in _TASK_FILES.items()}
    return {table: str(file) for table, file in files.items() if table in tables or file.exists()}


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
