"""`jobcast experiments`."""

from pathlib import Path
from typing import Annotated

import typer

from jobcast.cli.options import Cores, Json, Report, Scheduler, Seed, reads_files
from jobcast.cli.outputs import Force, check_outputs, writing
from jobcast.cli.terminal import progress_bars, say, show, show_json, show_table
from jobcast.core.reading import ReadOptions


@reads_files
def experiments(
    traces: Annotated[list[Path], typer.Argument(metavar="TRACE", help="Each one is studied on its own.")],
    sample: Annotated[
        int, typer.Option(min=1, metavar="N", help="Jobs to draw from each trace. Each is replayed about 40 times.")
    ] = 10,
    report: Report = None,
    force: Force = False,
    as_json: Json = False,
    seed: Seed = 0,
    cores: Cores = None,
    scheduler: Scheduler = None,
    *,
    reading: ReadOptions,
) -> None:
    """Rerun the experiments of the Agatha paper on recorded traces."""
    check_outputs(report, inputs=list(map(str, traces)), force=force)
    from jobcast.experiments.report import as_table, study_page
    from jobcast.experiments.study import draw_sample, run_study
    from jobcast.runtime.workers import open_workers

    with progress_bars() as progress, open_workers(cores, scheduler) as workers:
        samples = [
            draw_sample(trace, max_jobs=sample, seed=seed, reading=reading, workers=workers, progress=progress)
            for trace in traces
        ]
        studies = [run_study(each, seed=seed, workers=workers, progress=progress) for each in samples]
    if report:
        with writing(report) as file:
            file.write(study_page(studies).encode())
    say("The thresholds are percentiles of the finished jobs, which is hindsight.")
    if as_json:
        sets = [
            {"source": study.source, "size": study.size, "notes": study.notes}
            | {name: table.to_dicts() for name, table in study.tables.items()}
            for study in studies
        ]
        show_json({"sets": sets})
        return
    for study in studies:
        show(f"{study.source}: {study.size}")
        for note in study.notes:
            show(f"Note: {note}.")
        table = as_table(study.tables["accuracy"])
        show_table(table.headings, table.rows, left=table.left)
        show()
    if not report:
        say("Add --report OUT.html or --json for the other experiments.")
