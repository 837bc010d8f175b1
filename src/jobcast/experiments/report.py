"""The studies as tables and as a page, beside the figures that the Agatha paper prints."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jobcast.core.flags import Cause
from jobcast.experiments.study import Study
from jobcast.reports import task_plots
from jobcast.reports.page import render
from jobcast.reports.plots import GREY, plot
from jobcast.reports.table import Table

PUBLISHED_TABLE_3 = pl.DataFrame(
    [
        ("correlation", 0.10, 0.03, 0.08, 0.10, 0.13),
        ("correlation-oracle", 0.61, 0.01, 0.43, 0.76, 0.90),
        ("logreg", 0.09, 0.08, 0.08, 0.09, 0.15),
        ("wrangler", 0.58, 0.32, 0.55, 0.63, 0.67),
        ("agatha", 0.92, 0.30, 0.86, 0.88, 0.89),
        ("causal-oracle", 0.94, 0.16, 0.91, 0.95, 0.97),
    ],
    schema=["model", "tpr", "fpr", "p95", "p99", "p99+"],
    orient="row",
)
_RADAR_MODELS = ("agatha", "wrangler", "default")
_SIZE_IN = (4.8, 3.4)


def as_table(frame: pl.DataFrame) -> Table:
    """Rates are whole numbers, and every other number is a share."""

    def cell(column: str, value: str | float | None) -> str:
        if value is None or isinstance(value, str):
            return value or "-"
        return f"{value:,.0f}" if column.endswith("_per_s") else f"{value:z.0%}"

    rows = [[cell(column, value) for column, value in row.items()] for row in frame.iter_rows(named=True)]
    return Table(frame.columns, rows, [place for place, kind in enumerate(frame.dtypes) if kind == pl.String])


def study_page(studies: Sequence[Study]) -> str:
    return render("experiments.html", studies=list(map(_section, studies)), published=as_table(PUBLISHED_TABLE_3))


def _section(study: Study) -> dict[str, object]:
    tables = study.tables
    unlimited = tables["completion"].filter(pl.col("machines").is_null()).drop("machines")
    limited = tables["completion"].drop_nulls("machines")
    rates = {"tpr": "true positive rate", "fpr": "false positive rate"}
    cuts = {"relaunch": "cut by relaunching", "backup": "cut by backup copies"}
    return {
        "study": study,
        "tables": {
            name: as_table(tables[name]) for name in ("accuracy", "oversampling", "learners", "relevance", "overhead")
        },
        "unlimited": as_table(unlimited),
        "machines": _lines(limited, "machines", "machines", cuts),
        "thresholds": _lines(tables["thresholds"], "percentile", "percentile taken as the threshold", rates),
        "training_shares": _lines(tables["training_shares"], "percent", "percent of tasks waited for", rates),
        "bias": [(job, _distributions(tables["training_bias"].filter(job=job), job)) for job in study.case_studies],
        "radars": [(job, radar) for job in study.case_studies if (radar := _radar(tables["causes"], job))],
    }


def _lines(table: pl.DataFrame, x: str, x_label: str, labels: dict[str, str]) -> list[Markup]:
    def one(y: str) -> Markup:
        def draw(axes: Axes) -> None:
            # Hollow markers that differ, so that lines which coincide all show.
            for ((model,), rows), marker in zip(table.partition_by("model", as_dict=True).items(), cycle("os^Dx+v")):
                axes.plot(rows[x], rows[y], marker=marker, fillstyle="none", linewidth=1, label=model)
            axes.set(xlabel=x_label, ylabel=labels[y], xticks=table[x].unique().to_list())
            if y in ("tpr", "fpr"):
                axes.set_ylim(-0.04, 1.04)
            else:  # A cut of next to nothing must not fill the plot.
                axes.set_ylim(min(axes.get_ylim()[0], -0.05), max(axes.get_ylim()[1], 0.05))
                axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, columnspacing=1)

        return plot(f"The {labels[y]} against {x_label}", draw, size_in=_SIZE_IN)

    return list(map(one, labels))


def _distributions(run_times: pl.DataFrame, job: str) -> Markup:
    def draw(axes: Axes) -> None:
        for column in run_times.drop("job"):
            axes.step(column.sort(), np.linspace(0, 1, len(column) + 1)[1:], where="post", label=column.name)
        axes.axvline(1, color=GREY, linestyle="--")
        axes.set(xlabel="run time, as a share of the threshold", ylabel="share of tasks")
        axes.set_xlim(right=min(axes.get_xlim()[1], 3))
        axes.set_xlim(left=max(axes.get_xlim()[0], 0))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, columnspacing=1)

    return plot(f"True and predicted run times of {job}", draw, size_in=_SIZE_IN)


def _radar(causes: pl.DataFrame, job: str) -> Markup | None:
    series = {
        model: {Cause(cause): weight for _, _, cause, weight in causes.filter(model=model, job=job).iter_rows()}
        for model in _RADAR_MODELS
    }
    return task_plots.radar(series, job)
