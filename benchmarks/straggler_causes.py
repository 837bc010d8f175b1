"""On synthetic jobs, with the settings of a live watch: are planted causes found, and are healthy jobs left alone?"""

import argparse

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
    from jobcast.records.flags import Cause
    from jobcast.synthetic.tasks import JobPlan, synthetic_tasks

    print("| Jobs | Planted flagged | Cause right | Healthy flagged | Finish error | Extrapolating | Interval held |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    right = (pl.col("cause") == pl.col("planted")).fill_null(False)
    every_flag = []
    for shape, plan in SHAPES.items():
        troubles = [*Cause, None, None] * arguments.repeats
        plans = [JobPlan(f"{trouble} {place}", trouble, **plan) for place, trouble in enumerate(troubles)]
        jobs = synthetic_tasks(plans, seed=arguments.seed)
        result = jobcast.replay(jobs.task_set, min_delay="auto")
        flagged = jobs.planted.rename({"cause": "planted"}).join(result.flags, on=["job", "task"])
        healthy = result.tasks.join(jobs.planted, on="job", how="anti")
        shares = (
            len(flagged) / len(jobs.planted),
            flagged.select(right.mean()).item(),
            healthy["flag_age_s"].is_not_null().mean(),
            *result.finishes.select("error", "naive_error", "covered").mean().row(0),
        )
        print(f"| {shape} |", " | ".join(f"{share:.1%}" for share in shares), "|", flush=True)
        every_flag.append(flagged)
    by_cause = pl.concat(every_flag).group_by("planted", maintain_order=True).agg(right.mean())
    print("\nFirst cause right:", ", ".join(f"{cause} {share:.0%}" for cause, share in by_cause.iter_rows()))


if __name__ == "__main__":
    main()
