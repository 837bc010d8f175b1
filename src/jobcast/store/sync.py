"""Keeping a store up to date with a running scheduler, at the least cost to it."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec
import polars as pl

from jobcast.core.cluster import Cluster, Policies, Settings
from jobcast.core.durations import HOUR_S, MINUTE_S, WEEK_S
from jobcast.core.errors import InputError, UnavailableError
from jobcast.core.jobs import JOB_SCHEMA, JobState
from jobcast.core.progress import Progress, silent
from jobcast.core.scheduler import Scheduler, SchedulerTimeoutError, SpanTooLongError
from jobcast.store.store import Blob, Span, Store

LATE_RECORDS_S = 15 * MINUTE_S
"""Records can reach the accounting database late, so the newest are asked for again."""

_FIRST_SLICE_S, _SHORTEST_SLICE_S, _LONGEST_SLICE_S = 6 * HOUR_S, HOUR_S, WEEK_S
_JOBS_PER_SLICE = 20_000
_LOOKED = "looked"
_FETCHING = "Reading the accounting records"


@dataclass(frozen=True)
class Reach:
    """How far back history goes: to an age or to a number of jobs, whichever comes first."""

    age_s: float
    jobs: int

    def since(self, store: Store, system: str, now: float) -> float:
        return max(now - self.age_s, store.since_for(system, self.jobs))


HISTORY_REACH = Reach(8 * WEEK_S, 500_000)
"""What a new forecaster learns from. It is far more jobs than an array can have, so none crowds out the others."""
RECENT_REACH = Reach(8 * WEEK_S, 60_000)


def history_for(store: Store, system: str, now: float, known_until: float) -> pl.DataFrame:
    """The recent jobs, and any others that a forecaster has missed since its last update."""
    since = RECENT_REACH.since(store, system, now)
    if known_until - LATE_RECORDS_S < since:
        since = max(known_until - LATE_RECORDS_S, HISTORY_REACH.since(store, system, now))
    return store.jobs(system, since)


def ended_unseen(jobs: pl.DataFrame, now: float, last_snapshot: float | None) -> pl.DataFrame:
    """End jobs that have left the queue by `now`. Their state is unknown, which lets a real record overrule this."""
    # After a long silence, the time of the next snapshot would make them seem to have waited or run all through it.
    latest = now if last_snapshot is not None and now - last_snapshot < HOUR_S else last_snapshot or 0
    by_limit = pl.col("start") + pl.when(pl.col("limit_s").is_finite()).then("limit_s")
    end = pl.max_horizontal(by_limit.fill_null(latest).clip(upper_bound=now), "submit", "start")
    return jobs.with_columns(end=end, state=pl.lit(JobState.UNKNOWN.value))


@dataclass
class SchedulerSync:
    """One round of questions. Once the accounting database has failed in a round, it is left alone."""

    scheduler: Scheduler
    settings: Settings
    system: str
    policies_max_age_s: float = HOUR_S
    has_old_policies: bool = False  # They came from the store, and the scheduler was not asked.
    accounting_failure: str | None = None
    notes: list[str] = field(default_factory=list)
    history_notes: list[str] = field(default_factory=list)

    def cluster(self, store: Store) -> Cluster:
        cluster = self.scheduler.snapshot(self.settings, self.policies(store))
        return replace(cluster, settings=replace(self.settings, name=self.system))

    def fetch_history(self, store: Store, cluster: Cluster, reach: Reach, progress: Progress = silent) -> None:
        """Fetch what the store lacks, newest first. Each slice is kept at once, so an interrupted call is not lost."""
        if not self.settings.has_accounting or math.isfinite(self.settings.history_lasts_s):
            self._keep_what_is_seen(store, cluster)
        if not self.settings.has_accounting:
            return
        now, slice_s, longest_s = cluster.now, float(_FIRST_SLICE_S), float(_LONGEST_SLICE_S)
        answered = False
        while not self.accounting_failure:
            since = max(reach.since(store, self.system, now), now - self.settings.history_lasts_s)
            gaps = store.gaps(self.system, Span(since, now))
            if not (gaps := [gap for gap in gaps if gap.since < now - self.settings.history_max_age_s]):
                break
            progress(_FETCHING, round(now - gaps[0].until), round(now - since))
            span = Span(max(gaps[0].since - LATE_RECORDS_S, gaps[0].until - slice_s), gaps[0].until)
            try:
                log = self.scheduler.history(self.settings, *span)
            except (UnavailableError, InputError) as error:
                # A database that never answered is down. One that did is slow, or has a limit on a query's range.
                too_long = isinstance(
                    error, (SpanTooLongError, SchedulerTimeoutError) if answered else SpanTooLongError
                )
                if not too_long or slice_s <= _SHORTEST_SLICE_S:
                    self.accounting_failure = str(error)
                slice_s = longest_s = max(slice_s / 4, _SHORTEST_SLICE_S)
                continue
            answered = True
            store.add_jobs(self.system, log.jobs.drop_nulls(["job", "submit", "end"]), fetched=span)
            self.history_notes += [f"From the accounting records, {left_out}." for left_out in log.notes.left_out]
            growth = min(_JOBS_PER_SLICE / max(log.jobs.height, 1), 4)
            slice_s = min(max(slice_s * growth, _SHORTEST_SLICE_S), longest_s)
        progress(_FETCHING, 1, 1)

    def _keep_what_is_seen(self, store: Store, cluster: Cluster) -> None:
        """Running jobs too, as their waits are known, and the queue may never show how they end."""
        with store.changing(self.system) as change:
            known, looked = change.open_jobs(), change.blob(_LOOKED)
            change.save_blob(_LOOKED, Blob(b"", cluster.now))
        seen = cluster.queue.select(*JOB_SCHEMA)
        gone = known.filter(pl.col("start") <= cluster.now).join(seen, on=["job", "submit"], how="anti")
        new = seen.filter(pl.coalesce("start", "end").is_not_null()).join(
            known, on=["job", "submit", "state"], how="anti"
        )
        store.add_jobs(
            self.system, pl.concat([new, ended_unseen(gone, cluster.now, looked.saved_at if looked else None)])
        )

    def policies(self, store: Store) -> Policies:
        if not self.settings.has_accounting:
            return Policies()
        now, kept = time.time(), None
        if saved := store.blob(self.system, "policies"):
            with suppress(msgspec.MsgspecError):  # Another version of jobcast saved them.
                kept = msgspec.msgpack.decode(saved.data, type=Policies)
                self.has_old_policies = 0 <= now - saved.saved_at < self.policies_max_age_s
                if self.has_old_policies:
                    return kept
        try:
            policies = self.scheduler.policies(self.settings)
        except UnavailableError as error:
            if isinstance(error, SchedulerTimeoutError):
                self.accounting_failure = str(error)
            if kept is None:
                self.notes.append(f"Limits on accounts and QOSs cannot be seen ({error}), so they are left out.")
            return kept or Policies()
        store.save_blob(self.system, "policies", Blob(msgspec.msgpack.encode(policies), now))
        return policies
