"""Single values as Slurm spells them. Each parser raises ValueError for text that it cannot read."""

import math
import re
from typing import NamedTuple

from jobcast.io.parsing.value_parsers import UNKNOWN_WORDS, parse_duration_s, parse_number, parse_size_bytes, plain

NO_VALUE = 0xFFFF_FFFE
INFINITE = 0xFFFF_FFFF
HOLD_REASONS = frozenset({"dependency", "dependencyneversatisfied", "jobhelduser", "jobheldadmin", "begintime"})
QOS_LISTS_SINCE = (24, 11)

_MAX_ARRAY_TASKS = 4_000_001
_PER_CPU_FLAG_MB = 2**31


class Tres(NamedTuple):
    """A list of trackable resources, as totals over the job."""

    cpus: float | None = None
    nodes: float | None = None
    gpus: float | None = None
    gpu_type: str | None = None
    memory_mb: float | None = None


class Memory(NamedTuple):
    mb: float
    per: str
    """`job`, `node` or `cpu`."""


def parse_tres(text: str) -> Tres:
    """Read `cpu=8,mem=32G,node=1,gres/gpu:a100=2`. A list that names no GPUs means none."""
    if text.strip().lower() in UNKNOWN_WORDS:
        return Tres()
    if "=" not in text:
        raise ValueError(text)
    amounts = {name.strip().lower(): amount for name, _, amount in (part.partition("=") for part in text.split(","))}
    gpus, gpu_type = parse_gpus(text)
    memory = parse_memory(amounts.get("mem", ""))
    cpus, nodes = (parse_count(amounts.get(name, "")) for name in ("cpu", "node"))
    return Tres(cpus, nodes, gpus, gpu_type, memory.mb if memory else None)


def parse_gpus(text: str) -> tuple[float, str | None]:
    """The number of GPUs in a TRES or GRES list, such as `gres/gpu=2` or `gpu:a100:2`, and their type if it is one."""
    counts: dict[str, float] = {}
    for part in re.sub(r"\([^()]*\)", "", text).split(","):
        if gpu := re.fullmatch(
            r"(?:gres[/:])?gpu(?::([^:=]*[^:=\d][^:=]*|\d+(?=[:=])))?(?:[:=](.+))?", part.strip()[:200]
        ):
            counts[gpu[1] or ""] = counts.get(gpu[1] or "", 0) + (parse_count(gpu[2] or "1") or 0)
    # A TRES list gives typed GPUs twice: under their type, and in the total.
    total = counts.pop("", 0)
    return float(max(total, sum(counts.values()))), next(iter(counts)) if len(counts) == 1 else None


def parse_shards(text: str) -> float:
    """The number of GPU shards in such a list."""
    return parse_gpus(text.replace("gpu", "other").replace("shard", "gpu"))[0]


def release_of(version: str) -> tuple[int, ...]:
    """`26.05.5` gives (26, 5). An unknown one sorts before all others."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def parse_count(text: str) -> float | None:
    """Read `12`, `1.50K` (in units of 1,024), or the least of a range such as `2-4`."""
    spelled = plain(text)
    if count := re.fullmatch(r"(\d+(?:\.\d+)?)([km]?)(?:-\d+[km]?)?", spelled):
        return float(round(float(count[1]) * 1024 ** ("", "k", "m").index(count[2])))
    return parse_number(text)


def parse_memory(text: str) -> Memory | None:
    """Read `32G`, or `4000Mn` and `2Gc` of releases before 21.08. Zero asks for whole nodes, and so is unknown."""
    spelled = plain(text).removesuffix("?")
    per = {"n": "node", "c": "cpu"}.get(spelled[-1:], "job") if spelled not in UNKNOWN_WORDS else "job"
    size = parse_size_bytes(spelled if per == "job" else spelled[:-1], "mb")
    if not size:
        return None
    mb = size / 2**20
    # Some old releases print the flag that means "per CPU" as part of the number.
    return Memory(mb - _PER_CPU_FLAG_MB, "cpu") if _PER_CPU_FLAG_MB < mb < 2 * _PER_CPU_FLAG_MB else Memory(mb, per)


def parse_limit_s(text: str) -> float | None:
    """Read `minutes`, `MM:SS`, `HH:MM:SS` or `days-HH[:MM[:SS]]`. UNLIMITED is infinite, Partition_Limit unknown."""
    spelled = plain(text)
    if days := re.fullmatch(r"(\d+)-(\d+)", spelled):
        return int(days[1]) * 86400.0 + int(days[2]) * 3600
    if spelled.isdecimal():
        return limit_from_minutes(int(spelled))
    return parse_duration_s(text, "s" if ":" in spelled else "min")


def limit_from_minutes(minutes: float) -> float | None:
    return math.inf if minutes >= INFINITE else None if minutes == NO_VALUE or minutes <= 0 else minutes * 60.0


def parse_array_id(text: str) -> tuple[str, int] | None:
    """The array and the number of tasks in `700_3` or a folded `700_[5-40:5,50%4]`. Any other id gives None."""
    array = re.fullmatch(r"(\d+)_(?:(\d+)|\[([^%\]]+)(?:%\d+)?\])", text.strip())
    return (array[1], sum(map(len, parse_task_ranges(array[2] or array[3])))) if array else None


def parse_task_ranges(text: str) -> tuple[range, ...]:
    """Read `1,5-40:5`, or the bit mask, such as `0x3E`, that the accounting database keeps."""
    if text.startswith("0x"):
        return tuple(range(*run.span()) for run in re.finditer("1+", f"{int(text, 16):b}"[::-1]))
    ranges = []
    for part in text.split(","):
        bounds = re.fullmatch(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?", part)
        if not bounds or int(bounds[2] or bounds[1]) > _MAX_ARRAY_TASKS:
            raise ValueError(text)
        ranges.append(range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1, int(bounds[3] or 1)))
    return tuple(ranges)
