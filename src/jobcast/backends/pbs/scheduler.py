"""Asking a running PBS about itself, in as few calls as will do.

The readers need Polars, which a command that only asks a service must not wait for, so methods import them.
"""

import math
import os
import pwd
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jobcast.backends.commands import CommandError, CommandTimeoutError
from jobcast.backends.pbs.commands import Commands, NoSuchJobError
from jobcast.backends.pbs.fields import parse_walltime_s
from jobcast.core.durations import MINUTE_S, WEEK_S, format_duration
from jobcast.core.errors import UsageError
from jobcast.core.requests import ParsedRequest
from jobcast.core.scheduler import SchedulerOptions

if TYPE_CHECKING:
    import polars as pl

    from jobcast.core.cluster import Cluster, Policies, Settings
    from jobcast.core.jobs import JobLog

MAX_HISTORY_JOBS = 200_000
"""`qstat -x` gives all of its history or none. More than this would burden the server, and this host's memory."""
_HISTORY_JOBS_PER_S = 20  # So a history of 72,000 jobs is asked for once in an hour.
_JOB_ID = re.compile(r"\d{1,12}(\[\d{0,9}\])?([.@][\w.@:-]+)?", re.ASCII)
_TERMS = {
    "partition": "queue",
    "time limit": "walltime",
    "array task": "subjob",
    "down or drained": "down or offline",
    "account, QOS or array": "queue or array",
    "GPU type, QOS or account": "request",
    "keeps no accounting records": "shows you no job history",
    "There is no accounting": "PBS shows you no job history",
    "accounting records": "records of ended jobs",
}


