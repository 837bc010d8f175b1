"""Polling a batch scheduler."""

import logging
from functools import cached_property

from jobcast.backends import schedulers
from jobcast.client.feed_reports import Report
from jobcast.core.durations import DAY_S, MINUTE_S
from jobcast.core.errors import file_errors
from jobcast.core.scheduler import Scheduler, SchedulerOptions
from jobcast.service.archive.reports import archive
from jobcast.service.background.feeds import Feed
from jobcast.store.sync import HISTORY_REACH, Reach, SchedulerSync

_POLICIES_KEPT_S = 5 * MINUTE_S

log = logging.getLogger(__name__)


class SchedulerFeed(Feed):
    _said: frozenset[str] = frozenset()

    def collect(self) -> None:
        store, system, kept_days = self.store, self.system, self.settings.retention_days
        sync = SchedulerSync(self._scheduler, self._scheduler.settings(), system, _POLICIES_KEPT_S)
        cluster = sync.cluster(store)
        archive(store, system, Report(cluster))
        # What is too old to keep would be fetched again after every clearing.
        age_s = min(HISTORY_REACH.age_s, kept_days * DAY_S) if kept_days else HISTORY_REACH.age_s
        sync.fetch_history(store, cluster, Reach(age_s, HISTORY_REACH.jobs))
        notes = {*cluster.notes, *sync.notes, *sync.history_notes, *filter(None, [sync.accounting_failure])}
        for note in notes - self._said:
            log.warning("part of the scheduler cannot be read", extra={"system": system, "cause": note})
        self._said = frozenset(notes)

    @cached_property
    def _scheduler(self) -> Scheduler:
        own = self.settings.systems[self.system]
        options = SchedulerOptions(
            config_file=own.slurm_conf or own.config_file,
            accounting_logs=own.accounting_logs,
            url=own.url or "",
            user=own.user,
            token=self._token,
            ca_file=own.ca_file,
        )
        return schedulers()[own.feed](options)

    def _token(self) -> str:
        if (own := self.settings.systems[self.system]).jwt_file is None:
            return own.jwt.get_secret_value() if own.jwt else ""
        with file_errors(own.jwt_file):
            return own.jwt_file.read_text(errors="replace").strip().removeprefix("SLURM_JWT=")
