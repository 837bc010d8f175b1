"""`jobcast explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jobcast.cli import straggler_options
from jobcast.cli.options import Json, Report, reads_files
from jobcast.cli.outputs import Force, check_outputs, writing
from jobcast.cli.terminal import progress_bars, say, show, show_json, show_prose, show_table
from jobcast.core.errors import UsageError
from jobcast.core.reading import ReadOptions

if TYPE_CHECKING:
    from jobcast.core.explanations import Explanation

_CHANGES_SHOWN, _ROWS_SHOWN = 3, 5
_RUN_HELP = "An engine's log, a scheduler's accounting, a recording, a table of tasks, slurm:JOBID or pbs:JOBID."


@reads_files
def explain(
    run: Annotated[list[str], typer.Argument(metavar="RUN", help=_RUN_HELP)],
    baseline: Annotated[str | None, typer.Option(metavar="EARLIER", help="An earlier run to compare it with.")] = None,
    config: Annotated[Path | None, typer.Option(metavar="OUT", help="Write the requests or settings to use.")] = None,
    causes: straggler_options.Causes = None,
    report: Report = None,
    force: Force = False,
    as_json: Json = False,
    *,
    reading: ReadOptions,
) -> None:
    """Tell where a finished run's time went, what to change, and what each change would gain."""
    check_outputs(config, report, inputs=[*run, *filter(None, [baseline])], force=force)
    from jobcast.reports import explanation as words
    from jobcast.runs import explain as api

    with progress_bars() as progress:
        own = straggler_options.parse_causes(causes)
        found = api.explain(
            run if run[1:] else run[0], baseline=baseline, causes=own, reading=reading, progress=progress
        )
    if config and found.config is None:
        raise UsageError(f"{found.source} names no engine whose settings --config could write")
    for output, text in ((config, found.config), (report, report and words.explanation_page(found))):
        if output and text:
            with writing(output) as file:
                file.write(text.encode())
    if as_json:
        for note in found.notes:
            say(note)
        show_json(words.as_json(found))
    else:
        show_explanation(found)


def show_explanation(found: "Explanation") -> None:
    from jobcast.reports.explanation import Story

    story = Story(found)
    show_prose(f"{found.source}: {story.headline()}")
    for label, text in story.facts().items():
        show_prose(text, f"  {label:15}")
    show()
    stages = story.stages(_ROWS_SHOWN)
    show_table(stages.headings, stages.rows)
    show_prose(story.legend())
    show()
    show(story.verdict() + ":" * bool(found.findings))
    for number, change in enumerate(story.changes(), 1):
        show_prose(f"{change['title']} {change['gain']}", f"{number}. ")
        for label in ("why", "where", "change") if number <= _CHANGES_SHOWN else ():
            show_prose(change[label], f"   {label:8}")
        for setting in change["settings"].splitlines() if number <= _CHANGES_SHOWN else ():
            show(" " * 11 + setting)
    for title, table, rest in story.details(_ROWS_SHOWN):
        show()
        show(f"{title} ({rest:,} more with --report or --json):" if rest > 0 else f"{title}:")
        show_table(table.headings, table.rows, left=table.left)
    for note in found.notes:
        show()
        show_prose(f"Note: {note}.")
