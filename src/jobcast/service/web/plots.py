"""The plots of the pages. They are narrow enough to be read on a phone."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from jobcast.core.durations import MINUTE_S, format_duration, round_ticks
from jobcast.core.flags import Cause
from jobcast.core.forecasts import LEVELS, Distributions
from jobcast.core.statuses import HISTOGRAM_EDGES_S
from jobcast.reports.plots import COLOURS, PHONE_SIZE_IN, plot
from jobcast.reports.task_plots import radar
from jobcast.service.watched.playback import PastForecast, Picture
from jobcast.service.watched.standing import Standing


def chance_of_starting(wait: Distributions, confidence: float) -> Markup:
    median_s, (low_s, high_s) = wait.median()[0], (bound[0] for bound in wait.interval(confidence))
    last_s = max(1.12 * high_s, 2 * MINUTE_S)
    curve_s, chances = [0, *wait.quantiles_s[0], max(last_s, wait.quantiles_s.max())], [0, *LEVELS, LEVELS[-1]]

    def draw(axes: Axes) -> None:
        axes.axvspan(low_s, high_s, color=COLOURS[0], alpha=0.14, linewidth=0, label=f"{confidence:.0%} interval")
        axes.plot(curve_s, chances, color=COLOURS[0], linewidth=2.2)
        axes.plot(median_s, 0.5, "o", color=COLOURS[1], label="median", clip_on=False, zorder=3)
        axes.set(xlim=(0, last_s), ylim=(0, 1.02), xlabel="time from now", ylabel="chance of having started")
        ticks = round_ticks(last_s) | {0: "now"}
        axes.set_xticks([*ticks], [*ticks.values()])
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)

    description = f"The chance of having started, over time. It reaches one half in {format_duration(median_s)}."
    return plot(description, draw, size_in=PHONE_SIZE_IN)


@lru_cache(maxsize=256)
def wait_histogram(jobs: tuple[int, ...]) -> Markup:
    edges = [format_duration(edge_s).replace("60 s", "1 min") for edge_s in HISTOGRAM_EDGES_S[1:]]
    labels = [f"under {edges[0]}", *(f"{low} to {high}" for low, high in pairwise(edges)), f"over {edges[-1]}"]
    shares = np.array(jobs) / max(sum(jobs), 1)

    def draw(axes: Axes) -> None:
        bars = axes.barh(labels, shares, color=COLOURS[0])
        axes.bar_label(bars, [f"{share:.0%}" if share >= 0.005 else "<1%" * bool(share) for share in shares], padding=3)
        axes.set(xlim=(0, 1.15 * max(shares.max(), 0.01)), ylim=(len(labels) - 0.4, -0.6), xticks=[])
        axes.spines["bottom"].set_visible(False)
        axes.tick_params(length=0)
        axes.grid(False)

    spoken = ", ".join(f"{share:.0%} {label}" for share, label in zip(shares, labels, strict=True) if share)
    return plot(f"How long jobs waited: {spoken}", draw, size_in=PHONE_SIZE_IN)


def cause_radar(weights: Mapping[Cause, float]) -> Markup | None:
    return radar({"flags": weights}, "this job")


def finish_forecasts(picture: Picture, standing: Standing, began: float) -> Markup | None:
    status, forecasts = picture.status, picture.forecasts
    if status.finish and standing.left_s:
        forecasts = [*forecasts, PastForecast(status.time, status.finish)]
    if len(forecasts) < 2:
        return None
    made_s, low_s, median_s, high_s = np.array([(one.time, *one.finish) for one in forecasts]).T - began

    def draw(axes: Axes) -> None:
        axes.fill_between(made_s, low_s, high_s, color=COLOURS[0], alpha=0.2, linewidth=0, label="90% interval")
        axes.plot(made_s, median_s, marker="o", markersize=3, label="forecast")
        if standing.is_over and status.finish:
            axes.axhline(status.finish.median - began, color=COLOURS[1], linestyle="--", label="actual")
        axes.set(xlabel="when it was forecast", ylabel="finish", xlim=(0, None), ylim=(0, None))
        for axis in (axes.xaxis, axes.yaxis):
            ticks = round_ticks(axis.get_view_interval()[1])
            axis.set_ticks([*ticks], [*ticks.values()])
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1)

    return plot("How the forecast of the finish has changed", draw, size_in=PHONE_SIZE_IN)
