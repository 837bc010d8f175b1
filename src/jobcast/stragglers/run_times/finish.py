"""When a job will finish: the rest of it is played out many times, with run times drawn from what it has shown."""

import heapq
import math
from statistics import NormalDist

import numpy as np

from jobcast.core.flags import Interval
from jobcast.runtime.compiled import kernel
from jobcast.stragglers.job import JobTasks
from jobcast.stragglers.rows import SHORTEST_S, Floats, Indices
from jobcast.stragglers.run_times import tails
from jobcast.stragglers.run_times.forecast import RunTimeForecast
from jobcast.stragglers.run_times.symptoms import new_symptoms

_DRAWS = 200
_GOLDEN = (math.sqrt(5) - 1) / 2
_MAX_RUNNING = 128
_WAVES_PLAYED = 4
_POOL = 256
_SURE_SCALES = 4.0
_REACH, _LONGEST_REACH = 0.45, 5.0
"""How far, in logs, a task may run beyond the longest so far: the median and the most."""
_HARMFUL_SHARE, _HARM = 0.7, 0.8
"""The chance that a new symptom costs time, and the median elasticity of run time to it if it does."""
_USUAL_SYMPTOM, _STALLED, _FULL_SYMPTOM_SHARE = math.log(4), math.log(20), 0.4
"""A symptom counts beyond the usual size only where the task is all but stalled, and in a share of the draws."""
_SOONER_SHARE, _LATER_SHARE, _LATER_AGES = 0.28, 0.15, 3.5
"""The chances that the model is wrong: the running tasks end sooner, or need up to this many times their age again."""
_RECENT_SHARE, _MIN_RECENT = 0.1, 3
_PRESENT_WEIGHT = 0.9
_RELAPSE_SHARE = 0.5
"""The chance that the job goes part of the way back from its recent pace to its usual one."""
# Each doubt is the standard deviation of a log-normal factor.
_SCALE_DOUBT, _REACH_DOUBT, _HARM_DOUBT, _LEFT_DOUBT = 1.1, 1.5, 0.5, 0.2
_FEW_SLOTS_DOUBT, _UNSTEADY_DOUBT, _MAX_RATE_DOUBT = 0.5, 0.9, 1.5


def forecast_finish(job: JobTasks, forecast: RunTimeForecast, now: float) -> Interval:
    if job.seen == job.size and not len(job.running):
        return Interval(job.last_end, job.last_end, job.last_end)
    random = np.random.default_rng(0)
    future = _Future(job, forecast, now, random)
    running_s = future.last_of_running() - now
    pending_s = future.last_of_pending() - now if job.seen < job.size else 0.0
    # That the model may be wrong widens the interval, and is no reason to move its middle.
    later, sooner = _levels(random) / _LATER_SHARE, _levels(random) / _SOONER_SHARE
    longer_s = (later < 1) * later * _LATER_AGES * job.ages_s(now).max(initial=0)
    doubted_s = np.maximum(np.maximum(running_s, longer_s) * sooner.clip(max=1), pending_s)
    low_s, high_s = np.quantile(doubted_s * random.lognormal(0, _LEFT_DOUBT, _DRAWS), [0.05, 0.95]).tolist()
    left_s = float(np.median(np.maximum(running_s, pending_s)[future.is_usual]))
    return Interval(now + min(low_s, left_s), now + left_s, now + max(high_s, left_s))


