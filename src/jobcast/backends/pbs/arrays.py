"""Asking a running PBS about the subjobs of one array, and what to run about their trouble."""

import math
import re
import shlex
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from jobcast.backends.arrays import ArrayAttempt, Listing, task_ranges
from jobcast.backends.pbs.commands import NoSuchJobError
from jobcast.backends.pbs.fields import spell_walltime
from jobcast.backends.pbs.scheduler import Pbs
from jobcast.core.alerts import Alert
from jobcast.core.errors import UsageError
from jobcast.core.failures import Failure
from jobcast.core.flags import Action, Flag, JobStatus
from jobcast.core.jobs import JobState
from jobcast.core.scheduler import SchedulerOptions
from jobcast.core.task_events import Metrics
from jobcast.core.task_feeds import Remedy
from jobcast.core.tasks import TaskState
from jobcast.io.traces.job_runs import TASK_STATES

_MIN_TELLING_CPU_S = 5.0


class PbsArray:
    """A `JobArray` and its `Remedies`. Only an operator may run a subjob again, so there is nothing to act with."""

    scheduler, queue_command, history_command, usage_command = "PBS", "qstat", "qstat -x", "qstat"
    usage_needs = "a report from the subjobs' nodes"
    can_act = False

    def __init__(self, target: str) -> None:
        if not (found := re.fullmatch(r"([0-9]{1,12})(?:\[\])?([.@][\w.@-]+)?", target)):
            raise UsageError(f"pbs: takes the id of a job array, as in pbs:4711, not {target!r}")
        self._pbs, self._server = Pbs(SchedulerOptions()), found[2] or ""
        self._name, self.id = f"{found[1]}[]{self._server}", found[1]
        self._subjobs: list[dict[str, Any]] = []

    def queued(self) -> Listing:
        """PBS lists ended subjobs for as long as their array lasts."""
        try:
            return self._listing(history=False)
        except NoSuchJobError:
            with suppress(NoSuchJobError):
                if not self._subjobs and self._pbs.jobs(self.id + self._server).height:
                    hint = f"jobcast finish {self.id} forecasts its end"
                    raise UsageError(f"job {self.id} is no array, so it has no tasks to compare; {hint}") from None
            return Listing([], [], [], None)

    def accounted(self, *, is_array: bool) -> Listing:
        return self._listing(history=True)

    def usage(self, raw_ids: Collection[str]) -> dict[str, Metrics]:
        """From the last listing. Nodes report at different times, minutes apart, so CPU time is carried on to now."""
        jobs, now = [job for job in self._subjobs if job["job"] in raw_ids and job["ran_s"]], time.time()
        tells_cpu = any((job["cpu_time_s"] or 0) >= _MIN_TELLING_CPU_S for job in jobs)
        return {
            job["job"]: {
                "cpu_time_s": (job["cpu_time_s"] or 0) / job["ran_s"] * (now - job["start"]) if tells_cpu else None,
                "peak_memory_bytes": job["peak_memory_bytes"],
            }
            for job in jobs
        }

    def resubmit_option(self, tasks: Sequence[int]) -> str:
        """qsub takes one range at a time, of at least two indices."""
        spans = task_ranges(tasks).split(",")
        return "; ".join(
            f"qsub -J {span} ..." if "-" in span else f"qsub -v PBS_ARRAY_INDEX={span} ..." for span in spans
        )

    def for_flag(self, flag: Flag, status: JobStatus) -> Remedy | None:
        if flag.action is Action.ADD_MEMORY and self._subjobs and (memory_mb := self._subjobs[0]["memory_mb"]):
            return Remedy(f"next time, in select: mem={2 * memory_mb / self._subjobs[0]['nodes']:.0f}mb")
        return None

    def for_alert(self, alert: Alert) -> str | None:
        if not alert.needed:
            return None
        if alert.kind is Failure.MEMORY:
            return f"next time, in select: mem={math.ceil(alert.needed / 2**20)}mb over all its chunks"
        walltime = f"-l walltime={spell_walltime(alert.needed)}"
        if all(job["end"] for job in self._subjobs):
            return f"next time: qsub {walltime} ..."
        return f"qalter {walltime} {shlex.quote(self._name)}  # as an operator; or else submit again with it"

    def _listing(self, *, history: bool) -> Listing:
        self._subjobs = self._pbs.jobs(self._name, history=history).drop_nulls("task").to_dicts()
        listing = Listing([], [], [], self._subjobs[0]["name"] if self._subjobs else None)
        for job in self._subjobs:
            task = int(job["task"])
            if job["start"] is None:
                (listing.dropped if job["end"] else listing.pending).append(range(task, task + 1))
                continue
            attempt = ArrayAttempt(
                task=task,
                raw_id=job["job"],
                state=TaskState(TASK_STATES.get(job["state"], TaskState.UNKNOWN)),
                start=job["start"],
                end=job["end"],
                nodes=job["machine"] or "",
                message=job["message"] or ("walltime" if job["state"] == JobState.TIMEOUT else ""),
                is_suspended=job["suspended"],
                limit_s=job["limit_s"],
                memory_limit_bytes=job["memory_mb"] and job["memory_mb"] * 2**20,
            )
            listing.attempts.append(attempt)
        return listing
