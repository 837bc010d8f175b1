"""The setting of nextflow.config that follows a flag's advice. Nextflow takes no orders while it runs."""

import math
import re

from jobcast.core.alerts import Alert, Topic
from jobcast.core.failures import Failure
from jobcast.core.flags import Action, Flag, JobStatus
from jobcast.core.task_feeds import Remedy

_PLAIN = re.compile(r"[\w:.-]+")
_REQUESTS = {Failure.MEMORY: ("memory", "MB", 2**20), Failure.TIME_LIMIT: ("time", "min", 60)}


class NextflowRemedies:
    can_act = False

    def for_flag(self, flag: Flag, status: JobStatus) -> Remedy | None:
        if flag.action is Action.EXCLUDE_MACHINE:
            line = _excluding(flag.machine)
        else:
            line = _setting(flag.job, "memory = MORE") if flag.action is Action.ADD_MEMORY else None
        return Remedy(line) if line else None

    def for_alert(self, alert: Alert) -> str | None:
        if alert.event is Topic.MACHINE:
            return _excluding(alert.machine)
        if alert.kind not in _REQUESTS:
            return None
        name, unit, size = _REQUESTS[alert.kind]
        value = f"'{math.ceil(alert.needed / size)} {unit}'" if alert.needed else "MORE"
        return _setting(alert.job, f"{name} = {value}")


def _excluding(machine: str | None) -> str | None:
    is_plain = _PLAIN.fullmatch(machine or "")
    return f"in nextflow.config, on Slurm: process.clusterOptions = '--exclude={machine}'" if is_plain else None


def _setting(job: str, line: str) -> str | None:
    return f"in nextflow.config: process {{ withName: '{job}' {{ {line} }} }}" if _PLAIN.fullmatch(job) else None