class Pbs:
    """The `Scheduler` that runs the commands of OpenPBS or PBS Professional."""

    name = "PBS"

    def __init__(self, options: SchedulerOptions) -> None:
        self._commands = Commands(options)
        known = self._commands.configuration
        home = None if options.cluster else known.get("PBS_HOME")
        self._chosen_logs = options.accounting_logs or known.get("JOBCAST_ACCOUNTING_LOGS")
        self._logs = self._chosen_logs or (home and f"{home}/server_priv/accounting")
        self._server: dict[str, Any] = {}
        self._offset_s = 0.0
        self._ended: JobLog | None = None

    def is_installed(self) -> bool:
        """Grid Engine has a qstat too."""
        return all(shutil.which(program, path=self._commands.path) for program in ("qstat", "pbsnodes"))

    def settings(self) -> "Settings":
        """One call. It begins a round of questions."""
        from jobcast.backends.pbs.site import is_set, parse_limits
        from jobcast.core.cluster import Settings

        (name, server), *_ = self._commands.objects("Server", "qstat", "-Bf", "-F", "json").items()
        self._server, self._ended, has_logs = server, None, bool(self.log_files())
        with _reading("qstat -Bf"):
            limits = parse_limits({"max_array_size": 10_000} | server)
            jobs, lasts_s = (
                int(server.get("total_jobs", 0)),
                parse_walltime_s(server.get("job_history_duration", 2 * WEEK_S)),
            )
        logs = "Accounting logs reach further back: JOBCAST_ACCOUNTING_LOGS names a folder of them that you can read."
        if self._chosen_logs and not has_logs:
            logs = f"No accounting log, named like 20270131, can be read in {self._chosen_logs}."
        if self._has_history():
            remark = f"PBS forgets a job after {format_duration(lasts_s)}, and jobcast keeps those that it has read."
        elif is_set(server, "job_history_enable"):
            remark = f"Its history of over {MAX_HISTORY_JOBS:,} jobs is too long to ask for."
        else:
            remark = "An administrator can turn job_history_enable on."
        return Settings(
            name,
            version=str(server.get("pbs_version", "")),
            has_accounting=has_logs or self._has_history(),
            enforced=frozenset(["limits"]),
            private=frozenset([] if is_set(server, "query_other_jobs") else ["jobs"]),
            scheduler=self.name,
            privacy_setting="query_other_jobs is off",
            limits=limits,
            terms=tuple(_TERMS.items()),
            history_max_age_s=MINUTE_S if has_logs else max(MINUTE_S, min(jobs / _HISTORY_JOBS_PER_S, lasts_s / 2)),
            history_lasts_s=math.inf if has_logs else lasts_s,
            history_remark=None if has_logs else f"{remark} {logs}",
        )

    def policies(self, settings: "Settings") -> "Policies":
        """PBS has no accounts. Its limits come with the server's and the queues' attributes."""
        from jobcast.core.cluster import Policies

        return Policies()

    def snapshot(self, settings: "Settings", policies: "Policies") -> "Cluster":
        """Four calls. Only jobs and queues are essential; what else is refused becomes a note."""
        import polars as pl

        from jobcast.backends.pbs import qstat, site
        from jobcast.core.cluster import QUEUE_SCHEMA, Cluster

        listing, unseen = self._listing(), dict[str, str]()
        vnodes, reservations, server = {}, {}, self._server
        with _optional(unseen, "nodes", "requests are not checked against them"):
            vnodes = self._commands.objects("nodes", "pbsnodes", "-av", "-F", "json")
        with _optional(unseen, "reservations", "one may delay a job unforeseen"), _reading("pbs_rstat"):
            text = self._commands.output("pbs_rstat", "-f").decode(errors="replace")
            reservations = site.parse_reservations(text, vnodes, self._offset_s)
        # It comes last, so that a server that died meanwhile is found out.
        queues = self._commands.objects("Queue", "qstat", "-Qf", "-F", "json")
        with _reading("qstat -Qf or pbsnodes"):
            partitions, nodes = site.parse_site(server, queues, vnodes, reservations, listing)
            priorities = {name: float(queue.get("Priority", 0)) for name, queue in queues.items()}
        starts = {name: reservation.start for name, reservation in reservations.items()}
        unshared = {name for name, partition in partitions.items() if partition.whole_nodes}
        reader = qstat.JobReader(listing, self._offset_s, nodes, starts, unshared)
        queue = reader.table().select(*QUEUE_SCHEMA)
        if "job_sort_formula" not in server:  # Otherwise the order is learned from the starts.
            queue = queue.with_columns(priority=pl.col("queue").replace_strict(priorities, default=0.0))
        stopped = ["PBS's scheduling is off, so no job starts for now."] * (not site.is_set(server, "scheduling"))
        return Cluster(
            listing.timestamp,
            settings,
            tuple({node.name: node for node in nodes.values()}.values()),
            partitions,
            queue,
            tuple(reservations.values()),
            policies,
            hides_jobs="jobs" in settings.private and queue["user"].n_unique() <= 1,  # Managers see all even so.
            notes=(*stopped, *reader.notes, *unseen.values()),
            unseen=unseen,
        )

    def history(self, settings: "Settings", since: float, until: float) -> "JobLog":
        """From the accounting logs, and from one `qstat -x` in a round for what they do not cover."""
        import polars as pl

        from jobcast.backends.pbs.accounting import logged_jobs, logs_between
        from jobcast.core.jobs import JOB_SCHEMA, JobLog

        files, is_covered = logs_between(self.log_files(), since, until)
        log = logged_jobs(files)
        if self._has_history() and not is_covered:
            self._ended = self._ended or JobLog("qstat -x", self.jobs(history=True).select(*JOB_SCHEMA))
            log = replace(log, jobs=pl.concat([self._ended.jobs, log.jobs]))
        # A job that was run again keeps its id and time of submission, so its last attempt stands for it.
        jobs = log.jobs.filter(pl.col("end").is_between(since, until), pl.col("state") != "requeued")
        return replace(log, jobs=jobs.unique(["job", "submit"], keep="last", maintain_order=True))

    def pending_ids(self) -> list[str]:
        from jobcast.backends.pbs.qstat import QstatReply

        owner = f"{pwd.getpwuid(os.geteuid()).pw_name}@"
        return [
            name
            for name, job in self._commands.json(QstatReply, "qstat", "-f", "-F", "json").jobs.items()
            if str(job.Job_Owner).startswith(owner)
            and (job.job_state in ("Q", "H", "W", "T") or (job.job_state == "B" and job.array_indices_remaining != "-"))
        ]

    def parse_ids(self, texts: Sequence[str]) -> list[str]:
        ids = [part for text in texts for part in text.split(",")]
        if (bad := next((text for text in ids if not _JOB_ID.fullmatch(text)), None)) is not None:
            raise UsageError(f"{bad!r} is not a job id; write it like 1234, 1234.server, or 1234[5] for one subjob")
        return list(dict.fromkeys(ids))

    def parse_request(self, script: Path | None, options: Mapping[str, str]) -> ParsedRequest:
        from jobcast.backends.pbs.qsub import parse_request

        return parse_request(script, options)

    def jobs(self, *ids: str, history: bool = False) -> "pl.DataFrame":
        from jobcast.backends.pbs.qstat import JobReader

        return JobReader(self._listing(*ids, history=history), self._offset_s).table()

    def job(self, name: str, *, history: bool = False) -> "pl.DataFrame":
        """qstat knows an array only with its brackets, which users leave out."""
        try:
            return self.jobs(name, history=history)
        except NoSuchJobError:
            if "[" in name:
                raise
            with suppress(NoSuchJobError):
                return self.jobs(re.sub(r"^\d+", r"\g<0>[]", name), history=history)
            raise

    def log_files(self) -> list[Path]:
        """The daily accounting logs that can be read, oldest first."""
        with suppress(OSError):
            files = sorted(Path(self._logs).iterdir()) if self._logs else []
            logs = (file for file in files if re.match(r"\d{8}(\.\w+)?$", file.name))
            return [log for log in logs if os.access(log, os.R_OK) and log.stat().st_size]
        return []

    def _has_history(self) -> bool:
        is_on = str(self._server.get("job_history_enable")).lower() == "true"
        return is_on and int(self._server.get("total_jobs", 0)) <= MAX_HISTORY_JOBS

    def _listing(self, *ids: str, history: bool = False) -> Any:
        from jobcast.backends.pbs.qstat import QstatReply, zone_offset_s

        listing = self._commands.json(QstatReply, "qstat", *["-x"] * history, "-f", "-t", "-F", "json", *ids)
        if (offset_s := zone_offset_s(listing)) is not None:
            self._offset_s = offset_s
        return listing


@contextmanager
def _optional(unseen: dict[str, str], subject: str, cost: str) -> Iterator[None]:
    try:
        yield
    except CommandTimeoutError:
        raise
    except CommandError as error:
        unseen[subject] = f"The {subject} cannot be seen ({error}), so {cost}."


@contextmanager
def _reading(command: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, AttributeError) as error:
        raise CommandError(f"cannot read the output of {command}: expected {str(error)[:100]}") from error
