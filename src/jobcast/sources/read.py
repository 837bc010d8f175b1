"""Reading job logs and task traces from files."""

import gzip
import zlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import polars as pl

from jobcast.errors import InputError
from jobcast.records.columns import conform
from jobcast.records.jobs import JobLog
from jobcast.records.reading import ReadingNotes, ReadOptions
from jobcast.records.tasks import EXPECTED_SCHEMA, SAMPLE_SCHEMA, TaskSet, sample_table, task_table
from jobcast.sources.swf import parse_swf

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]
_DEFAULTS = ReadOptions()


def read_jobs(paths: Paths, options: ReadOptions = _DEFAULTS) -> JobLog:
    """Read one or more job logs into one table, in the order of the files."""
    notes, files = ReadingNotes(), _as_list(paths)
    jobs = pl.concat(parse_swf(_text(path), str(path), options, notes) for path in files)
    return JobLog(", ".join(map(str, files)), jobs, notes)


def read_tasks(paths: Paths, options: ReadOptions = _DEFAULTS) -> TaskSet:
    """Read one or more folders that hold a `tasks` table, and perhaps `samples` and `jobs` tables."""
    folders = _as_list(paths)
    tasks, samples, expected = [], [pl.DataFrame(schema=SAMPLE_SCHEMA)], [pl.DataFrame(schema=EXPECTED_SCHEMA)]
    for folder in folders:
        if (table := _table(folder, "tasks")) is None:
            raise InputError(str(folder), "not a folder with a tasks table")
        tasks.append(task_table(table))
        if (table := _table(folder, "samples")) is not None:
            samples.append(sample_table(table))
        if (table := _table(folder, "jobs")) is not None:
            expected.append(conform(table, EXPECTED_SCHEMA))
    tables = (pl.concat(parts, how="diagonal") for parts in (tasks, samples, expected))
    return TaskSet(", ".join(map(str, folders)), next(tables), next(tables), next(tables))


def _as_list(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
        return (gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content).decode(errors="replace")
    except (EOFError, zlib.error) as error:
        raise InputError(str(path), "the compressed data is cut short or damaged") from error
    except OSError as error:
        raise InputError(str(path), error.strerror or str(error)) from error


def _table(folder: Path, name: str) -> pl.DataFrame | None:
    parquet, csv = folder / f"{name}.parquet", folder / f"{name}.csv"
    try:
        if parquet.exists():
            return pl.read_parquet(parquet)
        return pl.read_csv(csv, infer_schema_length=None) if csv.exists() else None
    except pl.exceptions.PolarsError as error:
        raise InputError(str(folder / name), str(error).splitlines()[0]) from error
