"""A backtest as tables, as a file of forecasts, and as a page."""

import polars as pl

from jobcast.core.backtests import Backtest, KarnakExample, Moment, Target
from jobcast.core.durations import MINUTE_S, format_duration
from jobcast.core.text import counted
from jobcast.reports.table import Table
from jobcast.waits.scores import CONFIDENCES, MEANINGS

_TARGETS = {Target.WAIT: "waits", Target.RUN: "run times", Target.FINISH: "finish times"}
_MOMENTS = {
    Moment.SUBMISSION: "at submission",
    Moment.WAITING: "while the job was waiting",
    Moment.HYPOTHETICAL: "at submission without the user's name",
    Moment.RUNNING: "while the job was running",
}
_MIN_TO_JUDGE = 200
_COVERAGE_SLACK = 0.05


def headline(result: Backtest) -> str:
    what = counted(result.scores["jobs"][0], _TARGETS[result.target].removesuffix("s"))
    return f"{what}, forecast {_MOMENTS[result.when]}, with {result.confidence * 100:g}% intervals"


def verdict(result: Backtest) -> str:
    """How far to trust the first model."""
    scores = result.scores.row(0, named=True)
    error_s, actual_s = _errors_s(result).select("mean_error", "mean").row(0)
    least = result.confidence - _COVERAGE_SLACK
    intervals = "Trust the intervals" if scores["coverage"] >= least else "Do not rely on the intervals"
    if scores["coverage"] >= least and scores["coverage_long"] is not None and scores["coverage_long"] < least:
        intervals += f" (but only {scores['coverage_long']:.0%} held around forecasts of over an hour)"
    if error_s > 0.9 * actual_s and error_s > MINUTE_S:
        times = "do not rely on a single forecast time"
    else:
        times = (
            f"take a single forecast time as a {'rough' if error_s > max(0.4 * actual_s, MINUTE_S) else 'good'} guide"
        )
    advice = f"{intervals}; {times}" if scores["jobs"] >= _MIN_TO_JUDGE else "There are too few forecasts to judge"
    return (
        f"{advice}: {scores['coverage']:.0%} of the {_TARGETS[result.target]} fell inside their "
        f"{result.confidence * 100:g}% interval, and the model {scores['model']} was off by "
        f"{format_duration(round(error_s))} on average, where they averaged {format_duration(round(actual_s))}."
    )


def score_table(result: Backtest) -> Table:
    return Table(["model", *MEANINGS], _figures(result, list(MEANINGS)))


def calibration_table(result: Backtest) -> Table:
    percents = [f"{level * 100:g}" for level in CONFIDENCES]
    rows = _figures(result, [f"coverage_{percent}" for percent in percents])
    return Table(["coverage at", *(f"{percent}%" for percent in percents)], rows)


def forecast_file(result: Backtest) -> pl.DataFrame:
    """A job that is forecast more than once also gets the time of each forecast."""
    seconds = pl.col("low", "median", "high").round(3)
    time = ["time"] if result.when in (Moment.WAITING, Moment.RUNNING) else []
    return result.forecasts.select("job", seconds, *time).rename({"median": result.target.value})


def backtest_page(result: Backtest) -> str:
    """A self-contained HTML page."""
    from jobcast.reports import wait_plots
    from jobcast.reports.page import render

    scored = result.forecasts.drop_nulls("actual")
    example = result._karnak
    return render(
        "backtest.html",
        result=result,
        subject=_TARGETS[result.target],
        verdict=verdict(result),
        headline=headline(result),
        period=(scored["time"].min(), scored["time"].max()),
        errors=Table(
            ["model", "median error", "mean error", "median interval"],
            [[model, *(format_duration(round(one)) for one in row)] for model, *row, _ in _errors_s(result).rows()],
        ),
        scores=score_table(result),
        calibration=calibration_table(result),
        meanings=MEANINGS,
        scatters=[wait_plots.against_actual(part) for part in scored.partition_by("model")],
        coverage=wait_plots.coverage_over_time(scored, result.confidence),
        example=example,
        windows=example and _window_table(example),
        tree=example and wait_plots.tree(example.tree),
    )


def _errors_s(result: Backtest) -> pl.DataFrame:
    error_s = (pl.col("median") - pl.col("actual")).abs()
    return (
        result.forecasts.drop_nulls("actual")
        .group_by("model", maintain_order=True)
        .agg(
            median_error=error_s.median(),
            mean_error=error_s.mean(),
            width=(pl.col("high") - pl.col("low")).median(),
            mean=pl.col("actual").mean(),
        )
    )


def _figures(result: Backtest, names: list[str]) -> list[list[str]]:
    rows = result.scores.select("model", *names).rows()
    return [[model, *("-" if figure is None else f"{figure:.3f}" for figure in figures)] for model, *figures in rows]


def _window_table(example: KarnakExample) -> Table:
    rows = [
        [format_duration(window_s), f"{experiences:,}", *map(format_duration, waits_s)]
        for window_s, experiences, *waits_s in example.windows.rows()
    ]
    rows.append(["mean", "", format_duration(example.windows["forecast"].to_numpy().mean()), "", ""])
    return Table(["window", "waits", "forecast", "low", "high"], rows)
