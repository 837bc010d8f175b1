"""Polling a batch scheduler."""

import logging

from jobcast.backends import schedulers
from jobcast.client.feed_reports import Report
from jobcast.core.durations import DAY_S, MINUTE_S
from jobcast.core.errors import InputError
from jobcast.core.scheduler import Scheduler, SchedulerOptions
from jobcast.service.archive.reports import archive
from jobcast.service.background.feeds.protocol import FeedContext
from jobcast.service.settings import SystemSettings
from jobcast.store.sync import HISTORY_REACH, Reach, SchedulerSync

_POLICIES_KEPT_S = 5 * MINUTE_S

log = logging.getLogger(__name__)


class SchedulerFeed:
    def __init__(self, context: FeedContext) -> None:
        self._context = context
        self._scheduler = _scheduler(context.own)
        self._said: set[str] = set()

    def collect(self) -> None:
        store, system, kept_days = self._context.store, self._context.system, self._context.settings.retention_days
        sync = SchedulerSync(self._scheduler, self._scheduler.settings(), system, _POLICIES_KEPT_S)
        cluster = sync.cluster(store)
        archive(store, system, Report(cluster))
        # What is too old to keep would be fetched again after every clearing.
        age_s = min(HISTORY_REACH.age_s, kept_days * DAY_S) if kept_days else HISTORY_REACH.age_s
        sync.fetch_history(store, cluster, Reach(age_s, HISTORY_REACH.jobs))
        notes = {*cluster.notes, *sync.notes, *sync.history_notes, *filter(None, [sync.accounting_failure])}
        for note in notes - self._said:
            log.warning("part of the scheduler cannot be read", extra={"system": system, "cause": note})
        self._said = notes


def _scheduler(own: SystemSettings) -> Scheduler:
    def token() -> str:
        if own.jwt_file is None:
            return own.jwt.get_secret_value() if own.jwt else ""
        try:
            return own.jwt_file.read_text(errors="replace").strip().removeprefix("SLURM_JWT=")
        except OSError as error:
            raise InputError(str(own.jwt_file), error.strerror or "cannot be read") from None

    return schedulers()[own.feed](
        SchedulerOptions(
            config_file=own.slurm_conf or own.pbs_conf,
            accounting_logs=own.accounting_logs,
            url=own.url or "",
            user=own.user,
            token=token,
            ca_file=own.ca_file,
        )
    )
