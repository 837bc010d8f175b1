"""Forecasts for a live queue, from the same state and the same models as in a backtest."""

import json
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from lightgbm.basic import LightGBMError

from jobcast.calibration.online import stretched
from jobcast.errors import JobcastError, UsageError
from jobcast.records.backtests import Target
from jobcast.records.constraints import Constraints
from jobcast.records.durations import format_duration
from jobcast.records.forecasts import LEVELS, Distributions, Floats, Indices, Mask
from jobcast.runtime.progress import Progress, silent
from jobcast.waits import training
from jobcast.waits.features.default import NAMES
from jobcast.waits.features.runs import run_features
from jobcast.waits.live_queue import LiveQueue, known_at
from jobcast.waits.models.default import around_plan
from jobcast.waits.past import Features
from jobcast.waits.queue.stated import StatedPlan
from jobcast.waits.queue.timeline import timeline_of
from jobcast.waits.reasons import REASON_FEATURES, wait_reasons
from jobcast.waits.rehearsal import calibration_groups

FORMAT_VERSION = 1
"""Raise it when a feature, a bin or a calibration group changes its meaning."""

_NOTABLE_DELAY_S = 5


@dataclass(frozen=True)
class WaitForecasts:
    remaining: Distributions
    reasons: list[list[str]]
    from_plan: Mask  # There is too little history, so this is the plan with wide intervals.


class Forecaster:
    """In every method, `jobs` is recent history with the present queue, and forecasts are in seconds from `now`.

    `jobs` may have a `priority` column for pending jobs, where higher starts first.
    """

    def __init__(self, trained: training.Trained, trained_at: float) -> None:
        self._trained = trained
        self.trained_at = trained_at

    @classmethod
    def train(cls, jobs: pl.DataFrame, now: float, progress: Progress = silent) -> Self:
        return cls(training.train(timeline_of(known_at(jobs, now)), now, progress), now)

    def to_bytes(self) -> bytes:
        saved = {
            "version": FORMAT_VERSION,
            "trained_at": self.trained_at,
            "waits": self._trained.waits.trees_as_text(),
            "runs": self._trained.runs.trees_as_text(),
            "stretches": {target: values.tolist() for target, values in self._trained.stretches.items()},
        }
        return zlib.compress(json.dumps(saved).encode())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        trained = training.untrained()
        try:
            saved = json.loads(zlib.decompress(data))
            if saved["version"] != FORMAT_VERSION:
                raise JobcastError(f"the saved model has format {saved['version']}, not {FORMAT_VERSION}")
            trained.waits.load_trees(saved["waits"])
            trained.runs.load_trees(saved["runs"])
            for target, values in trained.stretches.items():
                values[:] = saved["stretches"][target]
            return cls(trained, float(saved["trained_at"]))
        except (zlib.error, ValueError, KeyError, TypeError, LightGBMError) as error:
            raise JobcastError(f"the saved model is damaged: {error}") from error

    def waits(
        self, jobs: pl.DataFrame, now: float, wanted: list[str], constraints: Constraints | None = None
    ) -> WaitForecasts:
        """Forecast pending jobs, by id, in one pass."""
        queue = LiveQueue(jobs, now, constraints=constraints)
        rows = queue.rows_of(pl.Series(wanted, dtype=pl.String), queue.state.pending)
        if (rows < 0).any():
            raise UsageError(f"job {wanted[int(rows.argmin())]} is not waiting in the queue")
        return self._waits(queue, [rows] if len(rows) else [])

    def hypothetical_waits(
        self, jobs: pl.DataFrame, now: float, requests: pl.DataFrame, constraints: Constraints | None = None
    ) -> WaitForecasts:
        """Forecast each request as if it alone were submitted now."""
        queue = LiveQueue(jobs, now, requests, constraints)
        return self._waits(queue, [np.array([row]) for row in queue.hypothetical])

    def run_times(self, jobs: pl.DataFrame, now: float, rows: pl.DataFrame) -> Distributions:
        """The run time still to come of running, pending or hypothetical jobs."""
        return self._runs(jobs, now, rows, Target.RUN, None)

    def finishes(
        self, jobs: pl.DataFrame, now: float, rows: pl.DataFrame, waits: Distributions | None = None
    ) -> Distributions:
        return self._runs(jobs, now, rows, Target.FINISH, waits)

    def _waits(self, queue: LiveQueue, batches: list[Indices]) -> WaitForecasts:
        if not batches:
            return WaitForecasts(Distributions(np.empty((0, len(LEVELS)))), [], np.empty(0, bool))
        features = np.concatenate([queue.observer(batch) for batch in batches])
        model = self._trained.waits
        from_plan = model.lacks_history(features)
        remaining = self._stretched(Target.WAIT, model.predict(features), queue, np.concatenate(batches))
        reasons = [wait_reasons(named) for named in _named(features)]
        if plans := [plan for batch in batches if (plan := queue.stated_plan(batch))]:
            plan = StatedPlan(*np.concatenate(plans, axis=1))
            remaining = _within(plan, remaining, model.column(features, "priority_playout_s"), from_plan, reasons)
        return WaitForecasts(remaining, reasons, from_plan)

    def _runs(
        self, jobs: pl.DataFrame, now: float, rows: pl.DataFrame, target: Target, waits: Distributions | None
    ) -> Distributions:
        queue = LiveQueue(jobs, now, rows)
        present = queue.rows_of(rows["job"], np.concatenate([queue.state.running, queue.state.pending]))
        wanted = np.where(present >= 0, present, queue.hypothetical)
        features = run_features(queue.state, wanted)
        raw = self._trained.runs.predict(features)
        if waits is not None:
            return self._stretched(target, waits.plus(raw), queue, wanted)
        return self._stretched(target, raw, queue, wanted).at_most(self._trained.runs.longest_s(features))

    def _stretched(self, target: Target, raw: Distributions, queue: LiveQueue, rows: Indices) -> Distributions:
        groups = calibration_groups(queue.moments(rows), raw, queue.state.jobs["gpus"][rows] > 0)
        return stretched(raw, self._trained.stretches[target][groups])


