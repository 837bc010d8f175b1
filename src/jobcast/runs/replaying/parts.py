"""The work that a replay does on each job, which runs wherever a worker is, and adding up what comes of it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace

import polars as pl

from jobcast.core.progress import Progress, silent
from jobcast.core.tasks import SAMPLE_SCHEMA, TASK_SCHEMA, TaskSet
from jobcast.runs.attempts import run_of_tasks
from jobcast.runs.post_mortem import review
from jobcast.runs.replaying.divided_trace import TracePart
from jobcast.stragglers.evaluation.mitigation import POLICIES, job_savings
from jobcast.stragglers.evaluation.replay import play
from jobcast.stragglers.evaluation.scores import clock_scores, finish_errors, job_scores, outcomes, worst_jobs
from jobcast.stragglers.metrics import Glossary
from jobcast.stragglers.settings import MonitorSettings

_JOB_SCHEMA = pl.Schema(
    {"job": pl.String, "too_small": pl.Boolean}
    | dict.fromkeys(("expected", "succeeded", "failed", "running"), pl.Int64)
)


@dataclass(frozen=True)
class Replayed:
    """What one model made of some jobs. Every frame has a `job` column, and none depends on the other jobs."""

    flags: pl.DataFrame
    attempts: pl.DataFrame
    scores: pl.DataFrame
    savings: pl.DataFrame  # With each `policy` as its place in POLICIES.
    jobs: pl.DataFrame
    finishes: pl.DataFrame
    clocks: pl.DataFrame
    slow_jobs: pl.DataFrame
    stragglers: pl.DataFrame
    machines: pl.DataFrame
    ignored: Counter[str]
    counts: Counter[str]  # Of `jobs`, `tasks`, `flags`, jobs `with earlier runs` and tasks `warming up`.

    @classmethod
    def joined(cls, parts: Sequence["Replayed"]) -> "Replayed":
        """In the order of the jobs' names, so that no sum depends on how they were divided."""
        columns = {field.name: [getattr(part, field.name) for part in parts] for field in fields(cls)}
        ignored, counts = (sum(columns.pop(name), Counter[str]()) for name in ("ignored", "counts"))
        frames = {name: pl.concat(each).sort("job", maintain_order=True).rechunk() for name, each in columns.items()}
        return cls(**frames, ignored=ignored, counts=counts)

    def detailing(self, jobs: Iterable[str]) -> "Replayed":
        """Without the rows for single tasks of any other job."""
        wanted = pl.col("job").is_in(list(jobs))
        return replace(self, flags=self.flags.filter(wanted), attempts=self.attempts.filter(wanted))


def replay_part(
    part: TracePart,
    settings: MonitorSettings,
    *,
    is_first: bool,
    max_detailed: int | None,
    reviewed: frozenset[str],
    progress: Progress = silent,
) -> Replayed:
    """Work that is the same for every model is done only for the one that `is_first`. Jobs of engines' runs are
    `reviewed` elsewhere, whole.

    With `max_detailed`, attempts are returned for only that many jobs, and each job's first straggler alone.
    """
    recording, history = part.recording(), part.earlier()
    played = play(recording, settings, earlier=history, finishes=is_first, progress=progress)
    attempts = outcomes(recording, played.flags, settings.threshold)
    jobs = [job for job in recording.jobs if is_first and job.name not in reviewed]
    tasks = pl.concat([job.tasks for job in jobs] or [TASK_SCHEMA.to_frame()])
    samples = pl.concat([job.samples for job in jobs] or [SAMPLE_SCHEMA.to_frame()])
    found = review(run_of_tasks(TaskSet("", tasks, samples), Glossary(settings.causes)), settings, recording.horizon)
    replayed = Replayed(
        flags=played.flags,
        attempts=attempts,
        scores=job_scores(attempts),
        savings=pl.concat(
            job_savings(attempts, policy, seed=settings.seed).with_columns(policy=place)
            for place, policy in enumerate(POLICIES)
        ),
        jobs=pl.DataFrame([asdict(status) for status in played.statuses if is_first], schema=_JOB_SCHEMA),
        finishes=finish_errors(recording, played.finishes),
        clocks=clock_scores(attempts if is_first else attempts.clear()),
        slow_jobs=found.jobs,
        stragglers=found.stragglers.unique("job", keep="first") if max_detailed else found.stragglers,
        machines=found.machines,
        ignored=played.ignored,
        counts=Counter(
            {
                "jobs": len(recording.jobs),
                "tasks": attempts.select("job", "task").n_unique(),
                "flags": len(played.flags),
                "with earlier runs": sum(job.name in history for job in recording.jobs),
                "warming up": found.cold,
            }
        ),
    )
    if max_detailed is None:
        return replayed
    return replace(replayed, attempts=replayed.detailing(worst_jobs(attempts, max_detailed)).attempts)
