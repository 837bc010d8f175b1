"""What the batch scripts of all schedulers share: directives in comments, before the first command."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path

from jobcast.core.errors import InputError

MAX_SCRIPT_BYTES = 4 * 2**20  # Slurm's own default limit.
MAX_DIRECTIVE_CHARACTERS = 10_000


def script_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise InputError(str(path), error.strerror or "cannot be read") from error
    if len(data) > MAX_SCRIPT_BYTES:
        raise InputError(str(path), f"it is too large for a batch script, at over {MAX_SCRIPT_BYTES // 2**20} MiB")
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    return re.sub(r"\r\n?", "\n", text)


def read_directives(text: str, source: str, prefix: str, command: str, take: Callable[[list[str]], None]) -> list[str]:
    """Give the words of each directive to `take`, which may raise `ValueError`. Returns remarks on what is ignored."""
    if "\0" in text[:4096] or not (text.lstrip().startswith("#!") or prefix in text):
        raise InputError(source, f"it is not a batch script: it has neither a #! line nor {prefix} lines")
    commands_began = False
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.startswith(prefix):
            commands_began |= bool(line.strip()) and not line.lstrip().startswith("#")
        elif commands_began:
            return [f"Like {command}, jobcast ignores {prefix} lines after the first command (line {number})."]
        else:
            try:
                take(_words(line.removeprefix(prefix)))
            except ValueError as error:
                raise InputError(source, str(error), number) from error
    return []


def _words(text: str) -> list[str]:
    if len(text) > MAX_DIRECTIVE_CHARACTERS:
        raise ValueError(f"the line is longer than {MAX_DIRECTIVE_CHARACTERS:,} characters")
    try:
        return shlex.split(text, comments=True)
    except ValueError:
        raise ValueError("a quotation is not closed") from None
