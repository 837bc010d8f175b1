"""Which stages got slower since an earlier run, and in what way."""

import polars as pl

from jobcast.core.explanations import Comparison

_NOISE = 0.15
"""Repeats of a run differ by up to this share."""
_TELLING_SHARE = 0.02
"""Of a run's task time."""
_AMOUNTS = ("tasks", "task_s", "queued_s", "failed_s", "cpu_s", "input")


def compared(stages: pl.DataFrame, wall_s: float | None, earlier: pl.DataFrame, earlier_s: float | None) -> Comparison:
    rows = _keyed(stages).join(_keyed(earlier), on=["key", "turn"], how="left", suffix="_was", maintain_order="left")
    extra = {name: pl.col(name) - pl.col(f"{name}_was").fill_null(0) for name in _AMOUNTS}
    task_s, was_s = float(stages["task_s"].sum()), float(earlier["task_s"].sum())

    def grew(name: str, by: float = _NOISE) -> pl.Expr:
        return (pl.col(name) > (1 + by) * pl.col(f"{name}_was")).fill_null(False)

    is_slower = (extra["task_s"] > _TELLING_SHARE / 2 * task_s) & (grew("task_s") | pl.col("task_s_was").is_null())
    work = pl.max_horizontal(pl.col("tasks") / pl.col("tasks_was"), (pl.col("input") / pl.col("input_was")).fill_nan(1))
    has_more_work = ((work - 1) * pl.col("task_s_was") > extra["task_s"] / 2).fill_null(True)
    queued_longer = grew("queued_s") & (extra["queued_s"] / pl.col("tasks") > _TELLING_SHARE * (wall_s or 0))
    cause = (
        pl.when(is_slower & (extra["failed_s"] > extra["task_s"] / 2))
        .then(pl.lit("failures"))
        .when(is_slower)
        .then(pl.when(has_more_work).then(pl.lit("more_work")).otherwise(pl.lit("slower_work")))
        .when(queued_longer)
        .then(pl.lit("queueing"))
    )
    pairs = [(task_s, was_s), *([(wall_s, earlier_s)] if wall_s and earlier_s else [])]
    shifted = rows.select((extra["task_s"] > _NOISE / 2 * task_s).any()).item()
    alike = not shifted and all(max(pair) <= (1 + _NOISE) * min(pair) for pair in pairs)
    rows = rows.select(
        "stage",
        extra_task_s=extra["task_s"],
        extra_queued_s=extra["queued_s"],
        extra_cpu_s=extra["cpu_s"],
        cause=pl.when(not alike).then(cause),
    )
    worst = (pl.col("cause").is_not_null(), "extra_task_s")
    return Comparison(
        alike=alike,
        baseline_wall_s=earlier_s,
        baseline_task_s=was_s,
        baseline_cpu_s=float(earlier["cpu_s"].sum()) if earlier["cpu_s"].count() else None,
        stages=rows.sort(worst, descending=True, maintain_order=True),
    )


def _keyed(stages: pl.DataFrame) -> pl.DataFrame:
    """Ids shift between runs, so stages go by their titles and code, and like ones by their turn."""
    title = pl.col("title").str.replace(r"\(SQL query \d+\)$", "")
    described = pl.concat_str(title, "call_site", separator="\n", ignore_nulls=True).replace("", None)
    key = pl.coalesce(described, pl.col("stage").str.replace(r"^(stage-)?[\d.]+$", ""))
    rows = stages.sort("start_s", maintain_order=True).with_columns(key=key)
    return rows.with_columns(turn=pl.int_range(pl.len()).over("key"))
