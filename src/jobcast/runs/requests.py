"""What each stage's tasks should request, and the risk that one then overruns it."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from jobcast.core.explanations import SizedRequest
from jobcast.core.failures import Failure
from jobcast.runs.attempts import SUCCEEDED, metric
from jobcast.runs.timeline import Floats

_MIB = 2**20
_MAX_SLOWDOWN = 1.05
_MEMORY_FACTOR, _MEMORY_ERRORS, _MEMORY_MARGIN_BYTES = 1.01, 3, 64 * _MIB
_TIME_FACTOR, _TIME_MARGIN_S = 2.0, 180
_ROOM = 1.02
_TAIL_TASKS = 5
_PRIOR_SPREAD = 0.1


def sized_requests(attempts: pl.DataFrame) -> list[SizedRequest]:
    """The stages that took most task time come first."""
    is_single = pl.col("processes").fill_null(1).max() <= 1
    peak_bytes = metric(attempts, "peak_memory_bytes")
    rows = attempts.with_columns(peak=peak_bytes, held_s=pl.col("used_s") + pl.col("released") - pl.col("end"))
    stages = rows.group_by("job", maintain_order=True).agg(
        pl.col("held_s", "used_s", "cpu_s").filter(SUCCEEDED),
        pl.col("peak").filter(SUCCEEDED, pl.col("peak") > 0, is_single),
        pl.when(is_single).then(pl.col("cores").max()),
        *(_overran(Failure.MEMORY, "memory_limit_bytes"), _overran(Failure.TIME_LIMIT, "limit_s")),
        is_single=is_single,
    )
    stages = stages.sort(pl.col("used_s").list.sum(), descending=True, maintain_order=True)
    requests = (_request(row) for row in stages.iter_rows(named=True))
    return [each for each in requests if each.cpus or each.memory_bytes or each.limit_s]


def slowdown(used_cores: Floats, cores: Floats | float) -> Floats:
    """A task that used more cores than it gets runs longer in proportion."""
    return np.fmax(used_cores / cores, 1)


def _overran(kind: Failure, request: str) -> pl.Expr:
    """The least request after kills of this kind: a killed task's use is only a lower bound. Infinite if unknown."""
    is_killed, is_final = pl.col("failure") == kind.value, pl.col("is_final")
    needed = (pl.col(request) * pl.when(is_final).then(2).otherwise(1.25)).fill_null(pl.when(is_final).then(math.inf))
    if kind is Failure.MEMORY:  # A kill without a known cause is no reason to ask for more, nor is it safe to cut.
        is_in_doubt = pl.col("failure") == Failure.KILLED.value
        needed = (
            pl.when(is_in_doubt).then(pl.col(request).fill_null(pl.when(is_final).then(math.inf))).otherwise(needed)
        )
        is_killed |= is_in_doubt
    unmet = (is_killed & is_final).any()
    return pl.struct(asked=pl.max(request), least=needed.filter(is_killed).max(), unmet=unmet).alias(kind.value)


def _request(stage: dict[str, Any]) -> SizedRequest:
    held_s, used_s, peaks = (np.array(stage[name]) for name in ("held_s", "used_s", "peak"))
    memory, time, cores = stage[Failure.MEMORY], stage[Failure.TIME_LIMIT], stage["cores"]
    used_cores, cpus = np.array(stage["cpu_s"], float) / used_s.clip(1e-3), None
    if cores and np.isfinite(used_cores).any():
        used_cores, most_s = np.minimum(used_cores, cores), _MAX_SLOWDOWN * used_s.sum()
        cpus = 1 + bisect_left(
            range(1, math.ceil(cores)), True, key=lambda n: used_s @ slowdown(used_cores, n) <= most_s
        )
        held_s = held_s * slowdown(used_cores, cpus)
    memory_bytes = _enough(peaks, _memory_for, memory, 16 * _MIB) if stage["is_single"] else None
    limit_s = _enough(held_s, lambda each: _TIME_FACTOR * each.max() + _TIME_MARGIN_S, time, 60)
    safe = (1 - _risk(peaks, memory_bytes)) * (1 - _risk(held_s, limit_s))
    risk = None if memory["unmet"] or time["unmet"] else 1 - safe
    return SizedRequest(stage=stage["job"], cpus=cpus, memory_bytes=memory_bytes, limit_s=limit_s, risk=risk)


def _enough(used: Floats, sized: Callable[[Floats], float], so_far: dict[str, Any], unit: int) -> int | None:
    """A request that was enough with room to spare is never raised."""
    amount = sized(used) if len(used) else 0
    if so_far["least"]:
        amount = max(amount, so_far["least"])
    elif amount and (so_far["asked"] or 0) >= _ROOM * used.max():
        amount = min(amount, so_far["asked"])
    return math.ceil(amount / unit) * unit if 0 < amount < math.inf else None


def _memory_for(peaks: Floats) -> float:
    """A margin that is added wastes less than one that multiplies."""
    spread = peaks.std(ddof=1) if len(peaks) > 2 else _PRIOR_SPREAD * peaks.max()
    return float(_MEMORY_FACTOR * peaks.max() + _MEMORY_ERRORS * spread / len(peaks) ** 0.5 + _MEMORY_MARGIN_BYTES)


def _tail(values: Floats) -> float:
    """The mean excess of the largest few over the next. With few values it leans on a share of the largest."""
    top = np.sort(values)[-_TAIL_TASKS - 1 :]
    return float(((top[1:] - top[0]).sum() + _PRIOR_SPREAD * top[-1] / len(values)) / max(len(top) - 1, 1))


def _risk(values: Floats, request: int | None) -> float:
    """The next task tops all before it once in n + 1 times, and then by an exponential amount of uncertain scale."""
    if not (request and len(values) and values.max()):
        return 0.0
    count = min(len(values), _TAIL_TASKS)
    return float((1 + (request - values.max()) / (count * _tail(values))) ** -count / (len(values) + 1))
