"""The scheduler of this host, as the user who runs jobcast sees it, with their own cache."""

import grp
import os
import pwd
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import polars as pl

from jobcast.backends import local_scheduler
from jobcast.core.cluster import Cluster, Policies
from jobcast.core.durations import DAY_S, WEEK_S
from jobcast.core.errors import UnavailableError, UsageError
from jobcast.core.jobs import JOB_SCHEMA, JobLog, short_id
from jobcast.core.progress import Progress, silent
from jobcast.core.reading import ReadingNotes
from jobcast.core.requests import Request
from jobcast.core.scheduler import Scheduler
from jobcast.store.cache import cache_path, with_cache
from jobcast.store.store import Store
from jobcast.store.sync import HISTORY_REACH, Reach, SchedulerSync
from jobcast.waits.answers.context import ForecastContext
from jobcast.waits.answers.job_answers import select_ids
from jobcast.waits.cluster.fit import Placement, check_request, place_everywhere
from jobcast.waits.cluster.index import ClusterIndex
from jobcast.waits.cluster.state import ClusterState

Result = TypeVar("Result")

BACKTEST_REACH = Reach(26 * WEEK_S, 500_000)

NO_ACCOUNTING_NOTE = (
    "This cluster keeps no accounting records, so the only history is what jobcast has seen in the queue itself."
)


class LoginNode:
    """Making one asks the scheduler for its present state. History is fetched only when it is needed."""

    def __init__(
        self, progress: Progress = silent, scheduler: Scheduler | None = None, *, refresh: bool = False
    ) -> None:
        scheduler = scheduler or local_scheduler()
        settings = scheduler.settings()
        self.user = _user_name()
        self.cache_path = cache_path(settings.name)
        self.cache_remarks: list[str] = []
        self.sync = SchedulerSync(scheduler, settings, settings.name)
        if refresh:
            self.sync = SchedulerSync(scheduler, replace(settings, history_max_age_s=0), settings.name, 0)
        self._progress = progress
        self.cluster: Cluster = self._with_cache(self.sync.cluster)

    def as_mine(self, request: Request) -> Request:
        return replace(request, user=self.user, groups=_group_names())

    def reread_limits(self) -> bool:
        """If those of accounts and QOSs came from the cache. Gives whether they have changed."""
        old = self.cluster.policies
        if self.sync.has_old_policies:
            self.sync.policies_max_age_s = 0
            self.cluster = replace(self.cluster, policies=self._with_cache(self.sync.policies))
        return self.cluster.policies != old

    def check(self, request: Request) -> None:
        """Refuse unknown names. Wherever a limit in the cache would say no, the scheduler is asked for it again."""
        if _refusals(self.cluster, request) != _refusals(replace(self.cluster, policies=Policies()), request):
            self.reread_limits()
        check_request(self.cluster, request)

    def snapshot(self) -> ClusterState:
        return self._with_cache(lambda store: self._snapshot(store, HISTORY_REACH))

    def context(self, model: str = "default", ids: Sequence[str] = ()) -> ForecastContext:
        """For questions about these jobs, or about this user's next one."""
        from jobcast.waits.answers.saved_forecaster import SavedForecaster

        def build(store: Store) -> ForecastContext:
            system, now = self.sync.system, self.cluster.now
            self.sync.fetch_history(store, self.cluster, HISTORY_REACH, self._progress)
            saved = SavedForecaster(store, system, model)
            snapshot = ClusterState(self.cluster, saved.history(now, self._users_of(ids)))
            if saved.forecaster.now // DAY_S != now // DAY_S:
                store.forget_before(system, now - BACKTEST_REACH.age_s)
            forecaster = saved.observe(snapshot, self._progress)
            return ForecastContext(snapshot, forecaster)

        context = replace(self._with_cache(build), notes=self.notes())
        self._progress("Forecasting", 0, 1)
        return context

    def history(self) -> JobLog:
        """This cluster's own jobs, for a backtest. Those still in the queue are part of what the others met."""
        jobs = self._with_cache(lambda store: self._snapshot(store, BACKTEST_REACH)).real_jobs.select(*JOB_SCHEMA)
        if jobs["end"].is_null().all() and (failure := self.sync.accounting_failure):
            raise UnavailableError(f"this cluster's history cannot be read: {failure}")
        remarks = [note.removesuffix(".") for note in self.notes()]
        return JobLog(f"cluster {self.sync.system}", jobs, ReadingNotes(remarks=remarks))

    def notes(self) -> tuple[str, ...]:
        """What is missing, so far."""
        notes = [*self.cache_remarks, *self.cluster.notes, *self.sync.notes, *self.sync.history_notes]
        if self.cluster.hides_jobs:
            notes.append(hidden_jobs_note(self.cluster))
        if not self.cluster.settings.has_accounting:
            notes.append(NO_ACCOUNTING_NOTE)
        if failure := self.sync.accounting_failure:
            notes.append(f"The accounting records cannot be read ({failure}), so the history may be old or missing.")
        return tuple(map(self.cluster.settings.worded, dict.fromkeys(notes)))

    def _users_of(self, ids: Sequence[str]) -> set[str] | None:
        """Those whose past jobs an answer may need. None if an id is not in the queue, and so may be anybody's."""
        queued = self.cluster.queue.unpivot(["job", "array"], index="user").drop_nulls()
        named = queued.with_columns(short_id(pl.col("value"))).join(
            asked := pl.DataFrame({"value": ids}, {"value": pl.String}).select(short_id(pl.col("value"))).unique(),
            on="value",
        )
        return {self.user, *named["user"]} if named["value"].n_unique() == asked.height else None

    def _snapshot(self, store: Store, reach: Reach) -> ClusterState:
        system, now = self.sync.system, self.cluster.now
        self.sync.fetch_history(store, self.cluster, reach, self._progress)
        return ClusterState(self.cluster, store.jobs(system, reach.since(store, system, now)))

    def _with_cache(self, work: Callable[[Store], Result]) -> Result:
        return with_cache(self.cache_path, work, self.cache_remarks.append, self._progress)


def chosen_ids(cluster: Cluster, filters: Sequence[Sequence[str]], *, running: bool) -> list[str]:
    """`filters` are users, accounts and partitions. With none of them, the jobs are this user's."""
    users, accounts, partitions = filters
    check_request(cluster, Request(partitions=tuple(partitions)))
    return select_ids(cluster, users if any(filters) else [_user_name()], accounts, partitions, running=running)


def _refusals(cluster: Cluster, request: Request) -> list[str | None]:
    with suppress(UsageError):
        check_request(cluster, request)
        outcomes = place_everywhere(ClusterIndex(cluster), request)
        return [None if isinstance(one, Placement) else str(one.reason) for one in outcomes]
    return []


def hidden_jobs_note(cluster: Cluster) -> str:
    return (
        f"This cluster hides other people's jobs ({cluster.settings.privacy_setting}), so the forecast rests on your "
        "own jobs and on how busy the nodes are. It cannot see the jobs ahead of yours, and is likely to be early."
    )


def warmup_for(history: JobLog) -> float:
    """Eight weeks, or the first third of a history that is too short for that."""
    span_s = history.jobs.select((pl.col("start").max() - pl.col("start").min()).fill_null(0)).item()
    return float(min(HISTORY_REACH.age_s, span_s / 3))


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # As in a container.
        return os.environ.get("USER") or str(os.geteuid())


def _group_names() -> frozenset[str]:
    names = set()
    for number in {os.getegid(), *os.getgroups()}:
        with suppress(KeyError):
            names.add(grp.getgrgid(number).gr_name)
    return frozenset(names)
