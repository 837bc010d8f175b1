"""Plots of a job's tasks: a timeline with flags, a radar chart of causes, and the finish forecast."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib.axes import Axes

from jobcast.core.durations import HOUR_S, MINUTE_S
from jobcast.core.flags import Cause
from jobcast.reports.plots import COLOURS, GREY, INK, plot

MAX_BARS = 500


def timeline(attempts: pl.DataFrame) -> Markup:
    """One bar per attempt. `attempts` has the columns of `Replay.tasks`."""
    shown = attempts.sort("start", "last_seen").with_row_index("row")
    shown = shown.filter((pl.col("row") % (len(shown) // MAX_BARS + 1) == 0) | _longest(MAX_BARS // 20))
    origin = float(attempts["start"].to_numpy().min())
    unit, unit_s = _unit(float(attempts["last_seen"].to_numpy().max()) - origin)

    def draw(axes: Axes) -> None:
        width = float(np.clip(170 / len(shown), 0.5, 5))
        for straggler, colour, label in ((False, GREY, "task"), (True, COLOURS[3], "straggler")):
            bars = shown.filter(straggler=straggler)
            begins, ends = ((bars[name] - origin) / unit_s for name in ("start", "last_seen"))
            axes.hlines(bars["row"], begins, ends, colour, linewidth=max(width, straggler), label=label)
        flagged = shown.drop_nulls("flag_age_s")
        times = (flagged["start"] + flagged["flag_age_s"] - origin) / unit_s
        axes.scatter(times, flagged["row"], s=9, color=COLOURS[0], zorder=3, linewidths=0, label="flag")
        axes.invert_yaxis()
        axes.set(xlabel=f"{unit} since the first start", ylabel="tasks, in order of start")
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3)

    return plot(f"Timeline of the tasks of {attempts['job'][0]}, with their flags", draw, size_in=(9.6, 3.8))


def cause_weights(flags: pl.DataFrame) -> dict[Cause, float]:
    """The weights of all flags' causes, added up."""
    weights: dict[Cause, float] = {}
    for findings in flags["causes"].to_list():
        for finding in findings:
            cause = Cause(finding["cause"])
            weights[cause] = weights.get(cause, 0.0) + finding["weight"]
    return weights


def radar(series: Mapping[str, Mapping[Cause, float]], job: str) -> Markup | None:
    """Each series is scaled to its own strongest cause. None if there is no cause to draw."""
    if not any(series.values()):
        return None
    causes = list(Cause)

    def draw(axes: Axes) -> None:
        angles = np.linspace(0, 2 * np.pi, len(causes) + 1)
        for (label, weights), colour in zip(series.items(), COLOURS, strict=False):
            radii = np.array([weights.get(cause, 0.0) for cause in (*causes, causes[0])])
            radii = radii / (radii.max() or 1)
            axes.plot(angles, radii, color=colour, label=label, marker="o", markersize=3)
            axes.fill(angles, radii, color=colour, alpha=0.15)
        axes.set_xticks(angles[:-1], [cause.label for cause in causes])
        axes.set(ylim=(-0.15, 1.05), yticks=[0, 0.5, 1], yticklabels=[])
        axes.tick_params(axis="x", pad=14)
        if len(series) > 1:
            axes.figure.legend(loc="outside lower center", ncols=len(series))

    return plot(f"Causes of the flags of {job}", draw, size_in=(4.8, 3.2), polar=True)


def finish(forecasts: pl.DataFrame) -> Markup | None:
    """One job's rows of `Replay.finishes`. None if there are too few to draw."""
    if len(forecasts) < 2:
        return None
    began, actual = forecasts["began"][0], forecasts["actual"][0]
    unit, unit_s = _unit(actual - began)
    time, low, median, high = ((forecasts[name] - began) / unit_s for name in ("time", "low", "finish", "high"))

    def draw(axes: Axes) -> None:
        axes.fill_between(time, low, high, color=COLOURS[0], alpha=0.2, linewidth=0, label="90% interval")
        axes.plot(time, median, marker="o", markersize=3, label="forecast")
        axes.axhline((actual - began) / unit_s, color=INK, linestyle="--", linewidth=1, label="actual")
        axes.set(xlabel=f"when forecast, {unit}", ylabel=f"finish, {unit}", ylim=(0, None))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, columnspacing=1)

    return plot(f"Forecasts of the finish of {forecasts['job'][0]}", draw, size_in=(4.8, 3.2))


def _longest(count: int) -> pl.Expr:
    return (pl.col("last_seen") - pl.col("start")).rank("ordinal", descending=True) <= count


def _unit(span_s: float) -> tuple[str, float]:
    if span_s > 3 * HOUR_S:
        return "hours", HOUR_S
    return ("minutes", MINUTE_S) if span_s > 5 * MINUTE_S else ("seconds", 1)
