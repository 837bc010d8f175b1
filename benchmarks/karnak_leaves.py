"""Tunes the leaf size of Karnak's trees, as its slides tune their parameters: by backtests.

To keep it short, the trees are rebuilt a quarter as often as those that users get.
"""

import argparse
from functools import partial
from pathlib import Path

import polars as pl

import jobcast
from benchmarks.tables import print_table
from jobcast.core.backtests import Target
from jobcast.runtime.threads import limit_threads
from jobcast.waits.models.karnak import Karnak
from jobcast.waits.models.table import MODELS

SIZES = (3, 10, 30, 100, 300)
FIGURES = ("mae", "log_error", "interval_score", "coverage")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    limit_threads(1)
    MODELS[Target.WAIT] |= {str(size): partial(Karnak, leaf_size=size, refits_per_window=7) for size in SIZES}
    scores = pl.concat(
        jobcast.backtest(log, model=list(map(str, SIZES)), jobs=1).scores for log in parser.parse_args().logs
    )
    means = scores.group_by("model", maintain_order=True).agg(pl.mean(*FIGURES))
    rows = ([size, *(f"{figure:.3f}" for figure in figures)] for size, *figures in means.iter_rows())
    print_table(["Waits in a leaf, at least", *(f"`{name}`" for name in FIGURES)], rows, left=0)


if __name__ == "__main__":
    main()
