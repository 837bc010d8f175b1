"""Values as PBS spells them in scripts, replies and logs. Each parser raises `ValueError` with what it expects."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from jobcast.core.requests import MAX_CHUNKS, Chunk

MAX_SUBJOBS = 1_000_000
SETTING_UP_S = 10
"""A job's walltime may fall this far short of the time between its start and end, though it was never suspended."""

# Exit statuses.
WALLTIME_STATUS = -29
KILLED_STATUSES = (265, 271)  # 256 plus SIGKILL or SIGTERM.
FAILURES = {-14: "node_fail", -20: "node_fail", -26: "memory limit", -27: "memory limit"}

_NUMBER = r"\d{1,18}(?:\.\d+)?"
_NOT_FEATURES = ("ncpus", "mem", "ngpus", "host", "vnode", "aoe", "eoe")


def parse_count(value: Any) -> int:
    if not re.fullmatch(r"\d{1,9}", str(value), re.ASCII):
        raise ValueError("a whole number")
    return int(value)


def parse_walltime_s(value: Any) -> float:
    if not re.fullmatch(rf"(\d{{1,9}}:){{0,2}}{_NUMBER}", str(value)):
        raise ValueError("a duration such as 04:00:00")
    return float(sum(float(part) * 60**place for place, part in enumerate(reversed(str(value).split(":")))))


def spell_walltime(seconds: float) -> str:
    return "{:02}:{:02}:00".format(*divmod(math.ceil(seconds / 60), 60))


def parse_size_mb(value: Any) -> float:
    if not (size := re.fullmatch(rf"({_NUMBER})([kmgtp]?)([bw]?)", str(value).lower())):
        raise ValueError("a size such as 16gb")
    return float(size[1]) * 1024.0 ** (" kmgtp".index(size[2] or " ") - 2) * (8 if size[3] == "w" else 1)


def parse_indices(text: str) -> range:
    found = re.fullmatch(r"(\d{1,9})-(\d{1,9})(?::([1-9]\d{0,8}))?", text)
    if not found or not 0 < len(indices := range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))) <= MAX_SUBJOBS:
        raise ValueError(f"a range of up to {MAX_SUBJOBS:,} indices, such as 1-100 or 0-14:2")
    return indices


def features_of(resources: Mapping[str, Any]) -> list[str]:
    """Its words and truth values, as `model=skylake`. Amounts, such as scratch space, are not counted."""
    return [
        f"{name}={word.lower() if word.lower() in ('true', 'false') else word}"
        for name, value in resources.items()
        for word in str(value).strip("\"'").split(",")
        if name not in _NOT_FEATURES and re.fullmatch(r"[A-Za-z][\w.+-]*", word)
    ]


@lru_cache(maxsize=4096)
def parse_select(text: str) -> tuple[Chunk, ...]:
    """`2:ncpus=8:mem=4gb+ngpus=1`, or Torque's `4:ppn=8:gpus=1`, in which a bare word names a kind of node."""
    chunks = []
    for chunk in text.partition("#")[0].split("+"):
        first, *_ = parts = chunk.split(":")
        asked = {name: value for name, _, value in (part.partition("=") for part in parts) if value}
        cpus, memory, gpus = (
            asked.get("ncpus", asked.get("ppn")),
            asked.get("mem"),
            asked.get("ngpus", asked.get("gpus")),
        )
        count = parse_count(first) if first.isdecimal() else 1
        if not count or not all(re.fullmatch(r"[\w.-]+(=[^=]+)?", part) for part in parts):
            raise ValueError("chunks such as 2:ncpus=8:mem=16gb")
        sizes = parse_count(cpus) if cpus else None, parse_size_mb(memory) if memory else None, parse_count(gpus or 0)
        chunks.append(Chunk(count, *sizes, "&".join(features_of(asked)) or None))
    # Some tools write one chunk for each node.
    alike = {(one.cpus, one.memory_mb, one.gpus, one.constraint): 0.0 for one in chunks}
    for one in chunks:
        alike[one.cpus, one.memory_mb, one.gpus, one.constraint] += one.count
    if len(alike) > MAX_CHUNKS:
        raise ValueError(f"at most {MAX_CHUNKS} kinds of chunk")
    return tuple(Chunk(count, *kind) for kind, count in alike.items())


def parse_place(text: str) -> tuple[Literal["free", "scatter", "pack"], bool]:
    """The arrangement, and whether the nodes are the job's alone. `vscatter` lets chunks share a host."""
    words = {word.partition("=")[0] for word in text.lower().split(":")}
    if not words <= {"free", "pack", "scatter", "vscatter", "excl", "exclhost", "shared", "group"}:
        raise ValueError("a placement such as scatter:excl")
    return "scatter" if "scatter" in words else "pack" if "pack" in words else "free", bool(
        words & {"excl", "exclhost"}
    )


def any_constraint(chunks: Sequence[Chunk]) -> str | None:
    """What every node of the job satisfies."""
    kinds = dict.fromkeys(chunk.constraint for chunk in chunks)
    return None if None in kinds else "|".join(f"({kind})" if len(kinds) > 1 else str(kind) for kind in kinds) or None


def vnodes_of(text: str) -> list[str]:
    """Of `(n1:ncpus=8)+(n2[0]:ncpus=4+n2[1]:ncpus=4)`."""
    return re.findall(r"[(+]([^():+]+)", text)
