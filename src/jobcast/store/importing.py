"""Loading job logs into a store."""

import time
from dataclasses import dataclass

import polars as pl

from jobcast.core.errors import InputError
from jobcast.core.jobs import JOB_SCHEMA
from jobcast.core.progress import Progress, silent
from jobcast.core.reading import ReadingNotes, ReadOptions
from jobcast.core.systems import check_system_name
from jobcast.io.parsing.checks import of_cluster
from jobcast.io.read import Paths, Reading, check_one_cluster
from jobcast.store.store import Blob, Store, SystemTransaction

_ZONES = "import timezones"
_NEEDS_ZONE = "its times have no zone, so nothing was stored; give the cluster's, as in --timezone Europe/Oslo or UTC"
_ZONE_STEP_S = 900


@dataclass(frozen=True)
class Imported:
    read: int
    added: int  # The others share their id and time of submission with a stored job, and brought that up to date.
    stored: int
    notes: ReadingNotes


def import_jobs(store: Store, system: str, paths: Paths, options: ReadOptions, progress: Progress = silent) -> Imported:
    """Batch by batch, but in one transaction."""
    reading, read, zone = Reading(paths, options, progress), 0, options.timezone
    with store.changing(check_system_name(system)) as change:
        before, latest_submit = change.job_count(), change.latest_submit()
        earlier_zones = _note_zone(change, zone, has_jobs=before > 0)
        for batch in reading.job_batches():
            if reading.report.assumed_utc:
                raise InputError(reading.name, _NEEDS_ZONE)
            cluster = options.cluster or next(
                (name for name in reading.clusters if name.lower() == system.lower()), None
            )
            check_one_cluster(reading.name, () if cluster else reading.clusters)
            jobs = _with_distinct_ids(of_cluster(batch, cluster, reading.report))
            if zone and earlier_zones:
                misread = _misread(jobs, change.attempts_of(jobs["job"].unique().to_list()), zone, earlier_zones)
                change.remove_jobs(misread)
                reading.report.count("jobs that were stored under another time zone, and are corrected", len(misread))
            # Only these can have another attempt in the store. In a log in order of time they are few.
            doubtful = jobs.filter(pl.col("submit") <= latest_submit, pl.col("eligible").is_not_null().any())
            change.add_jobs(_attempts_apart(jobs, change.attempts_of(doubtful["job"].unique().to_list())))
            latest_submit = jobs.select(pl.max_horizontal(pl.col("submit").max(), latest_submit)).item()
            read += jobs.height
        stored = change.job_count()
    return Imported(read, max(stored - before, 0), stored, reading.notes())


def _with_distinct_ids(jobs: pl.DataFrame) -> pl.DataFrame:
    """In a table, the tasks of an array may share one id. The store would keep one of them, so the second is `12#2`."""
    key = ("job", "submit", "eligible")
    if jobs.select(key).hash_rows().n_unique() == jobs.height:
        return jobs
    number = pl.int_range(1, pl.len() + 1).over(key)
    return jobs.with_columns(job=pl.when(number > 1).then(pl.format("{}#{}", "job", number)).otherwise("job"))


def _note_zone(change: SystemTransaction, zone: str | None, *, has_jobs: bool) -> set[str]:
    """Gives the other zones in which stored jobs may have been read. Without a record of them, that is UTC."""
    saved = change.blob(_ZONES)
    zones = set(saved.data.decode().split() if saved else ["UTC"] if has_jobs else [])
    change.save_blob(_ZONES, Blob(" ".join(zones | {zone} if zone else zones).encode(), time.time()))
    return zones - {zone}


def _misread(jobs: pl.DataFrame, stored: pl.DataFrame, zone: str, other_zones: set[str]) -> pl.DataFrame:
    """The `stored` rows that are these jobs, with the same times on the clock in one of the other zones."""

    def on_the_clock(rows: pl.DataFrame, zone: str) -> pl.DataFrame:
        moment = (pl.col("submit") * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms", "UTC"))
        return rows.with_columns(clock=moment.dt.convert_time_zone(zone).dt.replace_time_zone(None))

    right = on_the_clock(_attempts_apart(jobs, jobs.clear()), zone)
    pairs = pl.concat(on_the_clock(stored, other) for other in other_zones).join(right, on=["job", "clock"])
    for name in ("start", "end"):
        shift_s = (pl.col(name) - pl.col(f"{name}_right")).round()
        pairs = pairs.filter(pl.col(name).is_null() | (shift_s % _ZONE_STEP_S == 0))
    return pairs.filter(pl.col("submit") != pl.col("submit_right")).unique(["job", "submit"])


def _attempts_apart(jobs: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """PBS and GLUE2 keep a requeued job's time of submission. As in Slurm, a later attempt gets that of its requeue.

    If a later attempt was `stored` first, it is given again under its own time, and the earlier one takes its place.
    """
    both = pl.concat([stored.with_columns(is_new=False), jobs.select(*JOB_SCHEMA, is_new=True)])
    began, first_end = pl.coalesce("eligible", "submit"), pl.col("end").min().over("job", "submit")
    is_later = began > began.min().over("job", "submit")
    moves = (is_later & (began >= first_end) & pl.col("end").ne_missing(first_end)).fill_null(False)
    both = both.with_columns(submit=pl.when(moves).then(began).otherwise("submit"), is_new=pl.col("is_new") | moves)
    return both.filter("is_new").drop("is_new")
