"""A run's post-mortem from the review of its jobs, with what the engine's own log adds."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from jobcast.core.post_mortems import Application, PostMortem
from jobcast.runs.delays import lost_by_run_s
from jobcast.runs.review import Review


def post_mortem(review: Review, applications: Sequence[Application]) -> PostMortem:
    jobs = review.jobs
    if applications:
        hosts = dict(review.stragglers.unique("job", keep="first").select("job", "machine").iter_rows())
        rows = {row["job"]: row for row in jobs.iter_rows(named=True)}
        for application in applications:
            for job, lost_s in _lost_s(application, rows).items():
                if job in rows:
                    rows[job] |= application.describe(rows[job], hosts[job]) | {"lost_s": lost_s}
        jobs = pl.DataFrame(list(rows.values()), jobs.schema)
    jobs = jobs.sort("lost_s", "delay_s", "excess_s", descending=True, nulls_last=True, maintain_order=True)
    cold = f"tasks that were slow only while their executors warmed up are not counted: {review.warming_up:,}"
    return PostMortem(
        jobs.drop("metrics"),
        jobs.select("job").join(review.stragglers, on="job", maintain_order="left_right"),
        sum(each.length_s for each in applications) if applications else None,
        (cold,) if review.warming_up else (),
    )


def _lost_s(application: Application, slow: dict[str, dict[str, Any]]) -> dict[str, float]:
    spans = {job: (start, end, end) for job, (start, end) in application.job_spans().items()}
    for job in spans.keys() & slow.keys():
        spans[job] = (slow[job]["start"], slow[job]["end"] - slow[job]["delay_s"], slow[job]["end"])
    return lost_by_run_s(spans)
