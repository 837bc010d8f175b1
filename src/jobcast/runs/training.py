"""What held up a training job, from the compute time of each rank in each step."""

from dataclasses import replace

import numpy as np
import polars as pl

from jobcast.core.explanations import Explanation, RunFinding
from jobcast.core.flags import Interval
from jobcast.core.text import counted
from jobcast.stragglers.lockstep import SlowRanks, Steps

_MIN_SHARE = 0.05
"""The ranks of a healthy job differ a little in every step, which no change would mend."""
_MIN_STEPS = 20


def with_training_findings(explanation: Explanation, rows: pl.DataFrame, reading_notes: list[str]) -> Explanation:
    ranks = rows.unique("rank").sort("rank")
    whole = rows.filter(pl.len().over("step") == len(ranks)).sort("step", "rank")
    compute_s, work = (whole[name].to_numpy().reshape(-1, len(ranks)) for name in ("compute_s", "work"))
    stages, wall_s = ranks["stage"].to_numpy(), explanation.wall_s or 0.0
    test, ratios, is_slow = SlowRanks(stages), np.ones_like(compute_s), np.zeros(compute_s.shape, bool)
    for step, pace in enumerate(compute_s / work):
        was_slow, ratios[step] = test.is_slow, test.add(pace)
        is_slow[step] = test.is_slow
        for rank in np.flatnonzero(test.is_slow & ~was_slow):
            is_slow[step + 1 - test.suspected_for[rank] : step, rank] = True
    steps = Steps(ranks["rank"].to_list(), ranks["host"].to_list(), stages, wall_s, compute_s, work, ratios, is_slow)
    is_enough = len(compute_s) >= _MIN_STEPS and len(ranks) > 1
    found = [loss for loss in (steps.losses() if is_enough else ()) if loss.machine or loss.share >= _MIN_SHARE]
    found.sort(key=lambda loss: -loss.seconds)
    findings = [
        RunFinding(
            kind=loss.kind,
            stage=None,
            machine=loss.machine,
            saves_s=Interval(0.5 * loss.seconds, loss.seconds, 1.1 * loss.seconds),
            saves_core_s=0.0,
            evidence=loss.evidence,
            change=loss.advice,
            settings={},
        )
        for loss in found
    ]
    machines = [(loss.machine, len(loss.ranks), loss.slowdown, loss.evidence) for loss in found if loss.machine]
    schema = {"machine": pl.String, "tasks": pl.UInt32, "slowdown": pl.Float64, "evidence": pl.String}
    notes = [] if is_enough else [f"it takes two ranks and {_MIN_STEPS} steps to compare them"]
    if left_out := rows["step"].n_unique() - len(compute_s):
        notes.append(f"left out {counted(left_out, 'step')} that not every rank has timed")
    busy = compute_s.sum() / len(ranks) / max(wall_s, 1e-300)
    return replace(
        explanation,
        findings=tuple(findings),
        slow_machines=pl.DataFrame(machines, schema, orient="row") if is_enough else None,
        simulated_s={},
        remarks=(f"over {counted(len(compute_s), 'step')}, the ranks computed for {min(busy, 1):.0%} of the time",),
        notes=(*reading_notes, *notes),
    )