def _named(features: Features) -> list[dict[str, float]]:
    rows = features[:, [NAMES.index(name) for name in REASON_FEATURES]].tolist()
    return [dict(zip(REASON_FEATURES, row, strict=True)) for row in rows]


def _within(
    plan: StatedPlan, learned: Distributions, simulated_s: Floats, from_plan: Mask, reasons: list[list[str]]
) -> Distributions:
    """Allow for what the scheduler states and the history cannot show, and put that first among the reasons.

    The model has learned the usual effect of the site's rules. The stated plan overrules it only where that plan is
    far later than the model's own simulation, as under a limit that binds or with nodes drained.
    """
    by_policy = plan.expected_s > 2 * plan.on_hardware_s + _NOTABLE_DELAY_S
    by_hardware = plan.on_hardware_s > 4 * simulated_s + _NOTABLE_DELAY_S
    planned_s = around_plan(plan.expected_s, plan.on_limits_s).quantiles_s
    raised_s = np.maximum(learned.quantiles_s, np.minimum(planned_s, plan.on_limits_s[:, None]))
    quantiles_s = np.where((by_policy | by_hardware)[:, None], raised_s, learned.quantiles_s)
    quantiles_s = np.where(from_plan[:, None], planned_s, quantiles_s)
    for row in np.flatnonzero(by_policy):
        reasons[row].insert(0, "a limit on the user, account, QOS or array holds it until earlier jobs end")
    for row in np.flatnonzero(plan.earliest_s):
        reasons[row].insert(0, f"a reservation keeps it out for the next {format_duration(plan.earliest_s[row])}")
    return Distributions(np.maximum(quantiles_s, plan.earliest_s[:, None]))
