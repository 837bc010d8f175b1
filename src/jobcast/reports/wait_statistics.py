"""Wait statistics as a table and as a page."""

import polars as pl

from jobcast.core.durations import WEEK_S, format_duration
from jobcast.core.jobs import JobLog
from jobcast.reports.table import Table
from jobcast.waits.statistics import PERCENTILES, WINDOWS_S, end_of, recent_waits, waits_by_size

FIT_NOTE = (
    "p90: nine jobs in ten waited at most this long. The last column splits the jobs into groups that wait alike."
)
_WHOLE_SYSTEM = "(all)"
_QUEUES_DRAWN = 12


def statistics_table(statistics: pl.DataFrame) -> Table:
    apart = ["cluster"] if statistics["cluster"].n_unique() > 1 else []
    rows = [
        [
            *(row[name] or "(unnamed)" for name in apart),
            row["queue"] or _WHOLE_SYSTEM,
            format_duration(row["window_s"]),
            f"{row['jobs']:,}",
            *(format_duration(row[f"p{percentile}_s"]) for percentile in PERCENTILES),
            ", ".join(
                f"{share:.0%} " + ("start at once" if mean_s < 2 else f"wait {format_duration(mean_s)}")
                for share, mean_s in zip(row["fit_shares"], row["fit_means_s"], strict=True)
            ),
        ]
        for row in statistics.iter_rows(named=True)
    ]
    headings = [*apart, "queue", "last", "jobs", *(f"p{percentile}" for percentile in PERCENTILES), "on average"]
    return Table(headings, rows, left=(0, len(apart), len(headings) - 1))


def statistics_page(log: JobLog, statistics: pl.DataFrame) -> str:
    from jobcast.reports.page import render
    from jobcast.reports.wait_plots import wait_distributions

    has_several = statistics["cluster"].n_unique() > 1
    plots: list[str] = []
    maps, summaries = {}, []
    queues = sorted(statistics.partition_by("cluster", "queue"), key=lambda windows: -windows["jobs"][-1])
    for windows in queues:
        cluster, queue = windows.select("cluster", "queue").row(0)
        jobs = log.jobs.filter(pl.col("cluster").eq_missing(cluster)) if has_several else log.jobs
        now, jobs = end_of(jobs), jobs if queue is None else jobs.filter(queue=queue)
        title = ("All queues" if queue is None else f"Queue {queue}") + (f" of {cluster}" if has_several else "")
        if queue is None:
            summaries.append(
                (cluster if has_several else None, now, windows.row(-1, named=True), _weekly_p90_s(jobs, now))
            )
        if (queue is not None or jobs["queue"].is_null().all()) and (cells := waits_by_size(jobs, now)):
            maps[title] = cells
        if len(plots) < _QUEUES_DRAWN:
            waits_s = [recent_waits(jobs, now, window_s)["wait_s"].to_numpy() for window_s in windows["window_s"]]
            plots.append(wait_distributions(title, windows, waits_s))
    shown = {"summaries": summaries, "maps": maps, "plots": plots, "statistics": statistics_table(statistics)}
    return render("wait_statistics.html", log=log, fit_note=FIT_NOTE, **shown)


def _weekly_p90_s(jobs: pl.DataFrame, now: float) -> list[float]:
    weeks = recent_waits(jobs, now, max(WINDOWS_S)).group_by((now - pl.col("start")) // WEEK_S)
    return weeks.agg(pl.col("wait_s").quantile(0.9).round())["wait_s"].sort().to_list()
