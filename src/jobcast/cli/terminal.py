"""Writing to the terminal: results on standard output, remarks and progress on standard error."""

import json
import math
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from jobcast.core.progress import Progress, silent
from jobcast.core.text import printable

_PROSE_COLUMNS = 120
_UNBOUNDED_COLUMNS = 10_000


def show(line: str = "") -> None:
    """Print one line of the result."""
    print(printable(line))


def show_prose(text: str, label: str = "") -> None:
    """Print a paragraph of the result, indented after its label."""
    wrap = textwrap.TextWrapper(_PROSE_COLUMNS, label, " " * len(label), break_long_words=False, break_on_hyphens=False)
    for line in wrap.wrap(printable(text)):
        show(line)


def say(line: str) -> None:
    """Print one line that is no part of the result."""
    print(printable(line), file=sys.stderr)


def show_json(result: object) -> None:
    """Print standard JSON on one line, with null for numbers that are not finite."""
    print(json.dumps(_finite(result), allow_nan=False), flush=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, left: Collection[int] = (0,)) -> None:
    """Print a table whose columns are aligned right, except those numbered in `left`."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column, heading in enumerate(headings):
        table.add_column(Text(printable(heading)), justify="left" if column in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNBOUNDED_COLUMNS)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip(" ") for line in captured.get().splitlines()))


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Show a bar for each step while it lasts, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.TextColumn("{task.description}", markup=False), progress.BarColumn())
    steps: dict[str, progress.TaskID] = {}
    with progress.Progress(
        *columns, progress.TimeElapsedColumn(), console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bars:

        def update(step: str, done: int, total: int) -> None:
            if step not in steps:
                steps[step] = bars.add_task(printable(step))
            # A step may come again, and Rich would stop its clock for good once it is complete.
            bars.update(steps[step], completed=min(done, total - 1), total=total, visible=done < total)

        yield update


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
