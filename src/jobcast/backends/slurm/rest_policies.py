"""The limits on QOSs, accounts and users, from slurmrestd's JSON, respelled as sacctmgr prints them."""

import math
from collections.abc import Iterable

from jobcast.backends.slurm.json_values import at, number, tres_counts
from jobcast.backends.slurm.rest_replies import Record

_FLAGS = {
    "OVERRIDE_PARTITION_QOS": "OverPartQOS",
    "PARTITION_TIME_LIMIT": "PartitionTimeLimit",
    "PARTITION_MAXIMUM_NODE": "PartitionMaxNodes",
    "RELATIVE": "Relative",
}


def as_sacctmgr_replies(qos: list[Record], associations: list[Record], users: list[Record]) -> dict[str, str]:
    names = {str(one["id"]): one["name"] for one in qos if "id" in one}
    return {
        "qos": _table(map(_qos, qos)),
        "association": _table(_association(one, names) for one in associations),
        "user": _table([user["name"], at(user, "default.account")] for user in users),
    }


def _qos(qos: Record) -> list[str | None]:
    most = at(qos, "limits.max")
    return [
        qos["name"],
        ",".join(_FLAGS.get(flag, flag) for flag in qos.get("flags") or ()),
        _count(at(most, "wall_clock.per.job")),
        _tres(at(most, "tres.per.job")),
        _tres(at(qos, "limits.min.tres.per.job")),
        _tres(at(most, "tres.per.user")),
        _count(at(most, "jobs.active_jobs.per.user")),
        _tres(at(most, "tres.per.account")),
        _count(at(most, "jobs.active_jobs.per.account")),
        _tres(at(most, "tres.total")),
        _count(at(most, "active_jobs.count")),
    ]


def _association(association: Record, qos_names: dict[str, str]) -> list[str | None]:
    def qos_name(qos: object) -> str:
        return qos_names.get(str(qos), str(qos or ""))

    most = association.get("max")
    return [
        *(association.get(name) for name in ("account", "user", "partition", "parent_account")),
        ",".join(map(qos_name, association.get("qos") or association.get("QOS") or ())),
        qos_name(at(association, "default.qos")),
        _count(at(most, "jobs.per.wall_clock")),
        _tres(at(most, "tres.per.job")),
        _count(at(most, "jobs.active")),
        _tres(at(most, "tres.total")),
        _count(at(most, "jobs.per.count")),
    ]


def _table(rows: Iterable[list[str | None]]) -> str:
    return "".join(f"{'|'.join(cell or '' for cell in row)}\n" for row in rows)


def _count(value: object) -> str:
    """Of jobs or minutes. It is empty where there is no limit."""
    amount = number(value)
    return f"{amount:.0f}" if amount is not None and 0 <= amount < math.inf else ""


def _tres(entries: object) -> str:
    return ",".join(f"{name}={count}" for name, amount in tres_counts(entries) if (count := _count(amount)))
