"""What all plots share: one look, and inline SVG that follows the page into dark mode."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from jobcast.core.durations import DAY_S, HOUR_S, MINUTE_S, WEEK_S, format_duration

COLOURS = ("#2a7fd0", "#e8862a", "#2fa37a", "#d1495b", "#8f6fc9", "#a58a4a", "#d76fb3", "#5bb8c9")
GREY = "#8a929b"
INK = "#010203"
"""Stands for the page's text colour, and is replaced by it."""
PHONE_SIZE_IN = (4.3, 2.9)
_MIN_SCALE = 0.72
"""A plot that would shrink further, and with it its text, scrolls instead."""

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # A dollar sign in a job's name is text.
    "font.size": 10,
    "text.color": INK,
    "axes.labelcolor": INK,
    "xtick.color": INK,
    "ytick.color": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": GREY,
    "grid.alpha": 0.2,
    "legend.frameon": False,
}


def plot(
    description: str, draw: Callable[[Axes], None], *, size_in: tuple[float, float] = (6.4, 4.0), polar: bool = False
) -> Markup:
    """Draw on one pair of axes. `description` is what a screen reader says."""
    svg = io.StringIO()
    with matplotlib.rc_context(_STYLE | {"svg.hashsalt": description}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
        figure = Figure(figsize=size_in, layout="constrained")
        draw(figure.add_subplot(polar=polar))
        no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(svg, format="svg", transparent=True, dpi=160, metadata=no_metadata)
    body = svg.getvalue().partition("<svg")[2].replace(INK, "currentColor")
    opening = Markup('<svg class="plot" role="img" aria-label="{}" style="min-width: {:.1f}in"')
    return opening.format(description, _MIN_SCALE * size_in[0]) + Markup(body)


def label_durations(axis: Axis) -> None:
    """Label a logarithmic axis of seconds with round durations."""
    axis.set_major_locator(FixedLocator([0, 5, MINUTE_S, 10 * MINUTE_S, 2 * HOUR_S, DAY_S, 2 * WEEK_S]))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda seconds, _: format_duration(seconds)))
