"""Whether a backtest's cost per job stays level: a whole log against the first tenth of its jobs after the warm-up."""

import argparse
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from jobcast.runtime.threads import limit_threads

limit_threads(1)

import polars as pl  # noqa: E402

from jobcast import JobLog, backtest, read_jobs  # noqa: E402
from jobcast.core.durations import WEEK_S  # noqa: E402

WARMUP_S = 8 * WEEK_S
FIGURES = ("mae", "log_error", "interval_score", "coverage_90", "coverage_long")


def first_share(log: JobLog, share: float) -> JobLog:
    """The warm-up, and this share of the jobs that follow it."""
    submit = log.jobs["submit"]
    later = submit.filter(submit >= log.jobs.drop_nulls("start")["submit"].min() + WARMUP_S)
    return replace(log, jobs=log.jobs.filter(pl.col("submit") <= later.quantile(share)))


def measure(log: JobLog, model: str) -> dict[str, float]:
    spent_s, last_s = Counter(), time.process_time()

    def clock(step: str, done: int, total: int) -> None:
        nonlocal last_s
        now_s = time.process_time()
        spent_s["queue_s" if "queue" in step else "learning_s"] += now_s - last_s
        last_s = now_s

    began_s = time.process_time()
    scores = backtest(log, model=model, warmup=WARMUP_S, jobs=1, progress=clock).scores.row(0, named=True)
    return scores | dict(spent_s) | {"all_jobs": len(log.jobs), "cpu_s": time.process_time() - began_s}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    log = read_jobs(parser.parse_args().log)
    measure(first_share(log, 0.002), "default")  # Imports and compiled code are loaded before the clock starts.
    print("| part | jobs | scored | CPU s | queue s | learning s | ms per job | ratio | ms per scored job | ratio |")
    print("|---|" + "--:|" * 9)
    tenth = None
    for name, part in (("first tenth", first_share(log, 0.1)), ("whole log", log)):
        row = measure(part, "default")
        tenth = tenth or row
        cells = [f"{row[key]:,.0f}" for key in ("all_jobs", "jobs", "cpu_s", "queue_s", "learning_s")]
        for count in ("all_jobs", "jobs"):
            each_s = row["cpu_s"] / row[count]
            cells += [f"{1000 * each_s:.2f}", f"{each_s / (tenth['cpu_s'] / tenth[count]):.2f}"]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    print("\n| model |", " | ".join(FIGURES), "|\n|---|" + "--:|" * len(FIGURES))
    for scores in (row, measure(log, "recent")):
        print(f"| {scores['model']} |", " | ".join(f"{scores[name]:,.3f}" for name in FIGURES), "|", flush=True)


if __name__ == "__main__":
    main()
