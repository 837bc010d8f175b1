"""Going through the queue: which pending jobs compete for nodes, in which partition, and what holds the others back."""

import math
from collections.abc import Mapping
from typing import Any

import polars as pl

from jobcast.core.jobs import JobState
from jobcast.core.requests import Request
from jobcast.waits.cluster.fit import Misfit, place
from jobcast.waits.cluster.index import ClusterIndex
from jobcast.waits.cluster.reasons import Explanation, Standing, explain

IS_PENDING = pl.col("state") == JobState.PENDING.value
IS_RUNNING = pl.col("start").is_not_null() & pl.col("end").is_null()

_VERDICT = pl.Schema({"queue": pl.String, "standing": pl.String, "words": pl.String})
_ASKED = ("partitions", "user", "account", "qos", "cpus", "nodes", "gpus", "gpu_type", "memory_mb", "limit_s")
_FACTS = {
    "unprioritised": pl.col("priority") == 0,
    "depends": pl.col("dependency").is_not_null(),
    "planned": pl.col("estimate").is_not_null(),
}


def review_queue(layout: ClusterIndex) -> pl.DataFrame:
    """The cluster's queue, with the `standing` of each pending job and the `words` for it.

    A job that waits for anything but its turn is `held`. One that names several partitions gets, as its `queue`, the
    least crowded of those that it fits.
    """
    cluster = layout.cluster
    queue = cluster.queue.with_columns(**_FACTS, early=pl.col("eligible") > cluster.now)
    # Jobs that ask for the same and wait for the same are judged once.
    alike = [*_ASKED, *_FACTS, "constraint", "reason", "early", "state"]
    cases = queue.filter(IS_PENDING).select(alike).unique(maintain_order=True)
    crowding = _crowding(layout)
    explanations = {reason: explain(reason) for reason in cases["reason"].unique()}
    verdicts = [_judge(layout, case, explanations[case["reason"]], crowding) for case in cases.iter_rows(named=True)]
    cases = cases.hstack(pl.DataFrame(verdicts, schema=_VERDICT, orient="row").rename({"queue": "chosen"}))
    return (
        queue.join(cases, on=alike, how="left", nulls_equal=True, maintain_order="left")
        .with_columns(
            queue=pl.coalesce("chosen", "queue"),
            held=pl.when(IS_PENDING).then(pl.col("standing") != Standing.QUEUED.value).otherwise("held"),
        )
        .drop(*_FACTS, "early", "chosen")
    )


def _crowding(layout: ClusterIndex) -> dict[str, float]:
    """For each partition, the CPUs that are busy or asked for, over the CPUs that it has."""
    competing = layout.cluster.queue.filter(IS_PENDING, ~pl.col("held"))
    asked = dict(competing.group_by("partitions").agg(pl.col("cpus").sum()).iter_rows())
    crowding = {}
    for name in layout.cluster.partitions:
        nodes = [node for group in layout.groups_in(name) for node in group.up]
        size = sum(node.hardware.cpus for node in nodes)
        crowding[name] = (sum(node.busy_cpus for node in nodes) + asked.get(name, 0)) / size if size else math.inf
    return crowding


def _judge(
    layout: ClusterIndex, job: dict[str, Any], said: Explanation, crowding: Mapping[str, float]
) -> tuple[str | None, str, str]:
    names = (job["partitions"] or "").split(",")
    known = [layout.cluster.partitions[name] for name in names if _is_visible(layout, name)]
    outcomes = [place(layout, _request(job), partition, queued=True) for partition in known]
    fitting = [outcome.partition for outcome in outcomes if not isinstance(outcome, Misfit)]
    misfits = [outcome for outcome in outcomes if isinstance(outcome, Misfit)]
    chosen = min(fitting, key=crowding.__getitem__, default=None)

    about_one_partition = said.standing in (Standing.NEVER, Standing.STALLED) and not job["depends"]
    if len(names) > 1 and fitting and about_one_partition and not job["unprioritised"]:
        # Slurm keeps one reason, from whichever partition it tried last.
        said = Explanation(Standing.QUEUED, "it waits its turn in those of its partitions that it fits")
    elif len(misfits) == len(names) and not (job["planned"] and said.standing is Standing.QUEUED):
        # Slurm finds this out only when the job's turn comes, which may be days away.
        misfit = min(misfits, key=lambda misfit: misfit.lasting)
        words = f"{misfit.reason} ({misfit.partition})"
        if misfit.lasting and said.standing is not Standing.HELD and job["reason"] != "DependencyNeverSatisfied":
            said = Explanation(Standing.NEVER, words)
        elif said.standing is Standing.QUEUED or job["reason"] == "PartitionNodeLimit":
            said = Explanation(Standing.STALLED, words)
    if said.standing in (Standing.QUEUED, Standing.BEGIN_TIME):
        # The reason lags behind these facts, and a job that was just submitted has none.
        if job["unprioritised"]:
            said = Explanation(Standing.HELD, "it is held")
        elif job["depends"] or job["early"]:
            said = explain("Dependency" if job["depends"] else "BeginTime")
        elif said.standing is Standing.BEGIN_TIME:
            said = explain(None)
    return chosen, said.standing.value, said.words


def _is_visible(layout: ClusterIndex, partition: str) -> bool:
    groups = layout.groups_in(partition)
    return partition in layout.cluster.partitions and bool(groups) and not any(one.hardware.guessed for one in groups)


def _request(job: dict[str, Any]) -> Request:
    # Slurm shows totals. Leaving their spread over nodes open errs on the side of a fit.
    return Request(
        cpus=job["cpus"],
        nodes=job["nodes"] or 1,
        gpus=job["gpus"] or 0,
        gpu_type=job["gpu_type"],
        memory_per_cpu_mb=(job["memory_mb"] or 0) // max(job["cpus"] or 1, 1),
        **{name: job[name] for name in ("limit_s", "constraint", "user", "account", "qos")},
    )
