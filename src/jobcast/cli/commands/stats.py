"""`jobcast stats`."""

from pathlib import Path
from typing import Annotated

import typer

from jobcast.cli.options import Json, Report, reads_job_logs
from jobcast.cli.outputs import Force, check_outputs, writing
from jobcast.cli.terminal import progress_bars, say, show, show_json, show_table
from jobcast.core.reading import ReadOptions


@reads_job_logs
def stats(
    log: Annotated[
        list[Path] | None,
        typer.Argument(metavar="LOG", help="A job log, in any known format.  [default: this cluster's history]"),
    ] = None,
    report: Report = None,
    force: Force = False,
    as_json: Json = False,
    *,
    reading: ReadOptions,
) -> None:
    """Show how long jobs waited at the end of a log, per queue and window."""
    check_outputs(report, inputs=list(map(str, log or ())), force=force)
    from jobcast.io.read import read_jobs
    from jobcast.reports.wait_statistics import FIT_NOTE, statistics_page, statistics_table
    from jobcast.waits.log_statistics import wait_statistics

    if log:
        job_log = read_jobs(log, reading)
    else:
        from jobcast.login_node.session import LoginNode

        with progress_bars() as progress:
            job_log = LoginNode(progress).history()
    statistics = wait_statistics(job_log)
    for note in job_log.notes.lines():
        say(note)
    if report:
        with writing(report) as file:
            file.write(statistics_page(job_log, statistics).encode())
    if as_json:
        show_json({"source": job_log.source, "statistics": statistics.to_dicts()})
    else:
        table = statistics_table(statistics)
        show_table(table.headings, table.rows, left=table.left)
        show(FIT_NOTE)
