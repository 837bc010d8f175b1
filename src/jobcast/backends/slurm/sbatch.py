"""What a batch script, or the same options on a command line, asks for."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from jobcast.backends.scripts import read_directives, script_text
from jobcast.backends.slurm import fields
from jobcast.core.durations import MINUTE_S
from jobcast.core.errors import UsageError
from jobcast.core.requests import ParsedRequest, Request

MAX_COUNT = 10**9
MAX_ARRAY_TASKS = 100_000

Options = dict[str, Any]
"""Values by sbatch's long name. `cpus`, the total, is jobcast's own."""


class Script(NamedTuple):
    parts: list[Options]  # Several for a heterogeneous job.
    remarks: list[str]


class _Gpus(NamedTuple):
    amount: float
    type: str | None
    shards: float = 0


def _count(text: str) -> float:
    if not (re.fullmatch(r"\d{1,10}[kK]?", text) and (count := fields.parse_count(text))) or count > MAX_COUNT:
        raise ValueError("a whole number above 0")
    return count


def _node_range(text: str) -> tuple[float, float]:
    counts = [_count(part) for part in re.split("[-,]", text.partition(":")[0])]
    return min(counts), max(counts)


def _gpus(text: str) -> _Gpus:
    if not re.fullmatch(r"([\w.+-]+:)?\d{1,9}(,([\w.+-]+:)?\d{1,9})*", text):
        raise ValueError("a number of GPUs, such as 4 or a100:4")
    return _gres(",".join(f"gpu:{part}" for part in text.split(",")))


def _gres(text: str) -> _Gpus:
    try:
        return _Gpus(*fields.parse_gpus(text), fields.parse_shards(text))
    except ValueError:
        raise ValueError("a list such as gpu:a100:4") from None


def _per_task(text: str) -> Options:
    """The same as two older options."""
    cpus, gpus = re.search(r"(?:^|,)cpu[=:]([^,]*)", text), _gres(text)
    found = {"cpus-per-task": cpus and _count(cpus[1]), "gpus-per-task": gpus.amount and gpus}
    return {name: value for name, value in found.items() if value}


def _memory_mb(text: str) -> float:
    if not re.fullmatch(r"\d{1,12}(\.\d+)?\s*([kmgt]i?b?)?", text, re.IGNORECASE):
        raise ValueError("a size such as 4000 (MB) or 16G")
    return memory.mb if (memory := fields.parse_memory(text)) else 0


def _limit_s(text: str) -> float:
    if re.fullmatch(r"[0:-]*0|-1|infinite", text, re.IGNORECASE):
        return math.inf
    try:
        seconds = fields.parse_limit_s(text)
    except (ValueError, OverflowError):
        seconds = None
    if seconds is None or not seconds > 0:
        raise ValueError("a time limit such as 4:00:00, 2-00:00:00, 90 (minutes) or 4h")
    return seconds if math.isinf(seconds) else math.ceil(seconds / MINUTE_S) * MINUTE_S


def _constraint(text: str) -> str:
    if not text or any(text.count(pair[0]) != text.count(pair[1]) for pair in ("()", "[]")):
        raise ValueError("features such as intel&(a100|h100)")
    return text


def _array(text: str) -> Options:
    indices, has_throttle, throttle = text.partition("%")
    try:
        tasks = fields.parse_task_ranges(indices.strip("[]"))
        if not all(tasks) or sum(map(len, tasks)) > MAX_ARRAY_TASKS:
            raise ValueError(text)
        most = int(throttle.isdecimal() and throttle[:9]) if has_throttle else 0
    except ValueError:
        raise ValueError(f"up to {MAX_ARRAY_TASKS:,} indices, such as 1-100 or 0-15:4%2") from None
    return {
        "array_tasks": len(set().union(*tasks)),
        "last_task_index": max(one[-1] for one in tasks),
        "throttle": most or None,
    }


def _hint(text: str) -> bool:
    if text not in ("compute_bound", "memory_bound", "multithread", "nomultithread"):
        raise ValueError("compute_bound, memory_bound, multithread or nomultithread")
    return text != "multithread"


def _cluster(text: str) -> str:
    if text == "all" or not re.fullmatch(r"[\w.-]+", text):
        raise ValueError("the name of one cluster, as jobcast asks one at a time")
    return text


_READERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("ntasks", "cpus-per-task", "cpus-per-gpu", "ntasks-per-node", "ntasks-per-gpu"), _count),
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task"), _gpus),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), _memory_mb),
    **dict.fromkeys(("account", "qos", "job-name", "reservation"), str),
    **dict.fromkeys(("cpus", "threads-per-core"), _count),
    "array": _array,
    "hint": _hint,
    "clusters": _cluster,
    "nodes": _node_range,
    "gres": _gres,
    "tres-per-task": _per_task,
    "time": _limit_s,
    "constraint": _constraint,
    "partition": lambda text: tuple(text.split(",")),
    "exclusive": lambda text: text.lower() in ("", "exclusive", "true"),  # `=user` and the like still share the node.
}
_IGNORED = ("begin", "deadline", "dependency", "exclude", "hold", "licenses", "nodelist", "time-min")
_NO_VALUE = ("exclusive", "hold")
_SHORT_NAMES = dict(
    pair.split("=")
    for pair in (
        *("A=account", "a=array", "b=begin", "C=constraint", "c=cpus-per-task", "d=dependency", "G=gpus", "H=hold"),
        *("J=job-name", "L=licenses", "N=nodes", "n=ntasks", "p=partition", "q=qos", "t=time", "w=nodelist"),
        *("M=clusters", "x=exclude"),
    )
)
# The options that one on the command line replaces in a script.
_REPLACES = {"cpus": "ntasks|cpus", "gpus": "gres|gpus", "gres": "gpus"}
_REPLACES |= dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), "mem")
_VARIABLES = {
    "SLURM_HINT": "hint",
    **{
        f"SBATCH_{name.upper().replace('-', '_')}": name
        for name in (
            *("account", "clusters", "constraint", "cpus-per-gpu", "exclusive", "gpus", "gpus-per-node"),
            *("gpus-per-task", "gres", "hint", "job-name", "mem-per-cpu", "mem-per-gpu", "partition", "qos"),
            *("reservation", "threads-per-core", "tres-per-task"),
        )
    },
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_TIMELIMIT": "time",
}
_PASSED_ON = ("account", "job-name", "qos", "reservation", "time")
"""From one part of a heterogeneous job to the next."""


def parse_request(script: Path | None, flags: Mapping[str, str], environment: Mapping[str, str]) -> ParsedRequest:
    """As for sbatch, `flags` from a command line take the place of variables, and those of the script's options."""
    (first, *others), remarks = read_script(script) if script else Script([{}], [])
    variables = [name for name, option in _VARIABLES.items() if environment.get(name) and option not in flags]
    for name in variables:
        first = _with_option(first, _VARIABLES[name], environment[name], f"{name}: ")
    for flag, text in flags.items():
        first = _with_option(first, flag, text)
    if variables:
        remarks.append(f"Like sbatch, jobcast takes options from {', '.join(variables)}.")
    if others and "array" in first:
        raise UsageError("a heterogeneous job cannot be an array")
    parts = [first]
    for own in others:
        parts.append({name: value for name, value in parts[-1].items() if name in _PASSED_ON} | own)
    request = replace(_request(first), other_parts=tuple(map(_request, parts[1:])))
    return ParsedRequest(request, tuple(remarks), first.get("clusters"))


