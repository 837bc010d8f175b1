"""`jobcast replay`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jobcast.cli import straggler_options
from jobcast.cli.options import Cores, Json, OptionalSeed, Report, Scheduler, reads_files
from jobcast.cli.outputs import Force, check_outputs, writing
from jobcast.cli.terminal import progress_bars, say, show, show_json, show_prose, show_table
from jobcast.core.errors import UsageError
from jobcast.core.reading import ReadOptions
from jobcast.core.text import counted
from jobcast.stragglers.settings import DEFAULT_CAUTION, DEFAULT_LEARNER

if TYPE_CHECKING:
    import polars as pl

    from jobcast.core.replays import Replay
    from jobcast.reports.table import Table

FLAGS_SHOWN = 8
_MODELS_HELP = (
    "Repeat it to compare models: default, agatha, agatha-no-updates, correlation, logreg, nurd, spark3, spark4, "
    "clock, timeout, and with hindsight wrangler, oversample-1/6, oversample-2/3, correlation-oracle, causal-oracle."
)


@reads_files
def replay(
    trace: Annotated[list[Path], typer.Argument(metavar="TRACE", help="A task set's folder, or an engine's log.")],
    model: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_MODELS_HELP)] = None,
    threshold: straggler_options.Threshold = None,
    min_delay: Annotated[str | None, straggler_options.min_delay_option("  [default: 0]")] = None,
    caution: Annotated[float | None, straggler_options.caution_option(f"  [default: {DEFAULT_CAUTION}]")] = None,
    learner: straggler_options.Learner = DEFAULT_LEARNER,
    causes: straggler_options.Causes = None,
    earlier: straggler_options.Earlier = None,
    flags: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Write job,task,time: the first flag of each task.")
    ] = None,
    report: Report = None,
    force: Force = False,
    as_json: Json = False,
    seed: OptionalSeed = None,
    cores: Cores = None,
    scheduler: Scheduler = None,
    *,
    reading: ReadOptions,
) -> None:
    """Score the flags that a live watch would have raised on a finished run.

    A recording of `jobcast watch` has that watch's options as its defaults.
    """
    if flags and len(set(model or ())) > 1:
        raise UsageError("--flags takes one model only")
    check_outputs(flags, report, inputs=list(map(str, [*trace, *(earlier or ())])), force=force)
    from jobcast.reports.replay import replay_page
    from jobcast.runs.replaying import replay as api

    with progress_bars() as progress, _flag_writer(flags) as write_flags:
        result = api.replay(
            trace,
            model=model or None,
            threshold=threshold,
            min_delay=min_delay,
            caution=caution,
            learner=learner,
            causes=straggler_options.parse_causes(causes) or None,
            earlier=earlier or None,
            seed=seed,
            jobs=cores,
            scheduler=scheduler,
            on_flags=write_flags,
            reading=reading,
            progress=progress,
        )
    if report:
        with writing(report) as file:
            file.write(replay_page(result).encode())
    if as_json:
        for note in result.notes:
            say(note)
        show_json(_as_json(result))
    else:
        show_replay(result)


@contextmanager
def _flag_writer(output: Path | None) -> Iterator[Callable[["pl.DataFrame"], None] | None]:
    from jobcast.reports.csv import write_csv

    if output is None:
        yield None
        return
    with writing(output) as file:
        is_first = True

        def write(flags: "pl.DataFrame") -> None:
            nonlocal is_first
            write_csv(flags.select("job", "task", "time"), file, header=is_first)
            is_first = False

        yield write


def show_replay(result: "Replay") -> None:
    from jobcast.reports import replay as tables

    def show_section(table: "Table", note: str) -> None:
        show()
        show_table(table.headings, table.rows, left=table.left)
        show_prose(note)

    show(f"{result.source}: {tables.headline(result)}")
    for note in result.notes:
        show_prose(f"Note: {note}.")
    show_prose(tables.post_mortem_note(result))
    show()
    show("What a live watch would have flagged, without hindsight:")
    show_section(tables.score_table(result), tables.score_note(result))
    if flagged := result.scores["flags"][0]:
        worst = tables.flag_table(result, FLAGS_SHOWN)
        note = f"{len(worst.rows)} of {counted(flagged, 'flag')} by {result.scores['model'][0]}, the slowest first."
        note += " Each cause rests on what was known at the flag, which may be less than jobcast explain knows."
        show_section(tables.with_advice_below(worst), note)
    if result.scores["flags"].sum():
        show_section(tables.savings_table(result), tables.SAVINGS_NOTE)
    if finish := tables.finish_note(result):
        show()
        show_prose(finish)


def _as_json(result: "Replay") -> dict[str, object]:
    from jobcast.stragglers.evaluation.scores import exact_mean

    models = [
        scores | {"savings": result.savings.filter(model=scores["model"]).drop("model").to_dicts()}
        for scores in result.scores.to_dicts()
    ]
    errors = result.finishes.select("error", "naive_error", coverage="covered")
    finish = {column.name: exact_mean(column) for column in errors}
    return {
        "source": result.source,
        "threshold": result.threshold,
        "post_mortem": {
            "application_s": result.post_mortem.application_s,
            "jobs": result.post_mortem.jobs.to_dicts(),
            "stragglers": result.post_mortem.stragglers.to_dicts(),
            "notes": result.post_mortem.notes,
        },
        "models": models,
        "finish": finish if len(result.finishes) else None,
        "too_small": result.jobs.filter("too_small")["job"].to_list(),
        "notes": result.notes,
    }
