"""A run's post-mortem from the review of its jobs, with what the engine's own log adds."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from jobcast.core.explanations import FindingKind, Trouble
from jobcast.core.post_mortems import PostMortem
from jobcast.core.runs import Run
from jobcast.runs.delays import lost_by_run_s
from jobcast.runs.review import Review


def post_mortem(review: Review, applications: Sequence[Run]) -> PostMortem:
    jobs = review.jobs
    if applications:
        hosts = dict(review.stragglers.unique("job", keep="first").select("job", "machine").iter_rows())
        rows = {row["job"]: row for row in jobs.iter_rows(named=True)}
        for application in applications:
            for job, lost_s in _lost_s(application, rows).items():
                if job in rows:
                    rows[job] |= _describe(application, rows[job], hosts[job]) | {"lost_s": lost_s}
        jobs = pl.DataFrame(list(rows.values()), jobs.schema)
    jobs = jobs.sort("lost_s", "delay_s", "excess_s", descending=True, nulls_last=True, maintain_order=True)
    cold = f"tasks that were slow only while their executors warmed up are not counted: {review.warming_up:,}"
    return PostMortem(
        jobs.drop("metrics"),
        jobs.select("job").join(review.stragglers, on="job", maintain_order="left_right"),
        sum(_length_s(each) for each in applications) if applications else None,
        (cold,) if review.warming_up else (),
    )


def _length_s(run: Run) -> float:
    first, last = run.attempts.select(pl.col("start").min(), pl.max_horizontal("start", "end").max().alias("end")).row(
        0
    )
    return float((run.end or last or 0) - (run.start or first or 0))


def _describe(run: Run, job: dict[str, Any], machine: str | None) -> dict[str, object]:
    kind = FindingKind(job["cause"]) if job["cause"] in list(FindingKind) else FindingKind.STRAGGLERS
    metrics, usual = ({each["name"]: each[field] for each in job["metrics"]} for field in ("value", "usual"))
    change = run.engine.change_for(Trouble(kind, job["job"], machine, metrics=metrics, usual=usual))
    found = run.stages.filter(job=job["job"]).select("call_site", query="title").row(0, named=True)
    return found | ({"advice": change.text, "settings": list(map("=".join, change.settings.items()))} if change else {})


def _lost_s(application: Run, slow: dict[str, dict[str, Any]]) -> dict[str, float]:
    rows = application.attempts.group_by("job").agg(pl.col("start").min(), pl.col("end").max()).drop_nulls()
    spans = {job: (start, end, end) for job, start, end in rows.iter_rows()}
    for job in spans.keys() & slow.keys():
        spans[job] = (slow[job]["start"], slow[job]["end"] - slow[job]["delay_s"], slow[job]["end"])
    return lost_by_run_s(spans)
