"""`jobcast backtest`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jobcast.cli.forecast_options import Confidence
from jobcast.cli.options import Cores, Json, Report, Scheduler, Seed, reads_job_logs
from jobcast.cli.outputs import Force, check_outputs, writing
from jobcast.cli.terminal import progress_bars, say, show, show_json, show_table
from jobcast.core.backtests import Backtest, Moment, Target
from jobcast.core.errors import UsageError
from jobcast.core.progress import Progress
from jobcast.core.reading import ReadOptions

if TYPE_CHECKING:
    from jobcast.core.jobs import JobLog

_MODELS_HELP = "Such as default, karnak, plan or recent; any other name lists them all. Repeat it to compare models."


@reads_job_logs
def backtest(
    log: Annotated[
        list[Path] | None,
        typer.Argument(metavar="LOG", help="A job log, in any known format.  [default: this cluster's history]"),
    ] = None,
    model: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_MODELS_HELP)] = None,
    warmup: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Learn for this long before forecasting.  [default: 8w]")
    ] = None,
    target: Annotated[Target, typer.Option(help="What to forecast.")] = Target.WAIT,
    when: Annotated[
        Moment, typer.Option(help="When to forecast. A hypothetical job is one at submission, without its user.")
    ] = Moment.SUBMISSION,
    confidence: Confidence = 90,
    forecasts: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", help="Write job,low,wait,high, in seconds.")
    ] = None,
    report: Report = None,
    force: Force = False,
    as_json: Json = False,
    seed: Seed = 0,
    cores: Cores = None,
    scheduler: Scheduler = None,
    *,
    reading: ReadOptions,
) -> None:
    """Replay a job log, forecast each job from what was known at the time, and score the forecasts."""
    models = model or ["default"]
    if forecasts and len(set(models)) > 1:
        raise UsageError("--forecasts takes one model only")
    check_outputs(forecasts, report, inputs=list(map(str, log or ())), force=force)
    from jobcast.reports.backtest import backtest_page, forecast_file
    from jobcast.reports.csv import write_csv
    from jobcast.waits import backtest as api

    with progress_bars() as progress:
        source, usual_warmup = (log, "8w") if log else _own_history(progress)
        result = api.backtest(
            source,
            model=models,
            warmup=usual_warmup if warmup is None else warmup,
            target=target,
            when=when,
            confidence=confidence / 100,
            seed=seed,
            jobs=cores,
            scheduler=scheduler,
            reading=reading,
            progress=progress,
        )
    if forecasts:
        with writing(forecasts) as file:
            write_csv(forecast_file(result), file)
    if report:
        with writing(report) as file:
            file.write(backtest_page(result).encode())
    if as_json:
        for note in result.notes:
            say(note)
        asked = {"target": result.target, "when": result.when, "confidence": result.confidence}
        show_json({"source": result.source, **asked, "models": result.scores.to_dicts(), "notes": result.notes})
    else:
        show_backtest(result)


def _own_history(progress: Progress) -> tuple["JobLog", float]:
    from jobcast.login_node.session import LoginNode, warmup_for

    history = LoginNode(progress).history()
    return history, warmup_for(history)


def show_backtest(result: Backtest) -> None:
    from jobcast.reports import backtest as tables

    show(f"{result.source}: {tables.headline(result)}")
    for note in result.notes:
        show(f"Note: {note}.")
    for table in (tables.score_table(result), tables.calibration_table(result)):
        show()
        show_table(table.headings, table.rows)
