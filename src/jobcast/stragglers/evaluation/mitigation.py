"""What acting on flags would have gained: Algorithms 3 and 4 of the Agatha paper, and backup copies.

Tasks keep their recorded starts, so a machine that is freed early does not pull later tasks forward.
"""

import heapq
import zlib
from dataclasses import dataclass

import numpy as np
import polars as pl

from jobcast.runtime.compiled import kernel
from jobcast.stragglers.evaluation.scores import exact_mean
from jobcast.stragglers.recording import SUCCEEDED
from jobcast.stragglers.rows import Floats

DRAWS = 100
_END, _START, _FLAG = range(3)
_SAVING_SCHEMA = pl.Schema({"job": pl.String(), "cut": pl.Float64(), "extra_work": pl.Float64()})


@dataclass(frozen=True)
class Policy:
    keep_original: bool
    """A backup copy races the original, and the loser is killed. A relaunch kills the original at once."""
    fresh: bool
    """The new attempt draws its run time from the job's, as the paper assumes. Otherwise it takes as long again."""
    machines: int | None = None
    """With a limit, a flagged task waits until fewer machines than this are busy."""

    @property
    def action(self) -> str:
        return "backup copy" if self.keep_original else "relaunch"

    @property
    def assumption(self) -> str:
        return "fresh duration" if self.fresh else "as long again"


POLICIES = tuple(Policy(keep_original, fresh) for keep_original in (True, False) for fresh in (True, False))


@dataclass(frozen=True)
class Saving:
    cut: float  # In completion time, as a share of what it was.
    extra_work: float  # Net of the work saved, as a share of what it was.


def simulate(attempts: pl.DataFrame, policy: Policy, *, draws: int = DRAWS, seed: int = 0) -> Saving:
    """The mean over jobs of acting on every flag. `attempts` comes from `scores.outcomes`."""
    return mean_saving(job_savings(attempts, policy, draws=draws, seed=seed))


def job_savings(attempts: pl.DataFrame, policy: Policy, *, draws: int = DRAWS, seed: int = 0) -> pl.DataFrame:
    """Each job draws its own random numbers, so its saving is the same among any other jobs."""
    savings = []
    for job in attempts.filter(SUCCEEDED).select("job", "start", "end", "flag_age_s").partition_by("job"):
        name, start, end = job["job"][0], job["start"].to_numpy(writable=True), job["end"].to_numpy(writable=True)
        flag = start + job["flag_age_s"].fill_null(np.inf).to_numpy()
        if (end > start).any():
            random = np.random.default_rng([seed, zlib.crc32(name.encode())])
            is_random = policy.fresh and (flag < end).any()
            trials = [_trial(start, end, flag, policy, random) for _ in range(draws if is_random else 1)]
            savings.append((name, *np.mean(trials, axis=0).tolist()))
    return pl.DataFrame(savings, schema=_SAVING_SCHEMA, orient="row")


def mean_saving(savings: pl.DataFrame) -> Saving:
    return Saving(exact_mean(savings["cut"]) or 0.0, exact_mean(savings["extra_work"]) or 0.0)


def _trial(
    start: Floats, end: Floats, flag: Floats, policy: Policy, random: np.random.Generator
) -> tuple[float, float]:
    duration_s = end - start
    again_s = duration_s[random.integers(len(start), size=len(start))] if policy.fresh else duration_s
    launch = flag
    if policy.machines is not None:
        launch = _launch_times(start, end, flag, again_s, policy.machines, policy.keep_original)
    return _saving(start, end, launch, again_s, policy.keep_original)


@kernel
def _saving(start: Floats, end: Floats, launch: Floats, again_s: Floats, keep_original: bool) -> tuple[float, float]:
    first, last, new_last, work_s, extra_s = np.inf, -np.inf, -np.inf, 0.0, 0.0
    for task in range(len(start)):
        new_end = end[task]
        if launch[task] < end[task]:
            new_end = min(launch[task] + again_s[task], end[task] if keep_original else np.inf)
            extra_s += new_end - end[task] + keep_original * (new_end - launch[task])
        first, last, new_last = min(first, start[task]), max(last, end[task]), max(new_last, new_end)
        work_s += end[task] - start[task]
    return (last - new_last) / (last - first), extra_s / work_s


@kernel
def _launch_times(
    start: Floats, end: Floats, flag: Floats, again_s: Floats, machines: int, keep_original: bool
) -> Floats:
    """Flagged tasks get free machines in turn. A killed task's machine rests until its copy ends."""
    events = [(start[task], _START, task) for task in range(len(start))]
    events += [(flag[task], _FLAG, task) for task in range(len(start)) if flag[task] < end[task]]
    heapq.heapify(events)
    ends, launch = end.copy(), np.full(len(start), np.inf)
    held = np.zeros(len(start), np.int64)
    waiting, first, last, busy = np.empty(len(start), np.int64), 0, 0, 0
    while events:
        now, kind, task = heapq.heappop(events)
        if kind == _START:
            held[task], busy = 1, busy + 1
            heapq.heappush(events, (end[task], _END, task))
        elif kind == _FLAG:
            waiting[last], last = task, last + 1
        elif now == ends[task]:
            held[task], busy = 0, busy - held[task]
        while first < last and busy < machines and not (events and events[0][0] == now):
            task, first = waiting[first], first + 1
            if held[task]:
                launch[task], held[task], busy = now, 2, busy + 1
                ends[task] = min(now + again_s[task], end[task]) if keep_original else now + again_s[task]
                heapq.heappush(events, (ends[task], _END, task))
    return launch
