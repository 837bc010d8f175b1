"""Gathering the rows of each job from a stream of any length: in memory while they are few, and else on disk."""

import io
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from jobcast.core.errors import UnavailableError
from jobcast.core.reading import ReadOptions
from jobcast.runtime.signals import exit_on_signals

_HELD_CELLS_PER_BATCH_ROW = 32
_PARTS_PER_BATCH = 5
_BUCKETS = 1024
_BUCKET = "#bucket"
_SIZE_BYTES = 8


@dataclass(frozen=True)
class BucketRange:
    """All the rows of some jobs. Any process that sees the folder can read them."""

    folder: Path
    buckets: range
    files: tuple[tuple[str, int], ...]  # Each one's table and bucket.
    blanks: Mapping[str, pl.DataFrame]

    def tables(self) -> dict[str, pl.DataFrame]:
        """Every part has the same columns. The rows of a job keep their order."""
        pieces = {table: [blank] for table, blank in self.blanks.items()}
        try:
            for table, bucket in self.files:
                with (self.folder / f"{table}-{bucket}").open("rb") as file:
                    pieces[table] += frames_in(file)
        except OSError as error:
            raise UnavailableError(
                f"cannot read {self.folder} ({error.strerror}); set TMPDIR to a folder that the workers share"
            ) from error
        return {table: pl.concat(frames, how="diagonal").rechunk() for table, frames in pieces.items()}


class Buckets:
    """Named tables with a `job` column. Their files, in the folder that TMPDIR names, last until `close`."""

    def __init__(self, options: ReadOptions, check_folder: Callable[[Path], None] = lambda folder: None) -> None:
        self._batch_rows = options.batch_rows
        self._check_folder = check_folder
        self._held: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._held_cells = 0
        self._blanks: dict[str, pl.DataFrame] = {}
        self._rows: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(_BUCKETS, np.int64))
        self._folder: Path | None = None
        self._cleanup = ExitStack()

    @property
    def on_disk(self) -> bool:
        return self._folder is not None

    def add(self, table: str, rows: pl.DataFrame) -> None:
        self._held[table].append(rows)
        self._held_cells += rows.height * rows.width
        if self._held_cells > _HELD_CELLS_PER_BATCH_ROW * self._batch_rows:
            self.spill()

    def held(self) -> dict[str, pl.DataFrame]:
        return {table: pl.concat(frames, how="diagonal") for table, frames in self._held.items()}

    def groups(self) -> Iterator[dict[str, pl.DataFrame]]:
        """The tables, some whole jobs at a time."""
        if self.on_disk:
            yield from (part.tables() for part in self.parts())
        else:
            yield self.held()

    def parts(self, like: BucketRange | None = None) -> list[BucketRange]:
        """Put everything on disk. With `like`, give the one part that would hold the same jobs."""
        folder = self.spill()
        spans = [like.buckets] if like else self._spans()
        return [
            BucketRange(
                folder,
                span,
                tuple((table, bucket) for table, rows in self._rows.items() for bucket in span if rows[bucket]),
                self._blanks,
            )
            for span in spans
        ]

    def spill(self) -> Path:
        with scratch_errors():
            if self._folder is None:
                self._cleanup.enter_context(exit_on_signals())
                scratch = tempfile.TemporaryDirectory(prefix="jobcast-", ignore_cleanup_errors=True)
                self._folder = Path(self._cleanup.enter_context(scratch)).absolute()
                self._check_folder(self._folder)
            folder, held = self._folder, self.held()
            self._held.clear()
            self._held_cells = 0
            for table, rows in held.items():
                self._blanks[table] = pl.concat([self._blanks.get(table, rows.clear()), rows.clear()], how="diagonal")
                keyed = rows.with_columns((pl.col("job").hash() % _BUCKETS).alias(_BUCKET))
                for (bucket,), piece in keyed.partition_by(_BUCKET, as_dict=True, include_key=False).items():
                    with (folder / f"{table}-{bucket}").open("ab") as file:
                        append_frame(file, piece)
                    self._rows[table][bucket] += piece.height
        return folder

    def close(self) -> None:
        self._cleanup.close()

    def _spans(self) -> list[range]:
        firsts, rows = [0], 0
        for bucket, more in enumerate(sum(self._rows.values(), np.zeros(_BUCKETS, np.int64)).tolist()):
            if rows and more and rows + more > self._batch_rows / _PARTS_PER_BATCH:
                firsts.append(bucket)
                rows = 0
            rows += more
        return list(map(range, firsts, [*firsts[1:], _BUCKETS]))


def append_frame(file: IO[bytes], rows: pl.DataFrame) -> None:
    data = rows.write_ipc_stream(None, compression="lz4").getvalue()
    file.write(len(data).to_bytes(_SIZE_BYTES) + data)
    file.flush()


def frames_in(file: IO[bytes]) -> Iterator[pl.DataFrame]:
    file.seek(0)
    while size := int.from_bytes(file.read(_SIZE_BYTES)):
        yield pl.read_ipc_stream(io.BytesIO(file.read(size)))


@contextmanager
def scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            f"cannot keep the input's parts in {tempfile.gettempdir()} ({error.strerror}); set TMPDIR to another folder"
        ) from error
