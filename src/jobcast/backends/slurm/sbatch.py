"""What a batch script, or the same options on a command line, asks for."""

import math
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jobcast.backends.slurm import fields
from jobcast.core.durations import MINUTE_S
from jobcast.core.errors import InputError, UsageError
from jobcast.core.requests import Request

MAX_SCRIPT_BYTES = 4 * 2**20  # Slurm's own default limit.
MAX_DIRECTIVE_CHARACTERS = 10_000
MAX_COUNT = 10**9

Options = dict[str, Any]
"""Values by sbatch's long name. `cpus`, the total, is jobcast's own."""


class Script(NamedTuple):
    options: Options
    remarks: list[str]


class _Gpus(NamedTuple):
    amount: float
    type: str | None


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
        return _Gpus(*fields.parse_gpus(text))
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


_READERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("ntasks", "cpus-per-task", "cpus-per-gpu", "ntasks-per-node", "ntasks-per-gpu"), _count),
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task"), _gpus),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), _memory_mb),
    **dict.fromkeys(("account", "qos", "job-name", "reservation"), str),
    "cpus": _count,
    "nodes": _node_range,
    "gres": _gres,
    "tres-per-task": _per_task,
    "time": _limit_s,
    "constraint": _constraint,
    "partition": lambda text: tuple(text.split(",")),
    "exclusive": lambda text: not text,  # `=user` and the like still share the node.
}
_IGNORED = ("array", "begin", "dependency", "exclude", "hold", "licenses", "nodelist", "time-min")
_NO_VALUE = ("exclusive", "hold")
_SHORT_NAMES = dict(
    pair.split("=")
    for pair in (
        *("A=account", "a=array", "b=begin", "C=constraint", "c=cpus-per-task", "d=dependency", "G=gpus", "H=hold"),
        *("J=job-name", "L=licenses", "N=nodes", "n=ntasks", "p=partition", "q=qos", "t=time", "w=nodelist"),
        "x=exclude",
    )
)
# The options that one on the command line replaces in a script.
_REPLACES = {"cpus": "ntasks|cpus", "gpus": "gres|gpus", "gres": "gpus", "mem": "mem"}


def read_script(path: Path) -> Script:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise InputError(str(path), error.strerror or "cannot be read") from error
    if len(data) > MAX_SCRIPT_BYTES:
        raise InputError(str(path), f"it is too large for a batch script, at over {MAX_SCRIPT_BYTES // 2**20} MiB")
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    script = parse_script(text, str(path))
    return script._replace(options={"job-name": path.name} | script.options)


def parse_script(text: str, source: str) -> Script:
    lines = re.split(r"\r\n?|\n", text)
    if "\0" in text[:4096] or not (text.lstrip().startswith("#!") or "#SBATCH" in text):
        raise InputError(source, "it is not a batch script: it has neither a #! line nor #SBATCH lines")
    options: Options = {}
    ignored: set[str] = set()
    remarks, commands_began = [], False
    for number, line in enumerate(lines, start=1):
        if not line.startswith("#SBATCH"):
            commands_began |= bool(line.strip()) and not line.lstrip().startswith("#")
        elif commands_began:
            remarks.append(f"Like sbatch, jobcast ignores #SBATCH lines after the first command (line {number}).")
            break
        else:
            try:
                for name, value in _directives(line.removeprefix("#SBATCH")):
                    if name in _IGNORED:
                        ignored.add(f"--{name}")
                    else:
                        options[name] = _read(name, value)
            except ValueError as error:
                raise InputError(source, str(error), number) from error
    if ignored:
        remarks.append(f"The forecast is for one job that is free to start, without {', '.join(sorted(ignored))}.")
    return Script(options, remarks)


def build_request(flags: Mapping[str, str | None], script: Options | None = None) -> Request:
    """`flags` are the text of options on a command line, which take the place of the script's."""
    options = dict(script or {})
    for flag, text in flags.items():
        if flag not in _READERS:
            raise UsageError(f"there is no option {flag!r}; choose from {', '.join(sorted(_READERS))}")
        if text is not None:
            options = {name: value for name, value in options.items() if not re.match(_REPLACES.get(flag, "$^"), name)}
            try:
                options[flag] = _read(flag, text.strip())
            except ValueError as error:
                raise UsageError(str(error)) from error
    return _request(options)


def _read(name: str, text: str) -> object:
    try:
        return _READERS[name](text)
    except ValueError as error:
        raise ValueError(f"--{name} takes {error}, not {text[:40]!r}") from error


def _directives(text: str) -> Iterator[tuple[str, str]]:
    """The options that bear on a job's start. Like sbatch, this takes any unique beginning of a name."""
    if len(text) > MAX_DIRECTIVE_CHARACTERS:
        raise ValueError(f"the line is longer than {MAX_DIRECTIVE_CHARACTERS:,} characters")
    try:
        words = shlex.split(text, comments=True)
    except ValueError:
        raise ValueError("a quotation is not closed") from None
    if words[:1] in (["hetjob"], ["packjob"]):
        raise ValueError("heterogeneous jobs cannot be forecast before they are submitted")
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
    return Request(
        cpus=get("cpus") or cpus_for_gpus or tasks * get("cpus-per-task", 1) or None,
        cpus_per_task=get("cpus-per-task", 1),
        tasks_per_node=None if cpus_for_gpus else get("ntasks-per-node"),
        nodes=least_nodes,
        most_nodes=most_nodes or (None if cpus_for_gpus else tasks) or None,
        gpus=gpus,
        gpus_per_node=per_node.amount,
        gpu_type=per_job.type or per_node.type or per_task.type,
        memory_per_node_mb=get("mem"),
        memory_per_cpu_mb=get("mem-per-cpu"),
        memory_per_gpu_mb=get("mem-per-gpu"),
        limit_s=get("time"),
        exclusive=get("exclusive", False),
        partitions=get("partition", ()),
        constraint=get("constraint"),
        reservation=get("reservation"),
        qos=get("qos"),
        account=get("account"),
        name=get("job-name"),
    )
