"""Settings, nodes, partitions and reservations, from `scontrol --oneliner show`."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from jobcast.backends.slurm import fields
from jobcast.backends.slurm.hostlists import expand_hosts
from jobcast.core.cluster import Access, Hardware, Node, Partition, Reservation, Settings

_UNSET = frozenset({"", "(null)", "N/A", "n/a", "NONE", "none", "UNLIMITED", "INFINITE", "Unknown", "None"})
_TAKES_NO_JOBS = re.compile(
    r"(?<![A-Z_])(DOWN|DRAIN(ED|ING)?|FAIL(ING)?|FUTURE|UNKNOWN|ERROR|INVAL(ID_REG|ID)?|NOT_RESPONDING)(?![A-Z_])|\*"
)
_NODE_KEYS = ("CPUEfctv", "CPUTot", "RealMemory", "MemSpecLimit", "Gres", "AvailableFeatures")
_LAYOUT_KEYS = ("Sockets", "CoresPerSocket", "ThreadsPerCore")
_INHERITED = ("MaxMemPerCPU", "MaxMemPerNode", "JobDefaults", "PreemptMode", "PreemptType")


class _Record:
    """One line of `Key=value` pairs. The first of a key counts, since free text comes late in the line."""

    def __init__(self, line: str) -> None:
        self._line = f" {line} "

    def text(self, key: str) -> str | None:
        if (at := self._line.find(f" {key}=")) < 0:
            return None
        at += len(key) + 2
        value = self._line[at : self._line.index(" ", at)]
        return None if value in _UNSET else value

    def number(self, key: str) -> float | None:
        return _number(self.text(key))

    def access(self, kind: str) -> Access:
        allowed = self.text(f"Allow{kind}")
        return Access(None if allowed in (None, "ALL") else _names(allowed), _names(self.text(f"Deny{kind}")))


def parse_settings(text: str) -> Settings:
    """Read `scontrol show config`."""
    return settings_of({key: value.strip() for key, value in reversed(re.findall(r"(?m)^(\w+) *= ?(.*)$", text))})


def settings_of(values: Mapping[str, str]) -> Settings:
    """`values` are by their names in slurm.conf."""
    values = {key: value for key, value in values.items() if value not in _UNSET}
    if "ClusterName" not in values:
        raise ValueError("it names no cluster")
    return Settings(
        name=values["ClusterName"],
        version=values.get("SLURM_VERSION", ""),
        has_accounting=values.get("AccountingStorageType", "").endswith("slurmdbd"),
        enforced=_names(values.get("AccountingStorageEnforce")),
        private=_names(values.get("PrivateData")),
        counts_memory="MEMORY" in values.get("SelectTypeParameters", "").upper(),
        backfills="backfill" in values.get("SchedulerType", "backfill"),
        whole_nodes=values.get("SelectType", "").endswith("linear"),
        default_memory_per_cpu_mb=_number(values.get("DefMemPerCPU")) or None,
        default_memory_per_node_mb=_number(values.get("DefMemPerNode")) or None,
        max_task_index=(_number(values.get("MaxArraySize", "1001")) or 0) - 1,
        takes_qos_lists=fields.release_of(values.get("SLURM_VERSION", "")) >= fields.QOS_LISTS_SINCE,
        spreads_shards="MULTIPLE_SHARING_GRES_PJ" in values.get("SelectTypeParameters", "").upper(),
        own={key: values[key] for key in _INHERITED if key in values},
        scheduler="Slurm",
        privacy_setting="PrivateData",
    )


def parse_nodes(text: str) -> list[Node]:
    return [
        Node(
            name,
            _hardware(*map(record.text, (*_NODE_KEYS, *_LAYOUT_KEYS))),
            _names(record.text("Partitions")),
            up=is_up(record.text("State") or ""),
            planned="PLANNED" in (record.text("State") or ""),
            busy_cpus=record.number("CPUAlloc") or 0,
            busy_memory_mb=record.number("AllocMem") or 0,
            busy_gpus=_gpus(record.text("AllocTRES") or "")[0],
        )
        for name, record in _records(text, "NodeName")
    ]


def is_up(state: str) -> bool:
    """A cloud node does not respond while it is off or starting, and yet takes jobs."""
    return not _TAKES_NO_JOBS.search(state.replace("NOT_RESPONDING", "") if "POWER" in state else state)


def cpus_per_core(cpus: float, sockets: float | None, cores_per_socket: float | None, threads: float | None) -> float:
    """A site may count each core as one CPU, however many threads it has."""
    return max(min(threads or 1, cpus // ((sockets or 1) * (cores_per_socket or 1))), 1)


def gpus_by_type(gres: str) -> tuple[tuple[str, float], ...]:
    gpus: dict[str, float] = defaultdict(float)
    for count, gpu_type in map(_gpus, re.sub(r"\([^()]*\)", "", gres).split(",")):
        if count:
            gpus[gpu_type or ""] += count
    return tuple(sorted(gpus.items()))


def parse_partitions(text: str, settings: Settings) -> dict[str, Partition]:
    return {name: _partition(name, record, settings) for name, record in _records(text, "PartitionName")}


def partition_rules(own: Callable[[str], str | None], settings: Settings) -> dict[str, Any]:
    """The fields of a `Partition` that depend on the cluster's settings too. `own` gives its value of a setting."""

    def memory_mb(kind: str, *of_cluster: float | None) -> Sequence[float | None]:
        sizes = [_number(own(f"{kind}MemPer{unit}")) or None for unit in ("CPU", "Node")]
        return sizes if any(sizes) else of_cluster

    default_mb = memory_mb("Def", settings.default_memory_per_cpu_mb, settings.default_memory_per_node_mb)
    most_mb = memory_mb("Max", *(_number(settings.own.get(f"MaxMemPer{unit}")) for unit in ("CPU", "Node")))
    sharing = own("OverSubscribe") or ""
    per_gpu = dict(re.findall(r"(\w+)PerGPU=(\d+)", f"{settings.own.get('JobDefaults')},{own('JobDefaults')}"))
    mode = own("PreemptMode") or settings.own.get("PreemptMode", "OFF")
    return {
        "preempts": mode not in ("OFF", "GANG", "DISABLED"),
        "tier": _number(own("PriorityTier")) if settings.own.get("PreemptType") == "preempt/partition_prio" else None,
        "whole_nodes": settings.whole_nodes or sharing == "EXCLUSIVE" or own("Exclusive") == "NODE",
        "jobs_per_cpu": int(sharing.removeprefix("FORCE:")) if sharing.startswith("FORCE:") else 1,
        "most_memory_per_cpu_mb": most_mb[0] or math.inf,
        "most_memory_per_node_mb": most_mb[1] or math.inf,
        "default_memory_per_cpu_mb": default_mb[0],
        "default_memory_per_node_mb": default_mb[1],
        "default_memory_per_gpu_mb": _number(per_gpu.get("DefMem")),
        "default_cpus_per_gpu": _number(per_gpu.get("DefCpu")),
    }


