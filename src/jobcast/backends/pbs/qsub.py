"""A job's request, from the #PBS lines of a script and the options of `jobcast would`."""

import getopt
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from jobcast.backends.pbs import fields
from jobcast.backends.scripts import read_directives, script_text
from jobcast.core.durations import parse_duration_s
from jobcast.core.errors import InputError, UsageError
from jobcast.core.requests import Chunk, ParsedRequest, Request

_QSUB_OPTIONS = "a:A:c:C:e:fhIj:J:k:l:m:M:N:o:p:P:q:r:R:S:u:v:VW:Xz"
_NAMES = {"-A": "account", "-J": "array", "-N": "job-name", "-q": "queue"}
_SYNONYMS = {
    "partition": "queue",
    "qos": "queue",
    "reservation": "queue",
    "time": "walltime",
}  # To a user of PBS, `-q` names a queue.
_SIZES = ("--cpus", "--ntasks", "--cpus-per-task", "--nodes", "--gpus", "--gres", "--mem", "--mem-per-cpu")
_JOB_WIDE = ("ncpus", "mem", "ngpus")


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]{1,236}", text, re.ASCII):
        raise ValueError("a name of letters, digits and + - _ . only")
    return text


def _array(text: str) -> dict[str, Any]:
    spelled, has_throttle, throttle = text.partition("%")
    indices, most = fields.parse_indices(spelled), fields.parse_count(throttle) if has_throttle else 0
    return {"array_tasks": len(indices), "last_task_index": indices[-1], "throttle": most or None}


def _positive(parse: Callable[[str], float]) -> Callable[[str], float]:
    def read(text: str) -> float:
        if not (amount := parse(text)):
            raise ValueError("more than 0")
        return amount

    return read


_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("account", "queue", "constraint", "clusters", "exclusive"), str),
    **dict.fromkeys(("ncpus", "ngpus", "max_run_subjobs", "--gpus"), fields.parse_count),
    **dict.fromkeys(("--cpus", "--ntasks", "--cpus-per-task", "--nodes"), _positive(fields.parse_count)),
    **dict.fromkeys(("select", "nodes"), fields.parse_select),
    "job-name": _name,
    "array": _array,
    "place": fields.parse_place,
    "walltime": _positive(
        lambda text: parse_duration_s(text) if text[-1:].isalpha() else fields.parse_walltime_s(text)
    ),
    "mem": fields.parse_size_mb,
    **dict.fromkeys(
        ("--mem", "--mem-per-cpu"), _positive(lambda text: fields.parse_size_mb(text + "mb" * text.isdecimal()))
    ),
    "--gres": lambda text: fields.parse_count(text.removeprefix("gpu:")),
}


class _Options:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.left_out: set[str] = set()

    def set(self, name: str, text: str) -> None:
        try:
            self.values[name] = _READERS[name](text)
        except (ValueError, UsageError) as error:
            raise ValueError(f"PBS's {name} takes {error}, not {text[:40]!r}".replace("PBS's --", "--")) from None
        if name == "select":
            if bare := re.search(r"(?:^|[:+])(?!\d+(?:[:+]|$))([^=:+]+)(?:[:+]|$)|:(\d+)(?:[:+]|$)", text):
                raise ValueError(
                    f"in select, {bare[0].strip(':+')[:40]!r} is no resource with a value, such as ncpus=8"
                )
            checked = {*_JOB_WIDE, "mpiprocs", "ompthreads"}
            asked = re.findall(r"(\w+)=([^:+]*)", text)
            self.left_out |= {
                key for key, value in asked if key not in checked and not fields.features_of({key: value})
            }

    def set_resources(self, text: str) -> None:
        for item in re.split(r",\s*(?=[\w-]+=)", text.strip(", ")):
            name, _, value = item.partition("=")
            if not value:
                raise ValueError(f"-l takes resources such as walltime=01:00:00, not {item[:40]!r}")
            if name in (*_JOB_WIDE, "select", "nodes", "place", "walltime"):
                self.set(name, value)
            else:
                self.left_out.add(name)

    def take_directive(self, words: list[str]) -> None:
        try:
            options, rest = getopt.getopt(words, _QSUB_OPTIONS)
        except getopt.GetoptError as error:
            raise ValueError(f"qsub's {error.msg}") from None
        if rest:
            raise ValueError(f"{rest[0][:40]!r} is not an option of qsub")
        for option, text in options:
            if option in _NAMES:
                self.set(_NAMES[option], text)
            elif option == "-l":
                self.set_resources(text)
            elif option == "-P":
                self.values.setdefault("account", text)
            elif throttle := option == "-W" and re.search(r"max_run_subjobs=([^,]*)", text):
                self.set("max_run_subjobs", throttle[1])
            if option in ("-a", "-h") or (option == "-W" and "depend=" in text):
                self.left_out.add(option.replace("-W", "-W depend"))


