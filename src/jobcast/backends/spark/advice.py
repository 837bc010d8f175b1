"""Which of Spark's settings to change about a trouble, given those that the run had. Flags and `explain` share it."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from jobcast.core.explanations import Change
from jobcast.core.flags import Cause
from jobcast.core.task_events import Metrics
from jobcast.core.text import format_bytes

_KIB, _MIB, _GIB = 2**10, 2**20, 2**30
_UNITS = {"k": _KIB, "m": _MIB, "g": _GIB, "t": 2**40, "p": 2**50}
_RESERVED_BYTES = 300 * _MIB
_MAX_GROWTH = 8
_LARGEST_HEAP_BYTES = 64 * _GIB
_ADAPTIVE = "spark.sql.adaptive"
_SKEW = f"{_ADAPTIVE}.skewJoin"
_QUANTILE, _MULTIPLIER = 0.75, 1.5
_SALT = "add a random salt to the hot keys, or handle them apart"


@dataclass(frozen=True, kw_only=True)
class Case:
    """A straggler among its stage's tasks."""

    host: str | None
    metrics: Metrics
    usual: Metrics
    """The medians of the stage's tasks."""
    hosts: int
    """How many ran the application's tasks."""
    is_sql: bool
    joins: bool | None
    """Whether the stage joins shuffled inputs. None if it may."""
    version: str
    settings: Mapping[str, str]
    executor_cores: int | None

    def amount(self, metric: str) -> float:
        return self.metrics.get(metric) or 0.0

    def is_at_least(self, *release: int) -> bool:
        return (tuple(map(int, re.findall(r"\d{1,4}", self.version)[:2])) or release) >= release

    def is_on(self, name: str, default: bool) -> bool:
        return self.settings.get(name, str(default)).strip().lower() == "true"

    def number(self, name: str, default: float) -> float:
        with suppress(ValueError):
            if 0 < (value := float(self.settings.get(name, ""))) < math.inf:
                return value
        return default

    def size_bytes(self, name: str, default: float, plain_unit: int = 1) -> float:
        size = re.fullmatch(r"([1-9]\d{0,18})\s*([kmgtp]?)(b?)", self.settings.get(name, "").strip().lower())
        return int(size[1]) * _UNITS.get(size[2], 1 if size[3] else plain_unit) if size else default


def for_cause(cause: Cause | None, case: Case) -> Change:
    match cause:
        case Cause.DATA_SKEW if _is_shuffle_skew(case):
            return _split_shuffle(case)
        case Cause.DATA_SKEW:
            return _split_files(case)
        case Cause.MEMORY:
            return _add_memory(case)
        case Cause.SLOW_MACHINE:
            return _avoid_host(case)
    return _speculate(case)


def add_tasks(case: Case, slots: int) -> Change:
    text = f"give it {slots:,} tasks, as with repartition({slots}) before the costly step"
    size = case.amount("input_bytes")
    if case.is_sql and case.amount("shuffle_read_bytes") > size:
        settings = {f"{_ADAPTIVE}.coalescePartitions.enabled": "false"}
        if case.number("spark.sql.shuffle.partitions", 200) < slots:
            settings["spark.sql.shuffle.partitions"] = str(slots)
        return Change(f"{text}, or keep its shuffle in that many partitions", settings)
    return Change(f"{text}, or store its input in more files or row groups" if size else text)


