"""What a terminal leaves around output that is copied from it: prompts, the command, and Slurm's warnings."""

import re
from collections.abc import Iterator

from jobcast.io.parsing.read_report import ReadReport, quoted

_PROMPT = rb"(?:\([\w.-]+\) )?(?:(?:\[[\w.-]+@[^\]\n|;,\t]*\]|[\w.-]+@[\w.:~/ -]+|bash-[\d.]+)[$#%>]|[$>])"
_LINE = rb"(?:%b(?: [^\n]*)?|(?:sacct|squeue)(?: -|: )[^\n]*)(?=\n|\Z)" % _PROMPT
_ABOVE = re.compile(rb"(?:\s*+%b)++" % _LINE)
_BELOW = re.compile(rb"\n%b\s*\Z" % _PROMPT)
_LONGEST_PROMPT_BYTES = 300


def without_shell_lines(chunks: Iterator[bytes], report: ReadReport) -> Iterator[bytes]:
    """Those at the top become blank lines, so that the others keep their numbers."""
    chunk = next(chunks, b"")
    if above := _ABOVE.match(chunk):
        last = above[0].splitlines()[-1].decode(errors="replace")
        report.remark(f"passed over what a terminal showed above the data, such as {quoted(last)}")
        chunk = re.sub(rb"[^\n]+", b"", above[0]) + chunk[above.end() :]
    for following in filter(None, chunks):
        yield chunk
        chunk = following
    below = _BELOW.search(chunk, max(0, len(chunk) - _LONGEST_PROMPT_BYTES))
    yield chunk[: below.start() + 1] if below else chunk
