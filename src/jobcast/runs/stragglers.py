"""Which tasks of a finished run straggled and why, and which machines were slow over the whole of it."""

from statistics import NormalDist

import numpy as np
import polars as pl

from jobcast.core.failures import Failure
from jobcast.core.flags import FLAG_SCHEMA, NO_EVIDENCE, NO_METRICS, Cause, cause_rows
from jobcast.core.tasks import TaskState
from jobcast.runs.attempts import METRIC, RAN, SUCCEEDED, metric
from jobcast.stragglers.diagnosis.evidence import STRONGEST, UsualLevels, ranked_causes
from jobcast.stragglers.diagnosis.norm import Norm
from jobcast.stragglers.metrics import WARM_UP, Glossary, MetricKind

MIN_TO_COMPARE = 5
SLOW, CAUSE, TYPICAL = pl.col("slow"), pl.col("cause"), pl.col("typical_s")
_CAUSE_SCHEMA = pl.Schema(
    {"row": pl.UInt32()}
    | {name: FLAG_SCHEMA[name] for name in ("cause", "evidence", "causes")}
    | {"metrics": pl.List(pl.String())}
)
_NORM_SCHEMA = pl.Schema({"job": pl.String(), "typical_s": pl.Float64(), "norm_s": pl.Float64()})
_STALLED_RATIO, _SAME_WORK, _MIN_CPU_SHARE = 1.3, 0.1, 0.05
_TELLING_IO_SHARE = 0.1
_LOADING_CODE_S = 10.0
_FALSE_BLAME, _SLOW_MACHINE_RATIO = 0.05, 1.25
_FAR_SLOWER, _SHORTEST_S = 2.0, 0.1  # Shorter tasks measure only how warm their worker is.
ON_SLOW_MACHINE = pl.col("causes").list.eval(pl.element().struct["cause"] == Cause.SLOW_MACHINE.value).list.any()
_METRICS_TOLD = 5


def with_stragglers(attempts: pl.DataFrame, glossary: Glossary, min_delay_s: float | None = None) -> pl.DataFrame:
    """Adds whether each attempt was `slow` or only `cold`, its stage's `typical_s`, and the causes of the slow."""
    has_data = (SUCCEEDED & ~pl.col("is_empty")).sum().over("job") >= MIN_TO_COMPARE
    rows = attempts.with_row_index("row").with_columns(usual=SUCCEEDED & ~(pl.col("is_empty") & has_data))
    stages = rows.filter("usual").group_by("job").agg(RAN).filter(RAN.list.len() >= MIN_TO_COMPARE)
    norms = {job: Norm.of(np.array(ran_s), min_delay_s) for job, ran_s in stages.iter_rows()}
    limits = pl.DataFrame(
        [(job, *(each.typical_s, each.limit_s)) for job, each in norms.items()], _NORM_SCHEMA, orient="row"
    )
    rows = rows.join(limits, on="job", how="left", maintain_order="left")
    warm_up_s, loading_s = metric(rows, WARM_UP), metric(rows, "deserialize_time_s")
    warm_s = RAN - pl.when(warm_up_s > 0).then(pl.max_horizontal(warm_up_s, loading_s)).otherwise(0)
    # The same work as its siblings', done more slowly, is a straggler well inside their spread of run times.
    cpu_s = pl.col("cpu_s").filter("usual").median().over("job")
    same_work = ((pl.col("cpu_s") / cpu_s - 1).abs() < _SAME_WORK) & (cpu_s > _MIN_CPU_SHARE * TYPICAL)
    stalled = same_work & (warm_s > _STALLED_RATIO * TYPICAL) & (warm_s > TYPICAL + (min_delay_s or 1))
    slow = ((warm_s > pl.col("norm_s")) | stalled) & (pl.col("state") != TaskState.UNKNOWN.value)
    slow &= pl.col("failure").fill_null(Failure.TIME_LIMIT.value) == Failure.TIME_LIMIT.value
    rows = rows.with_columns(
        slow=slow.fill_null(False), stalled=stalled.fill_null(False), cold=(warm_s < RAN) & (RAN > 1.5 * TYPICAL)
    )
    rows = rows.join(_causes(rows, glossary), on="row", how="left", maintain_order="left")
    # Warm workers, too, must load a stage's code. Then most of its first tasks are slow without more input or spill.
    first = pl.col("end").min() > pl.col("start")
    is_plain = CAUSE.ne_missing(Cause.DATA_SKEW.value) & (metric(rows, "memory_spill_bytes").fill_null(0) == 0)
    suspect = SLOW & first & is_plain & (RAN - TYPICAL <= _LOADING_CODE_S) & warm_up_s.is_not_null()
    loading = (suspect & (2 * suspect.sum() > first.sum())).over("job")
    return rows.with_columns(slow=SLOW & ~loading, cold=(loading | (pl.col("cold") & ~SLOW)).fill_null(False))


