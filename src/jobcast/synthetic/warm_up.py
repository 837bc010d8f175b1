"""Small runs of the public functions, which between them call every compiled loop."""

from collections.abc import Callable
from functools import partial

import polars as pl

import jobcast
from jobcast.core.flags import Cause
from jobcast.core.progress import Progress
from jobcast.synthetic.jobs import synthetic_jobs
from jobcast.synthetic.tasks import JobPlan, synthetic_tasks


def run_every_kernel(progress: Progress) -> None:
    backtest = partial(jobcast.backtest, synthetic_jobs(days=7), warmup="6d", jobs=1)
    trace = synthetic_tasks([JobPlan("skewed", Cause.DATA_SKEW), JobPlan("bare", samples_per_task=0)]).task_set
    runs: list[Callable[[], object]] = [
        partial(backtest, model=["default", "karnak", "plan", "recent"]),
        partial(backtest, target="finish", when="waiting"),
        _forecast_live,
        partial(jobcast.replay, trace, jobs=1),
        partial(jobcast.replay, trace, earlier=trace, min_delay="auto", jobs=1),
    ]
    for done, run in enumerate(runs):
        progress("Compiling", done, len(runs))
        run()


def _forecast_live() -> None:
    """A long queue, with priorities."""
    jobs, forecaster = synthetic_jobs(days=3).jobs, jobcast.Forecaster()
    forecaster.update(jobs.with_columns(start=None, end=None, state=pl.lit("pending"), priority=1), jobs["submit"][-1])
    forecaster.predict(jobcast.Request())
