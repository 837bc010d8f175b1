"""GLUE2 from files: snapshots and descriptions that are written over, and a log of events that grows."""

import json
import logging
import re
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from jobcast.core.errors import InputError
from jobcast.karnak.glue2.archive import Message, archive_messages, read_message
from jobcast.service.background.feeds import Feed

MAX_FILE_BYTES = 256 * 1024**2
_MESSAGES_PER_TRANSACTION = 200
_NEXT_DOCUMENT = re.compile(r"(?:\n|(?<=\n\}))\{")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Mark:
    """How far a file has been read."""

    version: tuple[int, int] = (0, 0)
    length: int = 0
    checksum: int = 0


@dataclass
class FileFeed(Feed):
    _marks: dict[Path, _Mark] = field(default_factory=dict)

    def collect(self) -> None:
        place = self.settings.systems[self.system].path or Path()
        if not place.exists():
            raise InputError(str(place), "there is no such file or folder")
        paths = sorted(place.glob("*.json")) if place.is_dir() else [place]
        self._marks = {path: self._marks.get(path, _Mark()) for path in paths}
        for path in paths:
            try:
                self._marks[path] = self._read(path, self._marks[path])
            except OSError as error:
                self._complain(path, error.strerror or "cannot be read")

    def _read(self, path: Path, mark: _Mark) -> _Mark:
        status = path.stat()
        if (version := (status.st_mtime_ns, status.st_size)) == mark.version:
            return mark
        if status.st_size > MAX_FILE_BYTES:
            self._complain(path, f"it is larger than {MAX_FILE_BYTES >> 20} MiB; rotate it, and import what it holds")
            return _Mark(version)
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        done = mark.length if zlib.crc32(text[: mark.length].encode()) == mark.checksum else 0
        batch: list[Message] = []
        for first, done in _documents(text, done):  # noqa: B020
            try:
                batch.append(read_message(self.system, text[first:done].encode(), min(status.st_mtime, time.time())))
            except InputError as error:
                self._complain(path, f"line {text.count(chr(10), 0, first) + 1}: {error.cause}")
            if len(batch) == _MESSAGES_PER_TRANSACTION or done - first > 2**20:
                archive_messages(self.store, self.system, batch)
                batch.clear()
        if batch:
            archive_messages(self.store, self.system, batch)
        if text[done:].strip():
            self._complain(path, "it ends in something that is not JSON, or not whole yet")
        return _Mark(version, done, zlib.crc32(text[:done].encode()))

    def _complain(self, path: Path, cause: str) -> None:
        log.warning("a file cannot be used in full", extra={"system": self.system, "file": path, "cause": cause})


def _documents(text: str, at: int) -> Iterator[tuple[int, int]]:
    """Where each begins and ends. A broken one runs to the next, and at the end of the file it is left for later."""
    decoder, blanks = json.JSONDecoder(), re.compile(r"\s*")
    while (at := blanks.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            end = decoder.raw_decode(text, at)[1]
        except (ValueError, RecursionError):
            if (following := _NEXT_DOCUMENT.search(text, at + 1)) is None:
                return
            end = following.end() - 1
        yield at, end
        at = end
