"""Plots of waits and their forecasts."""

import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import PercentFormatter

from jobcast.core.backtests import TreeNode
from jobcast.core.durations import HOUR_S, format_duration
from jobcast.core.forecasts import Floats
from jobcast.core.text import counted
from jobcast.reports.plots import COLOURS, GREY, INK, PHONE_SIZE_IN, label_durations, plot
from jobcast.waits.scores import covered
from jobcast.waits.statistics import WINDOWS_S, Exponentials

_MIN_DRAWN_S = 5.0
_CELLS = 45
_PERIODS = 24
_MIN_PER_PERIOD = 50


def against_actual(forecasts: pl.DataFrame) -> Markup:
    model = forecasts["model"][0]
    actual_s, median_s = (np.maximum(forecasts[name].to_numpy(), _MIN_DRAWN_S) for name in ("actual", "median"))
    edges_s = np.geomspace(0.99 * _MIN_DRAWN_S, max(1.5 * actual_s.max(), 600), _CELLS)

    def draw(axes: Axes) -> None:
        counts = np.histogram2d(np.minimum(median_s, edges_s[-1]), actual_s, bins=[edges_s, edges_s])[0]
        shades = LinearSegmentedColormap.from_list("jobs", [(COLOURS[0], 0.12), (COLOURS[0], 1.0)])
        scale = LogNorm(1, max(np.quantile(counts[counts > 0], 0.99), 10))
        cells = axes.pcolormesh(edges_s, edges_s, counts, norm=scale, cmap=shades, rasterized=True)
        axes.figure.colorbar(cells, ax=axes, label="forecasts", format="%g", location="bottom", aspect=40)
        axes.plot(edges_s, edges_s, color=COLOURS[1], linewidth=1)
        axes.set(xscale="log", yscale="log", xlabel="actual", ylabel="forecast (median)", title=model)
        label_durations(axes.xaxis)
        label_durations(axes.yaxis)

    return plot(f"The forecasts of {model} against what happened", draw, size_in=(4.3, 4.4))


def coverage_over_time(forecasts: pl.DataFrame, confidence: float) -> Markup:
    def draw(axes: Axes) -> None:
        for part in forecasts.partition_by("model"):
            inside = covered(*(part[name].to_numpy() for name in ("actual", "low", "high")))
            periods = np.array_split(np.arange(len(part)), np.clip(len(part) // _MIN_PER_PERIOD, 1, _PERIODS))
            middles = part["time"].to_numpy()[[period[len(period) // 2] for period in periods]].astype("datetime64[s]")
            axes.plot(middles, [inside[period].mean() for period in periods], marker=".", label=part["model"][0])
        axes.axhline(confidence, color=INK, linestyle="--", linewidth=1, label="promised")
        axes.set(ylim=(0, 1.02), ylabel="inside the interval", xlabel="time of the forecast (UTC)")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=3, maxticks=6))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1)

    return plot("How often the intervals held, over time", draw, size_in=PHONE_SIZE_IN)


def tree(root: TreeNode) -> Markup:
    """Indented, with a row for each node, so that all of it fits a phone."""

    def draw_node(axes: Axes, node: TreeNode, answer: str, depth: int, row: int) -> int:
        """Gives the next free row."""
        lines = [f"{answer}{counted(node.experiences, 'wait')}, mean {format_duration(node.mean_s)}"]
        lines += [f"{_condition(node.feature, node.threshold)}?"] if node.feature else []
        box = {"boxstyle": "round,pad=0.3", "facecolor": (COLOURS[0 if node.feature else 2], 0.18), "edgecolor": GREY}
        axes.text(depth, row, "\n".join(lines), va="center", fontsize=9, bbox=box)
        free = row + 1
        for child_answer, child in zip(("yes: ", "no: "), node.children, strict=False):
            axes.plot([depth + 0.2, depth + 0.2, depth + 0.8], [row + 0.43, free, free], color=GREY, linewidth=1)
            free = draw_node(axes, child, child_answer, depth + 1, free)
        return free

    def size(node: TreeNode) -> int:
        return 1 + sum(map(size, node.children))

    def draw(axes: Axes) -> None:
        axes.set(xlim=(-0.3, 16), ylim=(draw_node(axes, root, "", 0, 0) - 0.5, -0.5))
        axes.set_axis_off()

    return plot("The top of one of Karnak's regression trees", draw, size_in=(4.3, 0.1 + 0.44 * size(root)))


def wait_distributions(title: str, windows: pl.DataFrame, waits_s: list[Floats]) -> Markup:
    """`windows` are rows of wait statistics, and `waits_s` the waits behind each."""
    grid_s = np.geomspace(1, max(windows["p100_s"].to_numpy().max(), 60), 150)

    def draw(axes: Axes) -> None:
        for window, seen_s in zip(windows.iter_rows(named=True), waits_s, strict=True):
            colour = COLOURS[WINDOWS_S.index(window["window_s"])]
            started = np.searchsorted(np.sort(seen_s), grid_s, side="right") / len(seen_s)
            axes.step(grid_s, started, where="post", color=colour, label=format_duration(window["window_s"]))
            fit = Exponentials(np.array(window["fit_shares"]), np.array(window["fit_means_s"]))
            axes.plot(grid_s, 1 - fit.chance_beyond(grid_s), color=colour, linestyle=":")
        axes.set(xscale="log", ylim=(0, 1.02), xlabel="wait", ylabel="started by then", title=title)
        label_durations(axes.xaxis)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(title="last", fontsize=9, labelspacing=0.2)

    return plot(f"{title}: the share of jobs that had started after each wait", draw, size_in=(4.3, 3.2))


def _condition(feature: str, threshold: float) -> str:
    if feature == "queue":
        return f"queue's mean wait ≤ {format_duration(threshold)}"
    if feature == "requestedWallTime":
        return f"{feature} ≤ {format_duration(threshold)}"
    if feature.startswith("work"):
        return f"{feature} ≤ {threshold / HOUR_S:,.0f} CPU-h"
    return f"{feature} ≤ {int(threshold):,}"