def read_script(path: Path) -> Script:
    script = parse_script(script_text(path), str(path))
    script.parts[0].setdefault("job-name", path.name)
    return script


def parse_script(text: str, source: str) -> Script:
    parts: list[Options] = [{}]
    ignored: set[str] = set()

    def take(words: list[str]) -> None:
        if words[:1] in (["hetjob"], ["packjob"]):
            parts.append({})
        for name, value in _directives(words):
            if name in _IGNORED:
                ignored.add(f"--{name}")
            else:
                parts[-1][name] = _read(name, value)

    remarks = read_directives(text, source, "#SBATCH", "sbatch", take)
    if ignored:
        remarks.append(f"The forecast is for a job that is free to start, without {', '.join(sorted(ignored))}.")
    return Script(parts, remarks)


def _with_option(options: Options, name: str, text: str, origin: str = "") -> Options:
    if name not in _READERS:
        raise UsageError(f"there is no option {name!r}; choose from {', '.join(sorted(_READERS))}")
    kept = {other: value for other, value in options.items() if not re.match(_REPLACES.get(name, "$^"), other)}
    try:
        return kept | {name: _read(name, text.strip())}
    except ValueError as error:
        raise UsageError(f"{origin}{error}") from error


def _read(name: str, text: str) -> object:
    try:
        return _READERS[name](text)
    except ValueError as error:
        raise ValueError(f"--{name} takes {error}, not {text[:40]!r}") from error


