"""From the paths that a user names to unpacked sources: files, folders, archives and standard input."""

import os
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from io import BufferedReader
from pathlib import Path, PurePath
from typing import cast

from jobcast.core.errors import InputError, UsageError
from jobcast.core.progress import Progress, silent
from jobcast.core.reading import ReadOptions
from jobcast.io.parsing import limits
from jobcast.io.parsing.read_report import ReadReport
from jobcast.io.parsing.source import Source
from jobcast.io.parsing.streams import Expansion, Stream, chunks_of, decompressed, input_errors
from jobcast.runtime.signals import exit_on_signals

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

STANDARD_INPUT = "-"
_TASK_SET_TABLES = ("tasks", "samples", "jobs")
_TAR_MAGIC_AT = 257
_OFFICE_MAGIC = b"\xd0\xcf\x11\xe0"
_WORKBOOK = "this is an Excel workbook; save the sheet as CSV"


def path_names(paths: Paths) -> list[str]:
    names = [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(path) for path in paths]
    if not names or "" in names:
        raise UsageError("name a file or folder to read, or - for standard input")
    return list(dict.fromkeys(names))


def describe(paths: Paths) -> str:
    names = ["standard input" if name == STANDARD_INPUT else name for name in path_names(paths)]
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"


def open_sources(
    paths: Paths, options: ReadOptions, report: ReadReport, progress: Progress = silent
) -> Generator[Source, None, None]:
    """Each source is open only until the next is asked for."""
    files = [(file, file == name) for name in path_names(paths) for file in _files_at(name, report)]
    sizes = [Path(file).stat().st_size if Path(file).is_file() else 0 for file, _ in files]
    done, total = 0, sum(sizes)

    def reported(chunks: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal done
        for chunk in chunks:
            done += len(chunk)
            progress("Reading", min(done, total), total)
            yield chunk

    for (file, was_named), size in zip(files, sizes, strict=True):
        name = describe(file)
        with _opened(file) as chunks:
            stream = Stream(name, reported(chunks))
            expansion = Expansion(name, size, stream)
            unpacking = _Unpacking(options, report, expansion, alone=len(files) == 1, was_named=was_named)
            yield from unpacking.sources(stream, Path(file) if size and file != STANDARD_INPUT else None)
    progress("Reading", total, total)


def _files_at(name: str, report: ReadReport) -> list[str]:
    if name == STANDARD_INPUT:
        return [name]
    with input_errors(name):
        Path(name).stat()
        if not Path(name).is_dir():
            return [name]
        files = [str(file) for file in _files_in(Path(name), report)]
    if not files:
        raise InputError(name, "the folder holds no files")
    return files


def _files_in(folder: Path, report: ReadReport) -> Iterator[Path]:
    entries = sorted((entry for entry in folder.iterdir() if not _is_hidden(entry.name)), key=_in_number_order)
    # A task set often has results lying beside it, or its tables in two formats.
    tables = {entry: entry.name.partition(".")[0].lower() for entry in entries if entry.is_file()}
    if "tasks" in tables.values():
        for name in _TASK_SET_TABLES:
            files = [file for file, table in tables.items() if table == name]
            for other in files[:-1]:
                report.remark(f"passed over {other}, and read {files[-1].name} as that table")
            yield from files[-1:]
        return
    for entry in entries:
        if entry.is_file():
            yield entry
        elif entry.is_dir() and not entry.is_symlink():
            yield from _files_in(entry, report)


def _is_hidden(path: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in PurePath(path).parts)


def _in_number_order(path: PurePath) -> list[str]:
    """Put `events_2` before `events_10`."""
    return [part.rjust(20, "0") if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


@contextmanager
def _opened(file: str) -> Iterator[Iterator[bytes]]:
    if file == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("- stands for standard input, but nothing is piped in")
        # Python acts on a signal only between calls, so none may go on waiting for a pipe that has stalled.
        yield chunks_of(cast(BufferedReader, sys.stdin.buffer).read1)
        return
    with input_errors(file):
        opened = Path(file).open("rb")  # noqa: SIM115
    with opened:
        yield chunks_of(opened.read1)


@dataclass(frozen=True)
class _Unpacking:
    options: ReadOptions
    report: ReadReport
    expansion: Expansion
    alone: bool
    was_named: bool
    layers: int = 0

    def sources(self, stream: Stream, path: Path | None = None) -> Iterator[Source]:
        """`path` is a regular file with just this content, if there is one."""
        if self.layers > limits.PACKING_LAYERS:
            raise InputError(stream.label, f"it is packed more than {limits.PACKING_LAYERS} times over")
        inner = replace(self, layers=self.layers + 1)
        members = replace(inner, alone=False, was_named=False)
        source = partial(Source, stream, self.options, self.report, alone=self.alone, was_named=self.was_named)
        start = stream.peek(_TAR_MAGIC_AT + 6)
        if (content := decompressed(stream)) is not None:
            if stream.label.endswith(".inprogress"):
                content = self._so_far(content)
            yield from inner.sources(Stream(stream.label, self.expansion.unpacked(content)))
        elif start.startswith(b"PK\x03\x04"):
            with _on_disk(stream, path) as archive:
                yield from members._zipped(stream.label, archive)
        elif start[_TAR_MAGIC_AT:] in (b"ustar\0", b"ustar "):
            yield from members._tarred(stream)
        elif start.startswith(b"PAR1"):
            with _on_disk(stream, path) as parquet:
                yield source(parquet=parquet)
        elif start.startswith(_OFFICE_MAGIC) and self.was_named:
            raise InputError(stream.label, _WORKBOOK)
        else:
            yield source()

    def _so_far(self, content: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from content
        except EOFError:
            self.report.remark("a file that is still being written was read as far as it goes")

    def _zipped(self, name: str, path: Path) -> Iterator[Source]:
        with _archive_errors(name), zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" in archive.namelist():
                raise InputError(name, _WORKBOOK)
            for member in sorted(archive.infolist(), key=lambda member: _in_number_order(PurePath(member.filename))):
                if member.file_size and not _is_hidden(member.filename):
                    # The library caps its output only for the usual method.
                    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                        raise NotImplementedError
                    self.expansion.grow(member.file_size)
                    with archive.open(member) as file:
                        yield from self.sources(Stream(f"{name}/{member.filename}", chunks_of(file.read)))

    def _tarred(self, stream: Stream) -> Iterator[Source]:
        with _archive_errors(stream.label), tarfile.open(fileobj=stream, mode="r|", bufsize=64 * 1024) as archive:
            for member in archive:
                if member.isfile() and not _is_hidden(member.name) and (file := archive.extractfile(member)):
                    if member.issparse():
                        self.expansion.grow(member.size)
                    yield from self.sources(Stream(f"{stream.label}/{member.name}", chunks_of(file.read)))


@contextmanager
def _archive_errors(name: str) -> Iterator[None]:
    try:
        with input_errors(name):
            yield
    except (RuntimeError, ValueError) as error:
        raise InputError(name, "the archive is encrypted, damaged or of an unusual kind; unpack it first") from error


@contextmanager
def _on_disk(stream: Stream, path: Path | None) -> Iterator[Path]:
    """Zip archives and Parquet are read from their ends, which a pipe does not allow."""
    if path:
        yield path
        return
    with exit_on_signals(), tempfile.NamedTemporaryFile(prefix="jobcast-") as copy:
        with input_errors(stream.label):
            shutil.copyfileobj(stream, copy)
            copy.flush()
        yield Path(copy.name)
