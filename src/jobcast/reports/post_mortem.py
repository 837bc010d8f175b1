"""A post-mortem in words and tables, for a terminal or a page."""

import shlex
from dataclasses import dataclass
from typing import Any

from jobcast.core.durations import format_duration
from jobcast.core.flags import Cause
from jobcast.core.post_mortems import PostMortem
from jobcast.reports.table import Table

_NOTICEABLE_S = 0.05


@dataclass(frozen=True)
class JobStory:
    job: str
    cost: str
    facts: list[tuple[str, str]]
    """Each with its label."""
    options: list[str]
    """The settings to try, as spark-submit takes them."""
    stragglers: Table


def headline(post_mortem: PostMortem) -> str:
    jobs, whole_s = post_mortem.jobs, post_mortem.application_s
    if jobs.is_empty():
        return "No task ran much longer than its siblings."
    found = f"{_count(int(jobs['stragglers'].sum()), 'straggler')} in {_count(len(jobs), _unit(post_mortem))}"
    if whole_s:
        lost_s = float(jobs["lost_s"].sum())
        return f"{found} cost the application {_time(lost_s)} of its {_time(whole_s)} ({lost_s / whole_s:.0%})."
    return f"{found} took {_time(float(jobs['excess_s'].sum()))} more task time than median tasks would have."


def stories(post_mortem: PostMortem, max_jobs: int, max_tasks: int) -> list[JobStory]:
    """Of the costliest jobs."""
    return [_story(post_mortem, job, max_tasks) for job in post_mortem.jobs.head(max_jobs).iter_rows(named=True)]


def rest_note(post_mortem: PostMortem, shown: int) -> str | None:
    if (rest := len(post_mortem.jobs) - shown) <= 0:
        return None
    return f"Stragglers cost less in {_count(rest, 'other ' + _unit(post_mortem))}; --json lists them all."


def _story(post_mortem: PostMortem, job: dict[str, Any], max_tasks: int) -> JobStory:
    slow = post_mortem.stragglers.filter(job=job["job"])
    tasks = f"{job['stragglers']:,} of {job['tasks']:,} tasks"
    up_to = "up to " if job["stragglers"] > 1 else ""
    place = f" on {machine}" if (machine := slow["machine"][0]) and job["cause"] != Cause.SLOW_MACHINE else ""
    facts = {
        "query": job["query"],
        "code": job["call_site"],
        "slow": f"{tasks} ran {up_to}{_time(job['slowest_s'])}, against a median of {_time(job['typical_s'])}",
        "why": f"{_why(job)} (task {job['task']}{place})",
        "change": job["advice"],
    }
    rows = [
        [row["task"], row["machine"] or "", _time(row["ran_s"]) + _OUTCOMES.get(row["state"], ""), _why(row)]
        for row in slow.head(max_tasks).iter_rows(named=True)
    ]
    return JobStory(
        job["job"],
        _cost(job),
        [(label, text) for label, text in facts.items() if text],
        [f"--conf {shlex.quote(setting)}" for setting in job["settings"]],
        Table(["task", "machine", "ran", "why"], rows, left=(0, 1, 3)),
    )


_OUTCOMES = {"running": "+", "failed": ", failed", "killed": ", killed"}


def _cost(job: dict[str, Any]) -> str:
    if job["delay_s"] < _NOTICEABLE_S:
        return f"ended no later, but took {_time(job['excess_s'])} more task time"
    late = f"ended {_time(job['delay_s'])} late"
    if job["lost_s"] is None:
        return late
    if job["lost_s"] > job["delay_s"] - _NOTICEABLE_S:
        return f"cost the application {_time(job['lost_s'])}"
    return f"{late} beside other stages, and cost the application {_time(job['lost_s'])}"


def _why(row: dict[str, Any]) -> str:
    return f"{Cause(row['cause']).label}: {row['evidence']}" if row["cause"] else str(row["evidence"])


def _unit(post_mortem: PostMortem) -> str:
    return "job" if post_mortem.application_s is None else "stage"


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if 0 < seconds < 0.1 else format_duration(seconds)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