class _Future:
    """Every array has one row per draw."""

    def __init__(self, job: JobTasks, forecast: RunTimeForecast, now: float, random: np.random.Generator) -> None:
        self._job = job
        self._forecast = forecast
        self._now = now
        self._random = random
        # The tail decides the finish, and it is the part that the finished tasks show least.
        self._stretch = random.lognormal(0, _SCALE_DOUBT, (_DRAWS, 1))
        self._reach = np.minimum(_REACH * random.lognormal(0, _REACH_DOUBT, (_DRAWS, 1)), _LONGEST_REACH)
        run_s = np.concatenate([job.finished.duration_s, job.ages_s(now), [forecast.model.typical_s]])
        self._log_longest = math.log(run_s.max())
        self._symptoms = new_symptoms(job, forecast)
        self.is_usual = np.arange(_DRAWS) >= _FULL_SYMPTOM_SHARE * _DRAWS
        # The finish hangs on this draw, so it is spread evenly over any run of draws, by steps of the golden ratio.
        levels = (np.arange(1, _DRAWS + 1)[:, None] * _GOLDEN % 1) / _HARMFUL_SHARE
        doubts = np.vectorize(NormalDist(0, _HARM_DOUBT).inv_cdf)(levels % 1)
        self._harm = (levels < 1) * _HARM * np.exp(doubts)

    def last_of_running(self) -> Floats:
        """Of very many tasks, the slowest are drawn singly, and each of the others as the last of a group."""
        running = self._job.running
        feared_s = self._forecast.duration_s(0.8) * np.exp(self._symptoms)
        order = np.argsort(-(running.start + feared_s), kind="stable")
        bounds = np.arange(len(order) + 1)
        if len(order) > _MAX_RUNNING:
            bounds = np.unique(np.geomspace(1, len(order) + 1, _MAX_RUNNING).round().astype(np.intp)) - 1
        rows = order[bounds[:-1]]
        ends = running.start[rows] + self._draw_s(rows, np.diff(bounds))
        last: Floats = ends.max(axis=1, initial=self._now)
        return last

    def last_of_pending(self) -> Floats:
        """Tasks yet to start take slots as they come free. Their number starts from the recent one."""
        job, now, random = self._job, self._now, self._random
        rows = np.arange(0, len(job.running), len(job.running) // _MAX_RUNNING + 1)
        running_s = self._draw_s(rows, 1)
        pool_s = self._pool_s(running_s)
        usually_busy, lately_busy = _mean_busy(job, job.first_start, now), _mean_busy(job, _recent_start(job), now)
        surge = math.log((len(job.running) + 1) / (lately_busy + 1))
        busy = lately_busy * math.exp(_PRESENT_WEIGHT * surge)
        slots = min(max(round(busy), 1), _MAX_RUNNING)
        pending = (job.size - job.seen) * min(slots / busy, 1)
        played = min(math.ceil(pending), _WAVES_PLAYED * slots)
        free_s = np.zeros((_DRAWS, slots))
        if len(rows):
            taken = np.linspace(0, len(rows) - 1, min(slots, len(rows))).astype(np.intp)
            free_s[:, : len(taken)] = (job.running.start[rows] + running_s - now)[:, taken]
        durations_s = np.take_along_axis(pool_s, random.integers(_POOL, size=(_DRAWS, played)), axis=1)
        skipped_s = max(pending - played, 0) * pool_s.mean() / slots
        left_s = _last_end(free_s, durations_s) + skipped_s
        sampling = pool_s.std() / pool_s.mean() / math.sqrt(job.seen)
        doubts = (sampling, _UNSTEADY_DOUBT * surge, _FEW_SLOTS_DOUBT / math.sqrt(1 + usually_busy))
        doubt = min(math.hypot(*doubts), _MAX_RATE_DOUBT)
        relapse = (busy / usually_busy) ** (random.random(_DRAWS) * (random.random(_DRAWS) < _RELAPSE_SHARE))
        finishes: Floats = now + left_s / min(busy, 1) * relapse * random.lognormal(0, doubt, _DRAWS)
        return finishes

    def _pool_s(self, running_s: Floats) -> Floats:
        """Run times of all tasks so far. Those that finished would be too short on their own."""
        job = self._job
        finished = round(_POOL * job.succeeded / (job.succeeded + len(job.running)))
        parts = [self._random.choice(job.finished.duration_s, (_DRAWS, finished))] if finished else []
        if finished < _POOL:
            parts.append(running_s[:, self._random.integers(running_s.shape[1], size=_POOL - finished)])
        return np.concatenate(parts, axis=1)

    def _draw_s(self, rows: Indices, group_sizes: Indices | int) -> Floats:
        """Run times of running tasks, each as the longest of a group of tasks like it."""
        forecast = self._forecast
        levels = np.minimum(self._random.random((_DRAWS, len(rows))) ** (1 / group_sizes), 1 - 1e-12)
        location = forecast.sober_location[rows]
        scale, log_age = forecast.scale[rows], forecast.log_age[rows]
        symptoms = self._symptoms[rows]
        symptoms = np.where(self.is_usual[:, None] | (symptoms < _STALLED), symptoms.clip(max=_USUAL_SYMPTOM), symptoms)
        harmed = np.where(symptoms > 0, math.log(forecast.model.typical_s) + self._harm * symptoms, -np.inf)
        location = np.maximum(location, harmed)
        # Beyond the longest run so far, and what the model is sure of, the tail is a guess that all tasks share.
        known = np.maximum(self._log_longest, location - _SURE_SCALES * scale)
        scale = scale * self._stretch
        log_s = np.maximum(location + scale * tails.beyond((log_age - location) / scale, levels), log_age)
        excess = np.maximum(log_s - known, 0)
        durations_s: Floats = np.exp(log_s - excess + self._reach * np.tanh(excess / self._reach))
        return durations_s


def _levels(random: np.random.Generator) -> Floats:
    """Evenly spread from 0 to 1, one for each draw, so that a rare case gets exactly its share."""
    return (random.permutation(_DRAWS) + 0.5) / _DRAWS


def _recent_start(job: JobTasks) -> float:
    """When the first of the finished tasks that count as recent started."""
    recent = max(round(_RECENT_SHARE * len(job.finished)), _MIN_RECENT)
    return float(np.sort(job.finished.start)[-recent]) if recent <= len(job.finished) else job.first_start


def _mean_busy(job: JobTasks, since: float, now: float) -> float:
    """The mean number of tasks that ran at once."""
    if now - since <= SHORTEST_S:
        return max(len(job.running), 1)
    finished_s = (job.finished.duration_s - np.maximum(since - job.finished.start, 0)).clip(min=0).sum()
    busy_s = finished_s * job.finished_weight + np.minimum(job.ages_s(now), now - since).sum()
    return max(float(busy_s), SHORTEST_S) / (now - since)


@kernel
def _last_end(free_s: Floats, durations_s: Floats) -> Floats:
    ends = np.zeros(len(free_s))
    for draw in range(len(free_s)):
        free = list(free_s[draw])
        heapq.heapify(free)
        for duration_s in durations_s[draw]:
            ends[draw] = max(ends[draw], free[0] + duration_s)
            heapq.heapreplace(free, free[0] + duration_s)
    return ends
