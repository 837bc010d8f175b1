"""Going through the queue: which pending jobs compete for nodes, in which partition, and what holds the others back."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import polars as pl

from jobcast.core.cluster import Blocker
from jobcast.core.jobs import JobState
from jobcast.core.reasons import Reason, ReasonKind
from jobcast.core.requests import Chunk, Request
from jobcast.waits.cluster.fit import Misfit, place
from jobcast.waits.cluster.index import ClusterIndex

IS_PENDING = pl.col("state") == JobState.PENDING.value
IS_RUNNING = pl.col("start").is_not_null() & pl.col("end").is_null()

_VERDICT = pl.Schema(dict.fromkeys(("chosen", "standing", "words", "public_words"), pl.String))
_ASKED = ("partitions", "user", "account", "qos", "cpus", "nodes", "gpus", "gpu_type", "memory_mb", "limit_s")
_CHUNKS: msgspec.json.Decoder[Any] = msgspec.json.Decoder(tuple[tuple[Chunk, ...], str])
_REFUSALS = (Blocker.NEVER, Blocker.STALLED, Blocker.NODE_COUNT)


def review_queue(index: ClusterIndex) -> pl.DataFrame:
    """The cluster's queue, with each pending job's `standing` (a `Blocker`), and `words` and `public_words` for it.

    A job that waits for anything but its turn is `held`. One that names several partitions gets, as its `queue`, the
    least crowded of those that it fits.
    """
    cluster = index.cluster
    facts = {
        "unknown_code": pl.when(pl.col("explanation").is_null()).then("reason"),
        "depends": pl.col("dependencies").is_not_null(),
        "planned": pl.col("estimate").is_not_null(),
        "early": pl.col("eligible") > cluster.now,
    }
    queue = cluster.queue.with_columns(**facts)
    # Jobs that ask for the same and wait for the same are judged once.
    alike = [*_ASKED, *facts, "constraint", "chunks", "blocker", "held", "state"]
    cases = queue.filter(IS_PENDING).select(alike).unique(maintain_order=True)
    crowding = _crowding(index)
    verdicts = []
    for case in cases.iter_rows(named=True):
        chosen, blocker, reason = _judge(index, case, crowding)
        words = (reason and cluster.settings.worded(reason.words(public=public)) for public in (False, True))
        verdicts.append((chosen, blocker.value, *words))
    cases = cases.hstack(pl.DataFrame(verdicts, schema=_VERDICT, orient="row"))
    queue = queue.join(cases, on=alike, how="left", nulls_equal=True, maintain_order="left").with_columns(
        pl.col("words", "public_words").fill_null(pl.col("explanation")), queue=pl.coalesce("chosen", "queue")
    )
    is_blocked, verdict = pl.col("standing") != Blocker.QUEUED.value, pl.col("standing", "words", "public_words")
    if queue["leader"].count():  # What holds one part of a job back holds them all.
        shared = verdict.get(is_blocked.fill_null(False).arg_max()).over("leader")
        queue = queue.with_columns(pl.when(pl.col("leader").is_not_null()).then(shared).otherwise(verdict))
    return queue.with_columns(held=pl.when(IS_PENDING).then(is_blocked).otherwise("held")).drop(*facts, "chosen")


def _crowding(index: ClusterIndex) -> dict[str, float]:
    """For each partition, the CPUs that are busy or asked for, over the CPUs that it has."""
    competing = index.cluster.queue.filter(IS_PENDING, ~pl.col("held"))
    asked = dict(competing.group_by("partitions").agg(pl.col("cpus").sum()).iter_rows())
    crowding = {}
    for name in index.cluster.partitions:
        nodes = [node for group in index.groups_in(name) for node in group.up]
        size = sum(node.hardware.cpus for node in nodes)
        crowding[name] = (sum(node.busy_cpus for node in nodes) + asked.get(name, 0)) / size if size else math.inf
    return crowding


def _judge(
    index: ClusterIndex, job: dict[str, Any], crowding: Mapping[str, float]
) -> tuple[str | None, Blocker, Reason | None]:
    """The job's partition and blocker, with a reason wherever the scheduler's explanation will not do."""
    names = (job["partitions"] or "").split(",")
    known = [index.cluster.partitions[name] for name in names if _is_visible(index, name)]
    outcomes = [place(index, _request(job), partition, queued=True) for partition in known]
    fitting = [outcome.partition for outcome in outcomes if not isinstance(outcome, Misfit)]
    misfits = [outcome for outcome in outcomes if isinstance(outcome, Misfit)]
    chosen = min(fitting, key=crowding.__getitem__, default=None)

    blocker, reason = Blocker(job["blocker"] or Blocker.QUEUED), None
    if job["blocker"] is None and job["held"]:
        blocker, reason = Blocker.HELD, ReasonKind.HELD()
    if job["unknown_code"]:
        reason = ReasonKind.UNKNOWN_CODE(index.cluster.settings.scheduler, job["unknown_code"])
    is_refused = blocker in _REFUSALS
    # Chunks tell exactly which nodes a job needs, and a plan may date from before those went down.
    is_planned = job["planned"] and not (job["chunks"] and any(not misfit.lasting for misfit in misfits))
    if len(names) > 1 and fitting and is_refused and not job["depends"]:  # It may be about only one of them.
        blocker, reason = Blocker.QUEUED, ReasonKind.FITS_SOME_PARTITIONS()
    elif len(misfits) == len(names) and not (is_planned and blocker is Blocker.QUEUED):
        # A scheduler may find this out only when the job's turn comes, days from now.
        misfit = min(misfits, key=lambda misfit: misfit.lasting)
        if misfit.lasting and blocker is not Blocker.HELD and not (is_refused and job["depends"]):
            return chosen, Blocker.NEVER, ReasonKind.IN_PARTITION(misfit.reason, misfit.partition)
        if blocker in (Blocker.QUEUED, Blocker.NODE_COUNT):
            return chosen, Blocker.STALLED, ReasonKind.IN_PARTITION(misfit.reason, misfit.partition)
    if blocker is Blocker.QUEUED and job["early"]:
        return chosen, Blocker.BEGIN_TIME, ReasonKind.BEGIN_TIME()
    if blocker is Blocker.BEGIN_TIME and not job["early"]:
        return chosen, Blocker.QUEUED, ReasonKind.JUST_ELIGIBLE()
    return chosen, Blocker.NEVER if blocker is Blocker.NODE_COUNT else blocker, reason


def _is_visible(index: ClusterIndex, partition: str) -> bool:
    groups, known = index.groups_in(partition), index.cluster.partitions.get(partition)
    return bool(known and (groups or known.routes)) and not any(one.hardware.guessed for one in groups)


def _request(job: dict[str, Any]) -> Request:
    chunks, arrangement = _CHUNKS.decode(job["chunks"] or '[[], "free"]')
    # A queue holds totals. Leaving their spread over nodes open errs on the side of a fit.
    return Request(
        chunks=chunks,
        arrangement=arrangement,
        cpus=job["cpus"],
        nodes=job["nodes"] or 1,
        gpus=job["gpus"] or 0,
        gpu_type=job["gpu_type"],
        memory_per_cpu_mb=(job["memory_mb"] or 0) // max(job["cpus"] or 1, 1),
        **{name: job[name] for name in ("limit_s", "constraint", "user", "account", "qos")},
    )
