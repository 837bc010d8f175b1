"""The setting of nextflow.config that follows a flag's advice. Nextflow takes no orders while it runs."""

import re

from jobcast.core.flags import Action, Flag, JobStatus
from jobcast.core.task_feeds import Remedy

_PLAIN = re.compile(r"[\w:.-]+")


class NextflowRemedies:
    can_act = False

    def for_flag(self, flag: Flag, status: JobStatus) -> Remedy | None:
        if not _PLAIN.fullmatch(flag.job + (flag.machine or "")):
            return None
        if flag.action is Action.EXCLUDE_MACHINE:
            return Remedy(f"in nextflow.config, on Slurm: process.clusterOptions = '--exclude={flag.machine}'")
        if flag.action is Action.ADD_MEMORY:
            process = flag.job.rpartition("/")[2]
            return Remedy(f"in nextflow.config: process {{ withName: '{process}' {{ memory = MORE }} }}")
        return None
