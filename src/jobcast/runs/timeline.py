"""What a run's recorded times show: when nothing ran, how much ran at once, and the critical path."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from jobcast.core.runs import Run

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
PATH_SCHEMA = pl.Schema(
    dict.fromkeys(("stage", "kind"), pl.String()) | dict.fromkeys(("start_s", "seconds"), pl.Float64())
)
_NOTICED_WITHIN_S, _NOTICED_WITHIN_SHARE = 60.0, 0.02


class RunTimeline:
    """Of the attempts that are no copies. Its times count from the run's start."""

    def __init__(self, run: Run, attempts: pl.DataFrame) -> None:
        self.has_queue = run.engine.has_queue
        self.rows = attempts.filter(~pl.col("is_copy"))
        bounds = pl.min_horizontal(pl.col("submit", "start").min(), run.start).alias("first")
        self.origin, last = attempts.select(bounds, pl.max_horizontal(pl.col("released").max(), run.end)).row(0)
        self.wall_s: float = last - self.origin
        self.noticed_within_s = min(_NOTICED_WITHIN_S, _NOTICED_WITHIN_SHARE * self.wall_s)
        self.submit, self.start, self.end, self.released = (
            self.rows[name].to_numpy() - self.origin for name in ("submit", "start", "end", "released")
        )
        self._ready = np.fmin(self.submit, self.start) if self.has_queue else self.start
        self._by_release = np.argsort(self.released, kind="stable")
        self._busy_until = np.maximum.accumulate(self.released)
        before = np.concatenate([[0.0], self._busy_until])
        gaps = (np.append(self.start, self.wall_s) - before).clip(0)
        self.gaps = before[gaps > 0], gaps[gaps > 0]
        """When each time with no task running began, and its length."""
        self.idle_s = float(gaps.sum())

    def idle_within(self, since: Floats, until: Floats, allowed_s: Floats | float = 0.0) -> Floats:
        """Counting only what each gap has beyond `allowed_s`."""
        starts, lengths = self.gaps
        counted = (lengths - allowed_s).clip(0)
        times = np.column_stack([starts, starts + lengths]).ravel()
        idle = np.column_stack([counted.cumsum() - counted, counted.cumsum()]).ravel()
        if not len(times):
            times = idle = np.zeros(1)
        within: Floats = np.interp(until, times, idle) - np.interp(since, times, idle)
        return within

    def in_use(self, amounts: Floats, times: Floats) -> Floats:
        """How much the attempts held at each time."""
        taken, freed = (np.concatenate([[0], each.cumsum()]) for each in (amounts, amounts[self._by_release]))
        ends = self.released[self._by_release]
        held: Floats = taken[self.start.searchsorted(times, "right")] - freed[ends.searchsorted(times, "right")]
        return held

    def last_ended(self, times: Floats) -> Indices:
        """The attempt that ended last before each time, or -1."""
        place = self.released[self._by_release].searchsorted(times, "right")
        rows: Indices = np.append(-1, self._by_release)[place]
        return rows

    @cached_property
    def mates(self) -> Indices:
        return self.same_sample(self._ready)

    def same_sample(self, times: Floats) -> Indices:
        """The attempt that each is a retry of, or else one that ended just before it with the same tag, as in
        `ALIGN (s1)`, in a stage that many of its siblings follow too. Otherwise -1."""
        tag = pl.col("name").str.extract(r"\((.+)\)$").fill_null(pl.col("job") + "/" + pl.col("name"))
        rows = self.rows.select("job", tag=tag, retries=pl.col("retries_at").is_not_null(), tasks=pl.len().over("job"))
        rows = rows.with_columns(time=times, ended=self.released, row=pl.int_range(pl.len()))
        rows = rows.filter(pl.col("tag").is_duplicated())
        ended = rows.select("tag", "ended", parent="job", before="row").sort("ended")

        def following(tasks: pl.DataFrame, *by: str) -> pl.DataFrame:
            found = tasks.sort("time").drop("ended")
            found = found.join_asof(ended, left_on="time", right_on="ended", by=by, check_sortedness=False)
            return found.filter(pl.col("retries") | (pl.col("time") - pl.col("ended") <= self.noticed_within_s))

        pairs = following(rows, "tag").filter((pl.len() >= pl.col("tasks") / 4).over("job", "parent"))
        firsts = rows.filter(~pl.col("retries")).join(pairs.select("job", "parent").unique(), on="job")
        found = following(pl.concat([firsts, rows.filter("retries").with_columns(parent="job")]), "tag", "parent")
        found = found.drop_nulls("before").sort("ended", "before")
        before = np.full(len(times), -1)
        before[found["row"].to_numpy()] = found["before"].to_numpy()
        return before

    def critical_path(self) -> pl.DataFrame:
        """Walk back from the end, from each attempt to the one that it waited for, be it for data or for a slot."""
        ready, mates = self._ready, self.mates
        before = np.where(mates >= 0, mates, self.last_ended(ready))
        # Of those that started before each, the one that runs on longest.
        longest = np.maximum.accumulate(np.where(self.released == self._busy_until, np.arange(len(ready)), 0))
        running = np.concatenate([[-1], longest])[self.start.searchsorted(ready)]
        gap_starts = np.concatenate([[0.0], self._busy_until])[self.start.searchsorted(ready)]
        since = np.where(before >= 0, self.released[before], 0)
        before = np.where(
            (self.idle_within(since, ready) > 0) | (ready - since > self.noticed_within_s), running, before
        )
        stages, failures = self.rows["job"].to_list(), self.rows["failure"].to_list()
        parts: list[tuple[str | None, str, float, float]] = []

        def reach(stage: str | None, kind: str, since: float) -> None:
            now = parts[-1][2] if parts else self.wall_s
            if since < now:
                merged_s = parts.pop()[3] if parts and parts[-1][:2] == (stage, kind) else 0.0
                parts.append((stage, kind, since, now - since + merged_s))

        row, busy_until = int(longest[-1]), self._busy_until[-1]
        reach(None, "idle", busy_until)
        while row >= 0:
            if self.released[row] - self.end[row] > 1e-3:
                reach(stages[row], "staging", self.end[row])
            reach(stages[row], "retries" if failures[row] else "running", self.start[row])
            reach(stages[row], "queueing", ready[row])
            reach(None, "idle", gap_starts[row])
            row = before[row]
        reach(None, "idle", 0.0)
        return pl.DataFrame(parts[::-1], PATH_SCHEMA, orient="row")