def _directives(words: list[str]) -> Iterator[tuple[str, str]]:
    """The options that bear on a job's start. Like sbatch, this takes any unique beginning of a name."""
    known = [name for name in (*_READERS, *_IGNORED) if name != "cpus"]
    while words:
        word = words.pop(0)
        if word.startswith("--"):
            spelled, has_value, value = word[2:].partition("=")
            spelled = spelled.replace("tasks-per-node", "ntasks-per-node") if spelled.startswith("tasks") else spelled
            names = [spelled] if spelled in known else [name for name in known if name.startswith(spelled)]
            if len(names) > 1:
                raise ValueError(f"--{spelled} could mean --{' or --'.join(names[:3])}")
        elif word.startswith("-") and word[1:2] in _SHORT_NAMES:
            names, has_value, value = [_SHORT_NAMES[word[1]]], word[2:], word[2:]
        else:
            continue
        for name in names:
            if not has_value and name not in _NO_VALUE:
                if not words:
                    raise ValueError(f"--{name} needs a value")
                value = words.pop(0)
            yield name, value


def _request(options: Options) -> Request:
    options = options.get("tres-per-task", {}) | options
    get, none = options.get, _Gpus(0, None)
    least_nodes, most_nodes = get("nodes", (1, None))
    per_job, per_task = get("gpus", none), get("gpus-per-task", none)
    per_node = get("gpus-per-node") or get("gres", none)
    tasks = get("ntasks") or get("ntasks-per-gpu", 0) * (per_job.amount or per_node.amount * least_nodes)
    all_tasks = tasks or least_nodes * get("ntasks-per-node", 1)
    gpus = per_job.amount or per_task.amount * all_tasks
    cpus_for_gpus = get("cpus-per-gpu", 0) * (gpus or per_node.amount * least_nodes)
    # One CPU for a task, if it is asked for, overrules a partition's default for each GPU.
    lone_cpus = all_tasks if get("cpus-per-task") == 1 and (gpus or per_node.amount) else None
    return Request(
        cpus=get("cpus") or cpus_for_gpus or tasks * get("cpus-per-task", 1) or lone_cpus,
        cpus_per_task=get("cpus-per-task", 1),
        tasks_per_node=None if cpus_for_gpus else get("ntasks-per-node"),
        nodes=least_nodes,
        most_nodes=most_nodes or (None if cpus_for_gpus else tasks) or None,
        gpus=gpus,
        gpus_per_node=per_node.amount,
        gpu_type=per_job.type or per_node.type or per_task.type,
        shards_per_node=get("gres", none).shards,
        memory_per_node_mb=get("mem"),
        memory_per_cpu_mb=get("mem-per-cpu"),
        memory_per_gpu_mb=get("mem-per-gpu"),
        limit_s=get("time"),
        exclusive=get("exclusive", False),
        whole_cores=get("hint", False) or get("threads-per-core") == 1,
        partitions=get("partition", ()),
        constraint=get("constraint"),
        reservation=get("reservation"),
        qos=get("qos"),
        account=get("account"),
        name=get("job-name"),
        **get("array", {}),
    )
