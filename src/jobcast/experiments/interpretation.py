"""Section 5.7 of the Agatha paper: whether the methods agree with the causal oracle about causes."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from jobcast.experiments.trials import Trials
from jobcast.stragglers.settings import DEFAULT_MODEL

ORACLE = "causal-oracle"
EXPLAINED = ("correlation", "correlation-oracle", "wrangler", "agatha", DEFAULT_MODEL)
DEPTHS = (1, 3, 5)
_SCHEMA = pl.Schema({"model": pl.String(), "job": pl.String(), "cause": pl.String(), "weight": pl.Float64()})


def cause_weights(trials: Trials) -> pl.DataFrame:
    """The weight of each cause over each model's flags in each job, the heaviest first."""
    weights: dict[tuple[str, str, str], float] = defaultdict(float)
    for trial in trials.grid(model=(ORACLE, *EXPLAINED), explain=[True]):
        for job, findings in trial.flags.select("job", "causes").iter_rows():
            for finding in findings:
                weights[trial.settings.model, job, finding["cause"]] += finding["weight"]
    totals = pl.DataFrame([(*key, weight) for key, weight in weights.items()], schema=_SCHEMA, orient="row")
    return totals.sort("model", "job", -pl.col("weight"), "cause")


def average_precision(ranked: Sequence[str], truth: Sequence[str], depth: int) -> float:
    """AP@k, in which the first `depth` items of the truth are the relevant ones."""
    relevant = set(truth[:depth])
    places = [place for place, item in enumerate(ranked[:depth], start=1) if item in relevant]
    return sum(seen / place for seen, place in enumerate(places, start=1)) / len(relevant)


def relevance(weights: pl.DataFrame) -> pl.DataFrame:
    """Mean AP@k over the jobs in which the oracle names a cause."""
    ranked = {
        key: table["cause"].to_list() for key, table in weights.partition_by("model", "job", as_dict=True).items()
    }
    truths = {job: causes for (model, job), causes in ranked.items() if model == ORACLE}

    def mean(model: str, depth: int) -> float | None:
        each = [average_precision(ranked.get((model, job), []), truth, depth) for job, truth in truths.items()]
        return sum(each) / len(each) if each else None

    return pl.DataFrame(
        {"model": model} | {f"AP@{depth}": mean(model, depth) for depth in DEPTHS} for model in EXPLAINED
    )
