"""Nextflow's words for the analysis of a run, and its requests as a config file."""

import re
from collections.abc import Mapping, Sequence

from jobcast.core.explanations import Change, FindingKind, RunFinding, SizedRequest, Trouble
from jobcast.core.runs import Engine

_HEADER = """\
// Written by jobcast explain. Give it to nextflow run with -c.
// A task that is killed runs again: with more time after exit code 140 or 143, and otherwise with more memory.
process {
"""
_RETRIES = ("errorStrategy = { task.exitStatus in ((130..145) + 104) ? 'retry' : 'finish' }", "maxRetries = 3")
_TIMED_OUT = "task.exitStatus in [140, 143]"


class NextflowEngine(Engine):
    stage_word, stages_word = "process", "processes"
    how_to_record = "add {missing} to trace.fields"
    field_names: Mapping[str, str] = {
        "submit": "submit",
        "start": "start, complete",
        "machine": "hostname",
        "cores": "cpus",
        "memory_limit_bytes": "memory",
        "limit_s": "time",
        "cpu_pct": "%cpu",
        "peak_memory_bytes": "peak_rss",
        "read_bytes": "rchar",
    }

    def change_for(self, trouble: Trouble) -> Change | None:
        if trouble.kind is FindingKind.IO:
            return Change("put the work folder on faster storage, or let tasks work on a node's disk (scratch)")
        if trouble.kind is FindingKind.QUEUEING and trouble.slots:
            return Change("let twice as many tasks run at once: more nodes, or a higher executor.queueSize or maxForks")
        return None

    def config(self, requests: Sequence[SizedRequest], findings: Sequence[RunFinding]) -> str:
        blocks = []
        for request in (each for each in requests if re.fullmatch(r"[\w:]+", each.stage)):
            lines = [f"cpus = {request.cpus}"] if request.cpus else []
            if request.memory_bytes:
                lines.append(f"memory = {{ {request.memory_bytes >> 20}.MB * ({_TIMED_OUT} ? 1 : task.attempt) }}")
            if request.limit_s:
                lines.append(f"time = {{ {request.limit_s // 60}.m * ({_TIMED_OUT} ? task.attempt : 1) }}")
            body = "".join(f"        {line}\n" for line in (*lines, *_RETRIES))
            blocks.append(f"    withName: '{request.stage}' {{\n{body}    }}\n")
        return "".join([_HEADER, *blocks, "}\n"])