def share_gpu_less(case: Case) -> Change:
    name, text = (
        "spark.rapids.sql.concurrentGpuTasks",
        "the GPU's memory ran out, not the heap; make partitions smaller",
    )
    if (tasks := case.number(name, 1)) < 2:
        return Change(text)
    return Change(f"{text}, or let fewer tasks share a GPU", {name: str(int(tasks // 2))})


def _is_shuffle_skew(case: Case) -> bool:
    def excess(metric: str) -> float:
        return case.amount(metric) - (case.usual.get(metric) or 0)

    return excess("shuffle_read_records") > max(excess("input_records"), 0) or excess("shuffle_read_bytes") > max(
        excess("input_bytes"), 0
    )


def _split_shuffle(case: Case) -> Change:
    if not case.is_sql:
        return Change(f"adaptive execution does not apply to RDDs, so {_SALT}")
    if case.joins is False:
        return Change(f"adaptive execution splits only joins and REBALANCE hints, and this is no join, so {_SALT}")
    size, usual = case.amount("shuffle_read_bytes"), case.usual.get("shuffle_read_bytes") or 0.0
    piece = max(usual, size / 16, _KIB)
    threshold = case.size_bytes(f"{_SKEW}.skewedPartitionThresholdInBytes", 256 * _MIB)
    factor = case.number(f"{_SKEW}.skewedPartitionFactor", 5)
    hindrances, settings = [], {}
    if not case.is_on(f"{_ADAPTIVE}.enabled", case.is_at_least(3, 2)):
        hindrances.append("it is switched off")
        settings[f"{_ADAPTIVE}.enabled"] = "true"
    if not case.is_on(f"{_SKEW}.enabled", True):
        hindrances.append("skew joins are off")
        settings[f"{_SKEW}.enabled"] = "true"
    # Spark measures each side of a join alone, and a task's figures are of both, so leave a margin.
    if size < 1.5 * threshold:
        if size <= threshold:
            hindrances.append(f"{format_bytes(size)} is under the threshold of {format_bytes(threshold)}")
        settings[f"{_SKEW}.skewedPartitionThresholdInBytes"] = _setting(min(2 * piece, size / 1.5))
    if size < 1.5 * factor * usual and factor > 2:
        if size <= factor * usual:
            hindrances.append(f"the partition is under {factor:g} times the median")
        settings[f"{_SKEW}.skewedPartitionFactor"] = "2"
    if size < 2 * case.size_bytes(f"{_ADAPTIVE}.advisoryPartitionSizeInBytes", 64 * _MIB):
        settings[f"{_ADAPTIVE}.advisoryPartitionSizeInBytes"] = _setting(piece)
    force = f"{_ADAPTIVE}.forceOptimizeSkewedJoin"
    if not hindrances and case.is_at_least(3, 3) and not case.is_on(force, False):
        hindrances.append("perhaps as that would have needed another shuffle")
        settings[force] = "true"
    if not settings:
        return Change(f"adaptive execution is on and could not split it, so broadcast the small side, or {_SALT}")
    why = f" ({'; '.join(hindrances)})" if hindrances else ""
    if case.joins:
        return Change(f"let adaptive execution split this join's partition, which it left whole{why}", settings)
    return Change(f"{_SALT}; or if this stage is the query's join, let adaptive execution split it{why}", settings)


def _split_files(case: Case) -> Change:
    size, usual = case.amount("input_bytes"), case.usual.get("input_bytes") or 0.0
    if not case.is_sql or size < max(1.3 * usual, _MIB):
        return Change("its partition is larger than the others; call repartition() before the costly step")
    if usual < size / 100:
        return Change(
            "most tasks read next to nothing, so the data lies in a few row groups or files that cannot be split; "
            "write it with a smaller parquet.block.size or in more files, or call repartition() after reading it"
        )
    most = case.size_bytes("spark.sql.files.maxPartitionBytes", 128 * _MIB)
    if size > 1.5 * most:
        return Change(
            f"it read {format_bytes(size)}, though spark.sql.files.maxPartitionBytes is {format_bytes(most)}, so that "
            "cannot be split (gzip, one large row group, or a cached partition); rewrite it, or call repartition()"
        )
    smaller = _setting(min(max(usual, size / 8), most / 2))
    return Change("if it reads files, cut them into smaller splits", {"spark.sql.files.maxPartitionBytes": smaller})


def _add_memory(case: Case) -> Change:
    name = "spark.driver.memory" if _is_local(case) else "spark.executor.memory"
    heap = case.size_bytes(name, _GIB, _MIB)
    slots = max((case.executor_cores or 1) / case.number("spark.task.cpus", 1), 1)
    spilled = case.amount("memory_spill_bytes")
    needed = (spilled + case.amount("peak_memory_bytes")) * slots / case.number("spark.memory.fraction", 0.6)
    wanted = max(needed + _RESERVED_BYTES, 2 * heap)
    trouble = f"it spilled {format_bytes(spilled)}" if spilled else "it was short of memory"
    if on_disk := case.amount("disk_spill_bytes"):
        trouble += f" ({format_bytes(on_disk)} on disk)"
    trouble += f" with {format_bytes(heap)} for {slots:g} {'task' if slots == 1 else 'tasks'} at a time"
    # A larger heap must first get its pages from the system, which costs more than a small spill does.
    if wanted <= min(_MAX_GROWTH * heap, _LARGEST_HEAP_BYTES) and not (spilled and on_disk < _GIB):
        return Change(f"{trouble}; give it more", {name: f"{math.ceil(wanted / _GIB)}g"})
    if case.is_sql and case.amount("shuffle_read_bytes"):
        partitions = _MAX_GROWTH * int(case.number("spark.sql.shuffle.partitions", 200))
        return Change(f"{trouble}; make its partitions smaller", {"spark.sql.shuffle.partitions": str(partitions)})
    return Change(f"{trouble}; call repartition() before the costly step, for smaller partitions")


def _avoid_host(case: Case) -> Change:
    master, host = case.settings.get("spark.master", ""), case.host or ""
    if master.startswith("yarn"):
        excluded = ",".join(filter(None, (case.settings.get("spark.yarn.exclude.nodes"), host)))
        return Change(f"keep executors off {host}", {"spark.yarn.exclude.nodes": excluded})
    if master.startswith("k8s"):
        way = f"find the node of {host} with kubectl get pods -o wide, and kubectl cordon it"
    else:
        way = f"run sbin/stop-worker.sh on {host}" if master.startswith("spark://") else f"take {host} out of use"
    copies = _speculate(case)
    return Change(f"{way}; or {copies.text}", copies.settings) if copies.settings else Change(way)


def _speculate(case: Case) -> Change:
    if _is_local(case) or case.hosts < 2:
        return Change("speculation needs a second host; look at what else ran on this one, and at the task's rows")
    quantile, multiplier = (0.9, 3.0) if case.is_at_least(4) else (_QUANTILE, _MULTIPLIER)
    settings = {} if case.is_on("spark.speculation", False) else {"spark.speculation": "true"}
    text = "let Spark copy slow tasks, if they are safe to run twice" if settings else "let speculation start sooner"
    if case.number("spark.speculation.quantile", quantile) > _QUANTILE:
        settings["spark.speculation.quantile"] = str(_QUANTILE)
    if case.number("spark.speculation.multiplier", multiplier) > _MULTIPLIER:
        settings["spark.speculation.multiplier"] = str(_MULTIPLIER)
    if not settings:
        return Change("speculation is already eager; if the same task is slow in every run, its rows cost more")
    return Change(text, settings)


def _is_local(case: Case) -> bool:
    return re.fullmatch(r"local(\[.*\])?", case.settings.get("spark.master", "")) is not None


def _setting(size_bytes: float) -> str:
    return f"{size_bytes // _MIB:.0f}m" if size_bytes >= 8 * _MIB else f"{max(size_bytes // _KIB, 1):.0f}k"
