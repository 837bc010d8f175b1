"""Writing the files that a command was asked for, without harm to any other."""

import errno
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from jobcast.core.errors import JobcastError, UsageError

Force = Annotated[bool, typer.Option("--force", help="Replace an output file even if jobcast did not write it.")]

# How reports, converted job logs forecasts and configs begin.
_OWN_START = r"<!doctype html>(?s:.*) · jobcast</title>|job,submit,eligible,start,end,state,held,|job,low,\w+,high\b"
_OWN_START += r"|(#|//) Written by jobcast explain\."
# Users write tables of tasks with the very same columns, so these also need the mark, where a file can have one.
_PLAIN_START = r"job,task,start,end,duration,state,machine\b|job,task,time\n"
_MARK = "user.jobcast.size"


def check_outputs(*outputs: Path | None, inputs: list[str], force: bool, header: str | None = None) -> None:
    """Refuse a bad output path before the long work, not after it. With `header`, replace only that kind of table."""
    taken = {Path(name).resolve() for name in inputs}
    for output in filter(None, outputs):
        if output.resolve() in taken:
            raise UsageError(f"{output} is already an input or output of this command; choose another name")
        taken.add(output.resolve())
        if output.is_dir():
            raise UsageError(f"cannot write {output}: it is a folder")
        if not output.parent.is_dir():
            raise UsageError(f"cannot write {output}: there is no folder {output.parent}")
        if not os.access(output if output.exists() else output.parent, os.W_OK):
            raise JobcastError(f"cannot write {output}: permission denied")
        if not force and output.is_file() and output.stat().st_size and not _is_own(output, header):
            raise UsageError(
                f"will not overwrite {output}, which is no earlier output of this kind; "
                "choose another name, or give --force"
            )


def make_folder(folder: Path) -> None:
    with _write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)


@contextmanager
def writing(output: Path) -> Iterator[BinaryIO]:
    """Replace a file only once its new content is whole, and keep its mode. Pipes and devices are written in place."""
    with _write_errors(output):
        old = output.stat() if output.exists() else None
        if old and not stat.S_ISREG(old.st_mode):
            with output.open("wb") as file:
                yield file
            return
        target = output.resolve()
        partial = target.with_name(f".{target.name[:50]}.{os.getpid()}.partial")
        try:
            partial.touch(0o600 if old else 0o666)
            with partial.open("wb") as file:
                yield file
            if sys.platform == "linux":
                with suppress(OSError):
                    os.setxattr(partial, _MARK, b"%d" % partial.stat().st_size)
            if old:
                with suppress(PermissionError):
                    os.chown(partial, -1, old.st_gid)
                partial.chmod(stat.S_IMODE(old.st_mode))
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _write_errors(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "; free some space, or write to another disk" if is_full else ""
        raise JobcastError(f"cannot write {output}: {error.strerror or error}{remedy}") from error


def _is_own(output: Path, header: str | None) -> bool:
    import polars as pl

    try:
        with output.open("rb") as file:
            start = file.read(8192).decode(errors="replace")
            if start.startswith("PAR1"):
                file.seek(0)
                start = ",".join(pl.read_parquet_schema(file))
    except (OSError, pl.exceptions.PolarsError):
        return False
    if not header and re.match(_OWN_START, start):
        return True
    return re.match(header or _PLAIN_START, start) is not None and not _lacks_mark(output)


def _lacks_mark(output: Path) -> bool:
    try:
        return sys.platform == "linux" and os.getxattr(output, _MARK) != b"%d" % output.stat().st_size
    except OSError as error:
        return error.errno == errno.ENODATA