def _causes(rows: pl.DataFrame, glossary: Glossary) -> pl.DataFrame:
    names = [name.removeprefix(METRIC) for name in rows.columns if name.startswith(METRIC)]
    names = [name for name in names if name not in (WARM_UP, "attempt")]
    meanings, found = [glossary[name] for name in names], []
    rows = rows.filter(SLOW.any().over("job"))
    levels = (
        rows.select(METRIC + name for name in names)
        .to_numpy(writable=True)
        .reshape(len(rows), len(names))
        .astype(float)
    )
    ran_s = rows["ran_s"].clip(1e-3).to_numpy()
    levels[:, [each.kind is MetricKind.ACCRUING for each in meanings]] /= ran_s[:, None]
    cpu = np.array([each.cause is Cause.PROCESSOR and each.bad < 0 for each in meanings], bool)
    uses_no_cpu = rows.select((pl.col("cpu_s") / RAN).median().over("job") < _MIN_CPU_SHARE / 2).to_series()
    levels[np.ix_(uses_no_cpu.fill_null(False).to_numpy(), cpu)] = np.nan
    more_io_s = pl.col("io_s") - pl.col("io_s").filter("usual").median().over("job")
    facts = rows.select("row", RAN / TYPICAL, "stalled", more_io_s / (RAN - TYPICAL)).to_numpy()
    places = pl.col("place")
    stages = rows.with_row_index("place").group_by("job").agg(places.filter("usual"), slow=places.filter(SLOW))
    for _, usual, slow in stages.iter_rows():
        ordered = np.sort(levels[usual], axis=0)
        at = np.outer((0.25, 0.5, 0.75), np.isfinite(ordered).sum(axis=0) - 1).round().astype(int)
        siblings = UsualLevels(names, meanings, np.take_along_axis(ordered, at, axis=0))
        for place in slow:
            (row, slowdown, stalled, io_share), own = facts[place], levels[place]
            columns = siblings.odd_columns(own)[:_METRICS_TOLD]
            odd = [siblings.describe(column, own[column]) for column in columns]
            unknown = [each for each, column in zip(odd, columns, strict=True) if not meanings[column].cause]
            clues = siblings.clues(own, slowdown)
            if stalled and io_share > _TELLING_IO_SHARE:  # Only some of a task's waits for its disk are measured.
                clues.append((STRONGEST, Cause.IO, f"has measured waits for I/O that make {io_share:.0%} of its delay"))
            if stalled and not clues:
                clues = [(1.0, Cause.PROCESSOR, f"used the usual CPU time, but ran {slowdown:.2g} times as long")]
            causes = ranked_causes(clues)
            evidence = causes[0].evidence if causes else [*unknown, NO_EVIDENCE if names else NO_METRICS][0]
            found.append((int(row), causes[0].cause.value if causes else None, evidence, cause_rows(causes), odd))
    return pl.DataFrame(found, _CAUSE_SCHEMA, orient="row")


