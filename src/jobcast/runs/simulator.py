"""The simulator that prices every change: tasks take slots as soon as what they wait for has ended.

It keeps no recorded start. From the record it takes run times, what each task waited for, how many cores each stage
had, and the delays that no task of the run caused.
"""

import heapq
from bisect import insort
from collections import deque
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobcast.core.runs import Run
from jobcast.runs.timeline import Floats, Indices, RunTimeline

_MAX_TASKS, _BUNDLES = 4_000, 500
"""Beyond this many, like tasks of a stage are simulated in bundles."""
_MIN_BUNDLES, _BUNDLES_AT_ONCE = 16, 8
_BUNDLE_SHARE = 0.005
"""Of the run's length, the most that tasks are strung together for."""
_BACKFILL_STAGES = 50
_LEAST_BYTES_PER_CORE = 2**31
_AT_ONCE_S = 1.0
_TELLING_WAIT_SHARE = 0.02
_START_UP_S, _BETWEEN_STAGES_S = 10.0, 1.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Scenario:
    """A change to the run. An array has a value for each row of the timeline."""

    run_time: Floats | float = 1.0
    """As a share of the recorded one. After an attempt with none, its retry follows at once."""
    pieces: Floats | float = 1.0
    cores: Floats | None = None
    memory_bytes: Floats | None = None
    slots: float = 1.0
    keeps_spare_slots: bool = False
    """Fewer `slots` hold only for stages that had to wait for them."""
    without_idle: bool = False
    without_outside_queue: bool = False


HALF_SLOTS, TWICE_SLOTS = Scenario(slots=0.5), Scenario(slots=2)


