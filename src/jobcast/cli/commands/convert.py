"""`jobcast convert`: any known format to the plain table."""

import io
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from jobcast.cli.options import reads_files
from jobcast.cli.outputs import Force, check_outputs, make_folder, writing
from jobcast.cli.terminal import progress_bars, say
from jobcast.core.errors import UsageError
from jobcast.core.reading import ReadOptions

if TYPE_CHECKING:
    import polars as pl

_STANDARD_OUTPUT = "-"
_TASK_FILES = {  # With the pattern of each one's header.
    "tasks": ("tasks.csv", r"job,task,start,end,duration,state,machine\b"),
    "samples": ("samples.csv", r"job,task,time\b"),
    "expected": ("jobs.csv", r"job,tasks\n"),
}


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
        bool, typer.Option("--anonymize", help="Keep only times and metrics, and number all names, for sharing.")
    ] = False,
    tasks: Annotated[bool, typer.Option("--tasks", help="Read Slurm's job arrays as tasks.")] = False,
    force: Force = False,
    *,
    reading: ReadOptions,
) -> None:
    """Write a job log or task trace as a plain table, and say what was understood."""
    from jobcast.io.conversion import Conversion
    from jobcast.io.read import Reading

    path = Path(output)
    is_folder = output.endswith("/") or (output != _STANDARD_OUTPUT and path.is_dir())
    if is_folder and path.resolve() in (Path(file).resolve() for file in files):
        raise UsageError(f"{output} is already an input of this command; choose another name")
    if is_folder and path.is_dir():
        # Even a table without rows is replaced, or an older one would be read as part of this trace.
        for name, header in _TASK_FILES.values():
            check_outputs(path / name, inputs=files, force=force, header=header)
    elif not is_folder and output != _STANDARD_OUTPUT:
        check_outputs(path, inputs=files, force=force)
    with ExitStack() as stack:  # No file is replaced until all are written.
        source = Reading(files, reading, stack.enter_context(progress_bars()))
        conversion = stack.enter_context(closing(Conversion(source, as_tasks=tasks, anonymize=anonymize)))
        if not is_folder:
            file = sys.stdout.buffer if output == _STANDARD_OUTPUT else stack.enter_context(writing(path))
            _write(conversion.one_table(), file, as_parquet=path.suffix.lower() == ".parquet")
        elif not conversion.holds_tasks:
            raise UsageError(f"jobs make one table, so name a file such as {path / 'jobs.csv'}")
        else:
            filled = conversion.gather_tasks()
            make_folder(path)
            for table, (name, _) in _TASK_FILES.items():
                if table in filled or (path / name).exists():
                    _write(conversion.task_batches(table), stack.enter_context(writing(path / name)))
    for line in conversion.summary():
        say(line)


def _write(batches: Iterable["pl.DataFrame"], file: BinaryIO, *, as_parquet: bool = False) -> None:
    import polars as pl

    from jobcast.reports.csv import write_csv

    if as_parquet:
        pl.concat(batches).write_parquet(packed := io.BytesIO())  # Polars would hide the cause of a failed write.
        file.write(packed.getbuffer())
    else:
        for number, batch in enumerate(batches):
            write_csv(batch, file, header=number == 0)
    file.flush()
