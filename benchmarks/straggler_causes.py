"""On synthetic jobs, with the settings of a live watch: are planted causes found, and are healthy jobs left alone?"""

import argparse

from benchmarks.tables import print_table
from jobcast.runtime.threads import limit_threads

SHAPES = {
    "64 at a time": {},
    "all at once": {"slots": 200},
    "60 tasks, 8 at a time": {"tasks": 60, "slots": 8, "machines": 4},
    "noisy run times": {"noise": 0.25},
    "uneven inputs": {"input_spread": 0.3},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3, help="jobs of each shape and cause")
    arguments = parser.parse_args()
    limit_threads(1)
    import polars as pl

    import jobcast
    from jobcast.core.flags import Cause
    from jobcast.synthetic.tasks import JobPlan, synthetic_tasks

    right = (pl.col("cause") == pl.col("planted")).fill_null(False)
    every_flag, rows = [], []
    for shape, plan in SHAPES.items():
        troubles = [*Cause, None, None] * arguments.repeats
        plans = [JobPlan(f"{trouble} {place}", trouble, **plan) for place, trouble in enumerate(troubles)]
        jobs = synthetic_tasks(plans, seed=arguments.seed)
        result = jobcast.replay(jobs.task_set, min_delay="auto", jobs=1)
        flagged = jobs.planted.rename({"cause": "planted"}).join(result.flags, on=["job", "task"])
        healthy = result.tasks.join(jobs.planted, on="job", how="anti")
        shares = (
            len(flagged) / len(jobs.planted),
            flagged.select(right.mean()).item(),
            healthy["flag_age_s"].is_not_null().mean(),
            *result.finishes.select("error", "naive_error", "covered").mean().row(0),
        )
        rows.append([shape, *(f"{share:.1%}" for share in shares)])
        every_flag.append(flagged)
    by_cause = pl.concat(every_flag).group_by("planted", maintain_order=True).agg(right.mean())
    headings = ["Jobs", "Planted tasks flagged", "First cause right", "Tasks of healthy jobs flagged"]
    print_table([*headings, "Finish error", "Extrapolating", "Interval held"], rows)
    causes, shares = by_cause
    print_table(["Planted cause", *causes], [["First cause right", *(f"{share:.0%}" for share in shares)]])


if __name__ == "__main__":
    main()