def machine_scores(attempts: pl.DataFrame) -> pl.DataFrame:
    """How each machine's tasks rank among their stages'. The scores of a run's parts add up to those of the whole."""
    is_warm = ~(3 * metric(attempts, WARM_UP) > RAN).fill_null(False)
    is_skewed = SLOW & CAUSE.eq_missing(Cause.DATA_SKEW.value)
    rows = attempts.filter(
        pl.col("usual") | SLOW, is_warm, ~is_skewed, pl.col("machine").is_not_null(), TYPICAL > _SHORTEST_S
    )
    rank, log_s = pl.col("rank"), pl.col("log_s")
    rows = rows.select(
        "job", "machine", "typical_s", rank=(RAN.rank() / pl.len()).over("job"), log_s=RAN.clip(_SHORTEST_S / 2).log()
    )
    rows = rows.with_columns(
        (pl.col("rank", "log_s") - pl.col("rank", "log_s").mean()).over("job"),
        all=pl.len().over("job"),
    )
    # A mean here less the mean elsewhere is a sum of deviations over this weight.
    weight, importance = pl.len() * (1 - pl.len() / pl.col("all").first()), TYPICAL.first().sqrt()
    return rows.group_by("job", "machine", maintain_order=True).agg(
        tasks=pl.len(),
        rank=rank.sum() * importance,
        variance=weight * importance**2 / 12,  # Of ranks without ties, which ties only lessen.
        log_s=log_s.sum() * importance,
        weight=weight * importance,
    )


def slow_machines(scores: pl.DataFrame) -> pl.DataFrame:
    """Each with its `slowdown` and `evidence`. A rank test within stages, which allows for the number of machines."""
    rows = scores.filter(pl.col("weight") > 0).with_columns(slowdown=(pl.col("log_s") / pl.col("weight")).exp())
    # The weighted median over stages, so that one bad stretch does not make a slow machine.
    median = pl.col("slowdown").filter(2 * pl.col("weight").cum_sum() >= pl.sum("weight")).first()
    sums = rows.sort("slowdown", "job").group_by("machine").agg(pl.sum("tasks", "rank", "variance"), median)
    enough = NormalDist().inv_cdf(1 - _FALSE_BLAME / max(len(sums), 1))
    slow = sums.filter(pl.col("rank") > enough * pl.col("variance").sqrt(), pl.col("slowdown") > _SLOW_MACHINE_RATIO)
    slow = slow.select("machine", "tasks", "slowdown").sort("slowdown", "machine", descending=True)
    words = "the {} tasks on {} took {} times as long as their siblings elsewhere"
    return slow.with_columns(evidence=pl.format(words, "tasks", "machine", pl.col("slowdown").round(1)))


def blamed(stragglers: pl.DataFrame, machines: pl.DataFrame) -> pl.DataFrame:
    """A slow machine is a cause of its stragglers. More input comes before it, and so does what a task waited for,
    unless the machine is far slower."""
    verdicts = machines.rows_by_key("machine", named=True, unique=True)
    rows, changed = stragglers.with_row_index("place"), []
    chosen = rows.filter(pl.col("machine").is_in(list(verdicts)), pl.col("causes").is_not_null())
    for place, machine, cause, causes in chosen.select("place", "machine", "cause", "causes").rows():
        tells_more = cause in (Cause.PROCESSOR, Cause.IO) and verdicts[machine]["slowdown"] < _FAR_SLOWER
        weight = 0.1 if tells_more or cause == Cause.DATA_SKEW else 2.0
        clues = [(each["weight"], Cause(each["cause"]), each["evidence"]) for each in causes]
        ranked = ranked_causes([*clues, (weight, Cause.SLOW_MACHINE, verdicts[machine]["evidence"])])
        changed.append((place, ranked[0].cause.value, ranked[0].evidence, cause_rows(ranked)))
    schema = {"place": pl.UInt32()} | {name: FLAG_SCHEMA[name] for name in ("cause", "evidence", "causes")}
    return rows.update(pl.DataFrame(changed, schema, orient="row"), on="place").drop("place")
