"""Keeping what feeds report: every job with its submission, start and end, and the latest state of each queue."""

import time

import polars as pl

from jobcast.client.feed_reports import Report, encode_report
from jobcast.core.cluster import Cluster
from jobcast.core.durations import MINUTE_S, format_duration
from jobcast.core.errors import InputError
from jobcast.core.jobs import JOB_SCHEMA
from jobcast.store.store import Blob, Store, SystemTransaction
from jobcast.store.sync import ended_unseen

SNAPSHOT = "snapshot"
MAX_CLOCK_LEAD_S = 10 * MINUTE_S

_ATTEMPT = ("job", "submit")


def archive(store: Store, system: str, report: Report) -> int:
    """Store a report, all or nothing, and give the number of jobs in it. Repeated and late reports do no harm."""
    # One snapshot from the future would shut out all the true ones.
    if report.cluster and (lead_s := report.cluster.now - time.time()) > MAX_CLOCK_LEAD_S:
        raise InputError("the report", f"its sender's clock is {format_duration(lead_s)} ahead of the service's")
    with store.changing(system) as change:
        if report.ended is not None:
            change.add_jobs(report.ended.drop_nulls("end"))
        if report.cluster:
            _archive_snapshot(change, report.cluster)
    return (0 if report.ended is None else report.ended.height) + (report.cluster.queue.height if report.cluster else 0)


def _archive_snapshot(change: SystemTransaction, cluster: Cluster) -> None:
    jobs, before = cluster.queue.select(*JOB_SCHEMA), change.blob(SNAPSHOT)
    if before and before.saved_at >= cluster.now:
        change.add_jobs(jobs.drop_nulls("end"))
        return
    known = change.open_jobs()
    change.add_jobs(jobs.join(known, on=list(JOB_SCHEMA), how="anti", nulls_equal=True))
    gone = known.filter(pl.col("submit") <= cluster.now).join(jobs, on=_ATTEMPT, how="anti")
    change.add_jobs(ended_unseen(gone, cluster.now, before.saved_at if before else None))
    change.save_blob(SNAPSHOT, Blob(encode_report(Report(cluster)), cluster.now))