def guess_hidden_nodes(partitions_text: str, visible: Sequence[Node]) -> list[Node]:
    """The nodes that partitions list and `scontrol show node` does not: private ones, and cloud nodes that are off."""
    seen = {node.name for node in visible}
    hardware: dict[str, Hardware] = {}
    partitions: dict[str, set[str]] = defaultdict(set)
    for name, record in _records(partitions_text, "PartitionName"):
        count = record.number("TotalNodes") or 0
        if sum(name in node.partitions for node in visible) >= count:
            continue
        tres = fields.parse_tres(record.text("TRES") or "")
        gpus = ((tres.gpu_type or "", math.ceil(tres.gpus / count)),) if tres.gpus else ()
        cpus = math.ceil((record.number("TotalCPUs") or count) / count)
        mean = Hardware(cpus, (tres.memory_mb or math.inf) / count, gpus, guessed=True)
        for host in expand_hosts(record.text("Nodes") or ""):
            if host not in seen:
                hardware.setdefault(host, mean)
                partitions[host].add(name)
    return [Node(host, mean, frozenset(partitions[host])) for host, mean in hardware.items()]


def parse_reservations(text: str) -> list[Reservation]:
    return [
        Reservation(
            name,
            record.number("StartTime") or 0,
            record.number("EndTime") or math.inf,
            frozenset(expand_hosts(record.text("Nodes") or "")),
            fields.parse_tres(record.text("TRES") or "").cpus,
        )
        for name, record in _records(text, "ReservationName")
    ]


def _partition(name: str, record: _Record, settings: Settings) -> Partition:
    state = record.text("State")
    return Partition(
        name,
        is_default=record.text("Default") == "YES",
        hidden=record.text("Hidden") == "YES",
        takes_jobs=state in ("UP", "DOWN"),
        starts_jobs=state in ("UP", "DRAIN"),
        needs_reservation=record.text("ReqResv") == "YES",
        longest_s=fields.parse_limit_s(record.text("MaxTime") or "UNLIMITED") or math.inf,
        default_limit_s=fields.parse_limit_s(limit) if (limit := record.text("DefaultTime")) else None,
        least_nodes=record.number("MinNodes") or 0,
        most_nodes=record.number("MaxNodes") or math.inf,
        most_cpus_per_node=record.number("MaxCPUsPerNode") or math.inf,
        qos=record.text("QoS"),
        accounts=record.access("Accounts"),
        groups=Access(frozenset({"root"})) if record.text("RootOnly") == "YES" else record.access("Groups"),
        job_qos=record.access("Qos"),
        **partition_rules(record.text, settings),
    )


def _records(text: str, key: str) -> Iterator[tuple[str, _Record]]:
    for line in text.split("\n"):
        if line.startswith(f"{key}="):
            yield line[len(key) + 1 :].partition(" ")[0], _Record(line)


@lru_cache(maxsize=4096)
def _hardware(*values: str | None) -> Hardware:
    usable_cpus, cpus, memory, set_aside, gres, features, *layout = values
    memory_mb = (_number(memory) or 0) - (_number(set_aside) or 0)
    return Hardware(
        _number(usable_cpus or cpus) or 0,
        memory_mb,
        gpus_by_type(gres or ""),
        _names(features),
        cpus_per_core=cpus_per_core(_number(cpus) or 0, *map(_number, layout)),
        shards=fields.parse_shards(gres or ""),
    )


@lru_cache(maxsize=4096)
def _gpus(text: str) -> tuple[float, str | None]:
    return fields.parse_gpus(text.replace(":no_consume", "")) if "gpu" in text else (0, None)


@lru_cache(maxsize=4096)
def _names(text: str | None) -> frozenset[str]:
    return frozenset(text.split(",")) if text else frozenset()


def _number(text: str | None) -> float | None:
    return None if text is None else float(text) if text.isdecimal() else fields.parse_count(text)
