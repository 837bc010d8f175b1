"""`jobcast demo`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from jobcast.cli.commands.backtest import show_backtest
from jobcast.cli.commands.explain import show_explanation
from jobcast.cli.commands.replay import show_replay
from jobcast.cli.options import Seed
from jobcast.cli.outputs import Force, check_outputs, make_folder, writing
from jobcast.cli.terminal import progress_bars, say, show
from jobcast.synthetic.pipeline import synthetic_pipeline


def demo(
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="Where its files go.")] = Path("jobcast-demo"),
    force: Force = False,
    seed: Seed = 0,
) -> None:
    """Backtest a synthetic workload, replay a synthetic trace beside the published methods, and explain a run."""
    make_folder(output)
    reports = (output / "waits.html", output / "stragglers.html", output / "run.html")
    check_outputs(*reports, inputs=[], force=force)
    run, pipeline = output / "trace.txt", synthetic_pipeline(seed=seed)
    check_outputs(run, inputs=[], force=force, header=pipeline.partition("\n")[0])
    say("Running on synthetic data.")
    from jobcast.reports.backtest import backtest_page
    from jobcast.reports.explanation import explanation_page
    from jobcast.reports.replay import replay_page
    from jobcast.runs.explain import explain
    from jobcast.runs.replaying.replay import replay
    from jobcast.synthetic.jobs import synthetic_jobs
    from jobcast.synthetic.tasks import synthetic_tasks
    from jobcast.waits.backtest import backtest

    with progress_bars() as progress:
        log = synthetic_jobs(days=28, seed=seed)
        waits = backtest(log, model=["default", "karnak", "plan", "recent"], warmup="2w", seed=seed, progress=progress)
    show_backtest(waits)
    show()
    with progress_bars() as progress:
        trace = synthetic_tasks(seed=seed).task_set
        stragglers = replay(trace, model=["default", "agatha", "spark3"], threshold="p90", seed=seed, progress=progress)
    show_replay(stragglers)
    show()
    with writing(run) as file:
        file.write(pipeline.encode())
    found = replace(explain(run), source="a synthetic Nextflow run")
    show_explanation(found)
    show()
    pages = (backtest_page(waits), replay_page(stragglers), explanation_page(found))
    for report, page in zip(reports, pages, strict=True):
        with writing(report) as file:
            file.write(page.encode())
        show(f"Report: {report}")
    show(f"Synthetic trace, for `jobcast explain`: {run}")
