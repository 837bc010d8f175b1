"""Slurm's words for the analysis of a run, and its requests as #SBATCH lines."""

import re
from collections.abc import Sequence

from jobcast.core.explanations import Change, FindingKind, RunFinding, SizedRequest, Trouble
from jobcast.core.runs import Engine
from jobcast.core.text import printable

SACCT_FIELDS = (
    "JobID,JobName,Partition,Submit,Eligible,Start,End,Elapsed,Suspended,State,ExitCode,NodeList,NTasks,Timelimit,"
    "ReqTRES,AllocTRES,TotalCPU,MaxRSS,MaxDiskRead,MaxDiskWrite,TRESUsageInAve,WorkDir"
)


class SlurmEngine(Engine):
    stage_word, stages_word = "job", "jobs"
    how_to_record = f"run `sacct -DP --format={SACCT_FIELDS}`, without -X"

    def change_for(self, trouble: Trouble) -> Change | None:
        if trouble.kind is FindingKind.SLOW_MACHINE and re.fullmatch(r"[\w.-]+", trouble.machine or ""):
            return Change(f"exclude {trouble.machine}", {"--exclude": str(trouble.machine)})
        if trouble.kind is FindingKind.QUEUEING and trouble.slots:
            return Change(f"let {trouble.slots:,} tasks run at once: a higher % in --array, or a partition with room")
        return None

    def config(self, requests: Sequence[SizedRequest], findings: Sequence[RunFinding]) -> str:
        excluded = ",".join(each.settings["--exclude"] for each in findings if "--exclude" in each.settings)
        lines = ["# Written by jobcast explain. Put each job's lines in its script, in place of the old ones."]
        for request in requests:
            options = {
                "cpus-per-task": request.cpus,
                "mem": request.memory_bytes and f"{request.memory_bytes >> 20}M",
                "time": request.limit_s and f"{request.limit_s // 3600}:{request.limit_s // 60 % 60:02}:00",
                "exclude": excluded,
            }
            lines += ["", f"# Job {printable(request.stage)}"]
            lines += [f"#SBATCH --{name}={value}" for name, value in options.items() if value]
        return "\n".join(lines) + "\n"