def parse_request(script: Path | None, flags: Mapping[str, str]) -> ParsedRequest:
    options, remarks = _Options(), []
    if script:
        # qsub lets a directive be indented, and go on after a backslash. The lines keep their numbers.
        directive = re.compile(r"^[ \t]*(#PBS(?:.*\\\n)*.*)", re.MULTILINE)
        text = directive.sub(lambda line: line[1].replace("\\\n", "") + "\n" * line[1].count("\n"), script_text(script))
        remarks = read_directives(text, str(script), "#PBS", "qsub", options.take_directive)
        options.values.setdefault("job-name", script.name)
        if "select" in options.values and (mixed := options.values.keys() & {*_JOB_WIDE, "nodes"}):
            raise InputError(str(script), f"qsub refuses -l {min(mixed)} beside select; put it in the chunks")
    try:
        for flag, text in flags.items():
            name = f"--{flag}" if f"--{flag}" in _SIZES else _SYNONYMS.get(flag, flag)
            if name == "job-name" and re.fullmatch(r"\d+-[\d:%]+", text):  # And `-J` names an array.
                options.set("array", text)
            elif name == "resources":
                options.set_resources(text)
            elif name in _READERS:
                options.set(name, text.strip())
            else:
                raise ValueError(f"--{flag} has no meaning on PBS")
    except ValueError as error:
        raise UsageError(str(error)) from None
    if options.left_out:
        remarks.append(
            f"The forecast is for a job that is free to start, without {', '.join(sorted(options.left_out))}."
        )
    queue, _, server = options.values.get("queue", "").partition("@")
    request = replace(_request(options.values), partitions=tuple(filter(None, queue.split(","))))
    return ParsedRequest(request, tuple(remarks), options.values.get("clusters", server) or None, keeps_partitions=True)


def _request(values: dict[str, Any]) -> Request:
    get = values.get
    arrangement, exclusive = get(
        "place", ("scatter" if "nodes" in values and "select" not in values else "free", False)
    )
    chunks = get("select") or get("nodes") or (Chunk(),)
    if "select" not in values:  # PBS shares the job's totals out among its nodes.
        count = sum(chunk.count for chunk in chunks)
        shares = {ours: get(name) for name, ours in zip(_JOB_WIDE, ("cpus", "memory_mb", "gpus"), strict=True)}
        chunks = tuple(replace(one, **{key: all_ / count for key, all_ in shares.items() if all_}) for one in chunks)
    if constraint := get("constraint"):
        chunks = tuple(replace(chunk, constraint=constraint) for chunk in chunks)
    request = Request(
        chunks=chunks,
        arrangement=arrangement,
        exclusive=exclusive or get("exclusive", "false").lower() != "false",
        constraint=fields.any_constraint(chunks),
        limit_s=get("walltime"),
        account=get("account"),
        name=get("job-name"),
        **get("array", {}),
    )
    request = replace(request, throttle=get("max_run_subjobs") or request.throttle)
    return _resized(request, values) if values.keys() & _SIZES else request


def _resized(request: Request, values: dict[str, Any]) -> Request:
    """Options such as `--cpus` speak of the whole job or of a node, so its chunks give way to their totals."""
    get, chunks = values.get, request.chunks
    cpus = sum(chunk.count * (chunk.cpus or 1) for chunk in chunks)
    memory_mb = sum(chunk.count * (chunk.memory_mb or 0) for chunk in chunks)
    nodes = get("--nodes") or (sum(chunk.count for chunk in chunks) if request.arrangement == "scatter" else 1)
    if "--ntasks" in values or "--cpus-per-task" in values:
        wanted = get("--ntasks", nodes) * get("--cpus-per-task", 1)
    else:
        wanted = math.ceil(cpus / sum(chunk.count for chunk in chunks)) * nodes if "--nodes" in values else cpus
    return replace(
        request,
        chunks=(),
        cpus=get("--cpus", wanted),
        cpus_per_task=get("--cpus-per-task", 1),
        nodes=nodes,
        most_nodes=get("--nodes"),
        gpus=get("--gpus", 0 if "--gres" in values else sum(chunk.count * chunk.gpus for chunk in chunks)),
        gpus_per_node=get("--gres", 0),
        memory_per_node_mb=get("--mem"),
        memory_per_cpu_mb=None if "--mem" in values else get("--mem-per-cpu", memory_mb / cpus),
    )
