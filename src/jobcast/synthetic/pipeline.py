"""A synthetic Nextflow trace from a seed, with a slow node, kills for memory, and requests that are too large."""

import heapq
import random
from itertools import count

_FIELDS = "task_id name status exit hostname cpus memory time submit start complete realtime %cpu peak_rss rchar"
# Each step's median seconds, cores used and peak GiB. All ask for 8 cores, and for 16 GiB times the attempt.
_STEPS = {"TRIM": (400, 1.7, 1.0), "ALIGN": (1500, 7.2, 14.5), "SORT": (300, 2.6, 4.0), "COUNT": (200, 0.9, 2.0)}
_NODES, _SLOW_NODE, _BEGAN_S = 6, 3, 1_767_261_600


def synthetic_pipeline(samples: int = 48, *, slots: int = 24, slowdown: float = 1.8, seed: int = 0) -> str:
    draw, steps, ids = random.Random(seed), list(_STEPS), count(1)
    sizes = [draw.lognormvariate(0, 0.1) for _ in range(samples)]
    free = [(0.0, slot % _NODES) for slot in range(slots)]
    ready = [(0.0, sample, 0, 1) for sample in range(samples)]
    lines = [_FIELDS.replace(" ", "\t")]
    while ready:
        submit, sample, step, attempt = heapq.heappop(ready)
        (median_s, cores, peak_gib), (free_at, node), size = _STEPS[steps[step]], free[0], sizes[sample]
        is_killed = peak_gib * size > 16 * attempt
        pace = slowdown if node == _SLOW_NODE else 1
        start = max(submit, free_at) + draw.uniform(1, 4)
        run_s = median_s * size * pace * draw.lognormvariate(0, 0.04) * (0.8 if is_killed else 1)
        heapq.heapreplace(free, (start + run_s, node))
        if is_killed or step + 1 < len(steps):
            heapq.heappush(ready, (start + run_s + 1, sample, step + (not is_killed), attempt * is_killed + 1))
        times_ms = (round(1000 * (_BEGAN_S + each)) for each in (submit, start, start + run_s))
        used = ["-"] * 3 if is_killed else [round(100 * cores), round(peak_gib * size * 2**30), round(size * 1e8)]
        row = [next(ids), f"{steps[step]} (sample{sample})", *(("FAILED", 137) if is_killed else ("COMPLETED", 0))]
        row += [f"node{node}", 8, attempt * 2**34, 8 * 3_600_000, *times_ms, round(1000 * run_s), *used]
        lines.append("\t".join(map(str, row)))
    return "\n".join(lines) + "\n"
