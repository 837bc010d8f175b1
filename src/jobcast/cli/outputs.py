"""Writing the files that a command was asked for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from jobcast.core.errors import JobcastError, UsageError


def check_outputs(*outputs: Path | None, inputs: list[str]) -> None:
    """Refuse a bad output path before the long work, not after it."""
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


@contextmanager
def writing(output: Path) -> Iterator[BinaryIO]:
    """Replace a file only once its new content is whole. Pipes and devices are written in place."""
    in_place = output.exists() and not output.is_file()
    target = output if in_place else output.resolve()
    partial = target if in_place else target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        if not in_place:
            partial.replace(target)
    except OSError as error:
        raise JobcastError(f"cannot write {output}: {error.strerror or error}") from error
    finally:
        if not in_place:
            partial.unlink(missing_ok=True)
