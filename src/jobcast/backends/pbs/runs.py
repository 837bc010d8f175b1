"""PBS's ended jobs as a run, with its words, and its requests as #PBS lines."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from jobcast.backends.commands import CommandError
from jobcast.backends.pbs.accounting import pbs_jobs
from jobcast.backends.pbs.fields import spell_walltime
from jobcast.backends.pbs.scheduler import Pbs
from jobcast.core.explanations import Change, FindingKind, RunFinding, SizedRequest, Trouble
from jobcast.core.jobs import SUBMISSION, short_id
from jobcast.core.reading import ReadOptions
from jobcast.core.runs import Engine, Run
from jobcast.core.scheduler import SchedulerOptions
from jobcast.core.text import printable
from jobcast.io.parsing.files import open_sources
from jobcast.io.parsing.read_report import ReadReport
from jobcast.io.parsing.source import Source
from jobcast.io.traces.job_runs import JobRuns

MAX_LOG_DAYS = 31


class PbsEngine(Engine):
    stage_word, stages_word = "job", "jobs"
    how_to_record = "read PBS's accounting log, or its history with `jobcast explain pbs:JOBID`"

    def change_for(self, trouble: Trouble) -> Change | None:
        if trouble.kind is FindingKind.QUEUEING and trouble.slots:
            return Change(f"let {trouble.slots:,} subjobs run at once: a higher % in -J, or a queue with room")
        return None

    def config(self, requests: Sequence[SizedRequest], findings: Sequence[RunFinding]) -> str:
        """`select` is replaced whole, and the rest of it is not known, so its parts come as a comment."""
        lines = ["# Written by jobcast explain. Put each job's lines in its script, in place of the old ones."]
        for request in requests:
            sizes = {"ncpus": request.cpus, "mem": request.memory_bytes and f"{request.memory_bytes >> 20}mb"}
            chunk = ":".join(f"{name}={size}" for name, size in sizes.items() if size)
            lines += ["", f"# Job {printable(request.stage)}", *[f"# In its select: {chunk}"] * bool(chunk)]
            lines += [f"#PBS -l walltime={spell_walltime(request.limit_s)}"] if request.limit_s else []
        return "\n".join(lines) + "\n"


LOGGED_RUNS = JobRuns(partial(pbs_jobs, with_usage=True), PbsEngine())


def remembered_run(target: str) -> Run:
    """The jobs or arrays that `target` names, from PBS's history, or else from the last of its accounting logs."""
    pbs, source = Pbs(SchedulerOptions()), Source.of("", f"pbs:{target}", ReadOptions())
    ids = pbs.parse_ids([target])

    def jobs(sources: Iterator[Source]) -> Iterator[pl.DataFrame]:
        next(sources)
        try:
            yield pl.concat([pbs.job(name, history=True) for name in ids]).unique("job", maintain_order=True)
        except CommandError as error:
            if not (files := pbs.log_files()[-MAX_LOG_DAYS:]):
                raise CommandError(f"{error}; and no accounting log can be read") from error
            names = [re.split(r"[.@]|\[\]", name)[0] for name in ids]
            for rows in LOGGED_RUNS.read(open_sources(files, ReadOptions(), ReadReport())):
                yield rows.filter(SUBMISSION.is_in(names) | short_id(pl.col("job")).is_in(names))

    run = next(JobRuns(jobs, PbsEngine()).whole(iter([source])), None)
    if run is None or run.attempts.is_empty():
        raise CommandError(f"PBS knows no job {target} that has started")
    return run
