"""Forecasts for hypothetical jobs, made ahead of the question on a grid of sizes and time limits for each queue."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from jobcast.api.offers import as_rows
from jobcast.api.outlook import Outlook, Site
from jobcast.records.cluster import Partition
from jobcast.records.durations import HOUR_S, WEEK_S
from jobcast.records.forecasts import LEVELS, Distributions
from jobcast.records.requests import Request
from jobcast.service.wording import public_words
from jobcast.waits.site.fit import Placement, place

_LIMITS_S = tuple(HOUR_S * hours for hours in (1 / 60, 1 / 6, 0.5, 1, 2, 4, 8, 12, 24, 48, 96))
_LONGEST_S = 2 * WEEK_S
_MOST_CPUS = 2**20


@dataclass(frozen=True)
class WhatIf:
    start: Distributions
    finish: Distributions
    reasons: tuple[str, ...]
    from_plan: bool


@dataclass(frozen=True)
class Grid:
    cpus: tuple[float, ...]
    limits_s: tuple[float, ...]
    log_quantiles: bytes  # Floats, by size, limit, start or finish, and level.
    reasons: tuple[tuple[str, ...], ...]  # This and the next are by size and then limit.
    from_plan: tuple[bool, ...]

    def at(self, cpus: float, limit_s: float) -> WhatIf:
        """Exact on a point of the grid. Between points, each quantile is interpolated on logarithmic scales."""
        table = np.frombuffer(self.log_quantiles).reshape(len(self.cpus), len(self.limits_s), 2, len(LEVELS))
        (small, large, by_size), (short, long, by_limit) = _between(self.cpus, cpus), _between(self.limits_s, limit_s)
        at_size = table[small] * (1 - by_size) + table[large] * by_size
        start_s, finish_s = np.expm1(at_size[short] * (1 - by_limit) + at_size[long] * by_limit)[:, None]
        nearest = (large if by_size > 0.5 else small) * len(self.limits_s) + (long if by_limit > 0.5 else short)
        beyond = ("no job this large has been seen here, so it may wait far longer",) * (cpus > 2 * self.cpus[-1])
        reasons = (*beyond, *self.reasons[nearest])
        return WhatIf(Distributions(start_s), Distributions(finish_s), reasons, self.from_plan[nearest])


def make_grids(outlook: Outlook) -> dict[str, Grid]:
    """For each queue that is open to a plain job."""
    site = outlook.site
    grids = {}
    for name, partition in site.cluster.partitions.items():
        if (
            partition.hidden
            or not (sizes := _sizes(site, partition))
            or not (limits_s := _limits_s(site, partition, sizes[0]))
        ):
            continue
        cells = [_place(site, partition, cpus, limit_s) for cpus, limit_s in product(sizes, limits_s)]
        rows = as_rows(site, Request(), [cell for cell in cells if cell])
        if rows.height < len(cells):
            continue
        waits = outlook.hypothetical_waits(rows)
        both_s = np.stack([waits.remaining.quantiles_s, outlook.finishes(rows, waits.remaining).quantiles_s], axis=1)
        reasons = tuple(tuple(map(public_words, of_cell)) for of_cell in waits.reasons)
        grids[name] = Grid(sizes, limits_s, np.log1p(both_s).tobytes(), reasons, tuple(waits.from_plan.tolist()))
    return grids


def _place(site: Site, partition: Partition, cpus: float, limit_s: float) -> Placement | None:
    outcome = place(site.layout, Request(cpus=cpus, limit_s=limit_s), partition)
    return outcome if isinstance(outcome, Placement) else None


def _sizes(site: Site, partition: Partition) -> tuple[float, ...]:
    """Powers of two, and the largest size that fits."""
    most = min(partition.most_cpus, _MOST_CPUS)
    if not site.cluster.nodes and math.isinf(partition.most_cpus):
        most = min(site.jobs.select(pl.col("cpus").max()).item() or 1, most)
    sizes = [2.0**power for power in range(21) if 2**power <= most and _place(site, partition, 2**power, _LIMITS_S[0])]
    if not sizes:
        return ()
    larger = range(int(sizes[-1]) + 1, int(min(2 * sizes[-1], most)) + 1)
    fitting = bisect_left(larger, True, key=lambda cpus: not _place(site, partition, cpus, _LIMITS_S[0]))
    return (*sizes, float(larger[fitting - 1])) if fitting else tuple(sizes)


def _limits_s(site: Site, partition: Partition, cpus: float) -> tuple[float, ...]:
    limits_s = sorted({*_LIMITS_S, min(partition.longest_s, _LONGEST_S)})
    return tuple(limit_s for limit_s in limits_s if _place(site, partition, cpus, limit_s))


def _between(points: tuple[float, ...], value: float) -> tuple[int, int, float]:
    above = min(bisect_left(points, value), len(points) - 1)
    if above == 0 or value >= points[above]:
        return above, above, 0
    return above - 1, above, math.log(value / points[above - 1]) / math.log(points[above] / points[above - 1])