class Simulator:
    def __init__(self, run: Run, timeline: RunTimeline, odd: NDArray[np.bool_]) -> None:
        """The `odd` attempts are never bundled with the others."""
        self._line, rows = timeline, timeline.rows
        self._stage = rows["job"].rank("dense").to_numpy().astype(np.int64) - 1
        self.cores, self._memory = rows["cores"].fill_null(1).clip(0.001).to_numpy(), _known(rows["memory_limit_bytes"])
        self._typical_s = self._by_stage(pl.col("value").median(), timeline.released - timeline.start)
        self._submit = np.where(np.isnan(timeline.submit), self._inferred_submits(), timeline.submit)
        self._find_delays()
        self._find_slots(run)
        self._bundle = self._bundles(odd)
        self._members = np.bincount(self._bundle)
        self._link(run)
        self._gains_s: dict[Scenario, float] = {}
        self.as_run_s = self.length_s(Scenario())

    def gain_s(self, scenario: Scenario) -> float:
        if scenario not in self._gains_s:
            self._gains_s[scenario] = (1 - self.length_s(scenario) / self.as_run_s) * self._line.wall_s
        return self._gains_s[scenario]

    def length_s(self, change: Scenario) -> float:
        line, mean = self._line, self._mean
        is_kept = np.broadcast_to(change.run_time, len(line.start)) > 0
        held_s = (line.end - line.start) * change.run_time + (line.released - line.end + self._handover_s) * is_kept
        cores = mean(self.cores if change.cores is None else change.cores)
        memory = mean(self._memory if change.memory_bytes is None else change.memory_bytes)
        share = np.where(self._is_limited | (not change.keeps_spare_slots), change.slots, 1)
        slots, room_bytes = mean(self.slots * share), mean(self._memory_bytes * share)
        pieces = np.bincount(self._bundle, np.broadcast_to(change.pieces, len(held_s)))
        pieces = (
            np.where(self._members > 1, np.fmin(pieces, slots / cores / _BUNDLES_AT_ONCE), pieces).clip(1).astype(int)
        )
        lags_s = self._lags_s - change.without_idle * self._idle_lags_s + self._latency_s
        lags_s += mean(self._outside_s) * (
            not (change.without_outside_queue if line.has_queue else change.without_idle)
        )
        lags_s *= mean(np.where(self._before >= 0, is_kept[self._before], 1))
        # A bundle starts as one, as soon as there is room for half of it.
        width = np.where(self._members > 1, np.fmax(slots / cores / np.fmax(slots / cores // pieces, 1), 1), 1)
        slots, room_bytes = slots + (width - 1) * cores / 2, room_bytes + (width - 1) * memory / 2
        pieces, cores, memory = np.where(self._members > 1, 1, pieces), cores * width, memory * width
        run_s = np.bincount(self._bundle, held_s) / pieces / width
        columns = (mean(self._stage).round(), lags_s, run_s, pieces, cores, memory, slots, room_bytes, self._goes_first)
        end_s = _schedule(list(zip(*(each.tolist() for each in columns), strict=True)), self._children)
        return end_s + self._tail_s - change.without_idle * self._idle_tail_s

    def _by_stage(self, summary: pl.Expr, value: Floats, weight: Floats | None = None) -> Floats:
        rows = pl.DataFrame({"stage": self._stage, "value": value, "weight": value if weight is None else weight})
        return rows.select(summary.over("stage").cast(float)).to_series().to_numpy()

    def _mean(self, values: Floats | Indices) -> Floats:
        return np.bincount(self._bundle, values) / self._members

    def _since_last_end_s(self) -> Floats:
        line = self._line
        last = line.last_ended(line.start + np.fmin(0.1, self._typical_s / 10))
        return np.where(last >= 0, line.start - line.released[last], np.inf)

    def _inferred_submits(self) -> Floats:
        """A task that starts as another ends had waited for its slot, ever since the last one that had not."""
        took_over = self._since_last_end_s() < np.fmax(np.fmin(1.0, self._typical_s / 2), self._typical_s / 20)
        first = self._by_stage(pl.col("value").min(), self._line.start)
        return self._by_stage(pl.col("value").cum_max(), np.where(took_over, first, self._line.start))

    def _find_delays(self) -> None:
        """A wait while nothing of the run runs is the cluster's doing, and so is the least wait that stages have."""
        line = self._line
        batches = pl.DataFrame({"stage": self._stage, "submit": self._submit, "start": line.start})
        opened = batches.select(pl.col("start").min().over("stage", "submit")).to_series().to_numpy()
        outside_s = line.idle_within(self._submit, opened)
        least_s = np.full(self._stage.max() + 1, np.inf)
        np.minimum.at(least_s, self._stage, line.start - self._submit - outside_s)
        self._outside_s, self._latency_s = outside_s, float(np.quantile(least_s, 0.5, method="lower").clip(0))
        self.outside_queue_s = float(outside_s.max())

    def _find_slots(self, run: Run) -> None:
        """A stage whose tasks had to wait had what was in use as they started, of cores or memory, whichever was
        scarcer. Any other had the most that the run ever used."""
        line, workers = self._line, run.workers.drop_nulls("cores")
        settled = line.start + np.fmin(self._typical_s / 10, (line.released - line.start) / 2)
        in_use = np.fmax(line.in_use(self.cores, settled), self.cores)
        wait_s = line.start - self._submit - self._outside_s - self._latency_s
        gap_s = self._since_last_end_s()
        wait_s = np.where(gap_s <= wait_s, wait_s, 0).clip(0)
        longest_s = self._by_stage(pl.col("value").max(), wait_s)
        self._is_limited = longest_s > np.fmax(self._typical_s / 2, _TELLING_WAIT_SHARE * (line.wall_s - line.idle_s))
        value, weight = pl.col("value"), pl.col("weight")
        harmonic = weight.sum() / (weight / value).sum()
        held_bytes = line.in_use(self._memory, settled).clip(1)
        cores, memory = (
            self._by_stage(harmonic, each, np.where(wait_s > 0, 1.0, 1e-9)) for each in (in_use, held_bytes)
        )
        most_bytes = max(held_bytes.max(), _LEAST_BYTES_PER_CORE * in_use.max())
        lacked_memory = memory / most_bytes > cores / in_use.max() + 1e-6
        self.slots = np.where(
            self._is_limited & ~lacked_memory, (cores / self.cores).round() * self.cores, in_use.max()
        )
        """The cores that each attempt's stage could use."""
        self._memory_bytes = np.where(self._is_limited & lacked_memory, memory + self._memory / 2, most_bytes)
        if len(workers):
            added, removed = (workers[name].fill_null(np.inf) - line.origin for name in ("added", "removed"))
            times = np.concatenate([added.replace(np.inf, 0), removed])
            alive = np.append(0, np.concatenate([workers["cores"], -workers["cores"]])[times.argsort()].cumsum())
            alive = alive[np.sort(times).searchsorted(line.start, "right")]
            self.slots = self._by_stage(value.median(), np.where(alive > 0, alive, self.slots))
        gap_s = self._by_stage(value.filter(weight > 0).median().fill_null(0), gap_s.clip(0), wait_s)
        self._handover_s = np.where(self._is_limited & (wait_s > 0), gap_s, 0)

    def _bundles(self, odd: NDArray[np.bool_]) -> Indices:
        """A stage's longest attempt and its last stay single, as its length hangs on them."""
        line = self._line
        rows = pl.DataFrame({"stage": self._stage, "odd": odd, "ran": line.end - line.start, "end": line.released})
        size = (pl.len() // _MIN_BUNDLES).clip(1, len(rows) // _BUNDLES if len(rows) > _MAX_TASKS else 1)
        in_turn = np.fmax(_BUNDLE_SHARE * line.wall_s / self._typical_s, 1)
        rows = rows.with_columns(most=(in_turn * np.fmax(self.slots / self.cores / _BUNDLES_AT_ONCE, 1)).clip(0, 1e9))
        size = pl.min_horizontal(size, pl.col("most").min().cast(int))
        place = (pl.int_range(pl.len()) // size).over("stage", "odd")
        longest, last = ((pl.int_range(pl.len()) == pl.col(name).arg_max()).over("stage") for name in ("ran", "end"))
        rows = rows.with_row_index().with_columns(place=pl.when(longest).then(-1).when(last).then(-2).otherwise(place))
        first = pl.col("index").min().over("stage", "odd", "place")
        return rows.select(first.rank("dense").cast(int) - 1).to_series().to_numpy()

    def _link(self, run: Run) -> None:
        """A task waits for its sample's last task. Failing that, it waits for its stage's recorded parents, or else for
        all stages that had ended when it was submitted, and for the task that ended last if it was submitted alone."""
        line, count = self._line, len(self._members)
        submit, ended = self._mean(self._submit), self._mean(line.released)
        stage, first_row = self._mean(self._stage).round().astype(int), np.unique(self._bundle, return_index=True)[1]
        done = np.zeros(stage.max() + 1)
        np.maximum.at(done, stage, ended)
        order = done.argsort()
        # The nodes are the bundles, then each stage's end, and then the ends of all stages up to each.
        stage_ends, all_ends = count + np.arange(len(done)), count + len(done) + np.arange(len(done))
        edges = [(np.arange(count), stage_ends[stage]), (stage_ends[order], all_ends), (all_ends[:-1], all_ends[1:])]
        times = np.concatenate([ended, done, done[order], [0.0]])
        stages = np.concatenate([[-1], all_ends])[done[order].searchsorted(submit, "right")]
        mates = line.mates if line.has_queue and not np.isnan(line.submit).any() else line.same_sample(self._submit)
        self._before = np.where(line.rows["retries_at"].is_not_null().to_numpy(), mates, -1)
        self._goes_first = (self._before[first_row] >= 0) & (not line.has_queue)
        mate = np.where((mates[first_row] >= 0) & (self._members == 1), self._bundle[mates[first_row]], -1)
        mate = np.where(times[mate] <= submit, mate, -1)
        spread_s = self._by_stage(pl.col("value").quantile(0.75) - pl.col("value").min(), self._submit)
        by_end = ended.argsort()
        last = np.concatenate([[-1], by_end])[ended[by_end].searchsorted(submit, "right")]
        is_alone = (spread_s[first_row] > _AT_ONCE_S) & (submit - times[stages] > line.noticed_within_s)
        task = np.where((mate < 0) & is_alone, last, mate)
        stages = np.where(mate >= 0, -1, stages)
        ready = np.fmax(times[task], times[stages])
        codes = dict(zip(line.rows["job"].gather(first_row), stage.tolist(), strict=True))
        self.recorded_stages = 0
        for name, parents in run.stages.filter(pl.col("parents").list.len() > 0).select("job", "parents").iter_rows():
            known = [codes[parent] for parent in parents if parent in codes]
            own = np.flatnonzero((stage == codes.get(name)) & (mate < 0))
            if known and len(own) and 0 <= submit[own].min() - done[known].max() <= _AT_ONCE_S:
                stages[own], task[own], ready[own] = -1, -1, done[known].max()
                edges += [(np.full(len(own), stage_ends[parent]), own) for parent in known]
                self.recorded_stages += 1
        edges += [(each[each >= 0], np.flatnonzero(each >= 0)) for each in (task, stages)]
        self._children: list[list[int]] = [[] for _ in times[1:]]
        for parent, child in zip(*np.concatenate(edges, axis=1).tolist(), strict=True):
            self._children[parent].append(child)
        # No change to the program brings its first worker sooner.
        start_up_s = _START_UP_S + max(min(run.workers["added"].drop_nulls(), default=line.origin) - line.origin, 0)
        allowed_s = np.where((line.gaps[0] == 0) & (run.start is not None), start_up_s, _BETWEEN_STAGES_S)
        self._lags_s, self._idle_lags_s = submit - ready, line.idle_within(ready, submit, allowed_s)
        self._tail_s = line.wall_s - float(line.released.max())
        self._idle_tail_s = max(self._tail_s - _BETWEEN_STAGES_S, 0)


def _known(amounts: pl.Series) -> Floats:
    return amounts.fill_null(0).to_numpy()


def _schedule(
    tasks: list[tuple[float, float, float, int, float, float, float, float, bool]], children: list[list[int]]
) -> float:
    """When the last task ends. Each has its stage, its lag once its parents have ended, the run time and number of its
    pieces, their cores and memory, how much of both its stage has, and whether it goes first, as an engine's retries
    do. Further nodes take no time. Tasks start as they became ready; one that does not fit holds up only its stage."""
    parents = np.bincount(list(chain.from_iterable(children)), minlength=len(children)).tolist()
    unstarted, unended = [task[3] for task in tasks], [task[3] for task in tasks]
    events = sorted((task[1], node, 0) for node, task in enumerate(tasks) if not parents[node])
    queues: dict[float, deque[tuple[float, int]]] = {}
    most_slots = max(task[6] for task in tasks)
    now = used_cores = used_bytes = 0.0
    while events:
        now, node, count = heapq.heappop(events)
        if count:
            used_cores, used_bytes = used_cores - count * tasks[node][4], used_bytes - count * tasks[node][5]
            unended[node] -= count
        elif node < len(tasks) and tasks[node][8]:
            queues.setdefault(tasks[node][0], deque()).appendleft((0, node))
        elif node < len(tasks):
            queues.setdefault(tasks[node][0], deque()).append((now, node))
        for child in children[node] if node >= len(tasks) or not unended[node] else ():
            parents[child] -= 1
            if not parents[child]:
                heapq.heappush(events, (now + (tasks[child][1] if child < len(tasks) else 0), child, 0))
        if not queues or (events and events[0][0] <= now):
            continue
        heads = sorted([queue[0] for queue in islice(queues.values(), _BACKFILL_STAGES)])
        while heads and used_cores < most_slots:
            stage, _, run_s, _, cores, memory, slots, memory_bytes, _ = tasks[node := heads.pop(0)[1]]
            if used_cores + cores > slots + 1e-3 and used_cores > 1e-6:
                continue
            room = min((slots - used_cores) / cores, (memory_bytes - used_bytes) / memory if memory else np.inf)
            if count := min(max(int(room + 1e-3), used_cores < 1e-6), unstarted[node]):
                used_cores, used_bytes = used_cores + count * cores, used_bytes + count * memory
                heapq.heappush(events, (now + run_s, node, count))
                unstarted[node] -= count
            if not unstarted[node]:
                queues[stage].popleft()
                insort(heads, queues[stage][0]) if queues[stage] else queues.pop(stage)
    return now
