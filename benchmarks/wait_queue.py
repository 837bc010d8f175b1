"""The cost of forecasting every job of a long synthetic queue in one pass, beside that of a queue a tenth as long."""

import argparse
import resource
import time

import numpy as np
import polars as pl
from jobcast.waits.live.forecaster import Forecaster

from benchmarks.tables import print_table
from jobcast.core.constraints import CLOSURE_SCHEMA, Constraints
from jobcast.synthetic.jobs import synthetic_jobs

RUNNING_JOBS = 3000


def long_queue(history: pl.DataFrame, now: float, pending: int) -> tuple[pl.DataFrame, Constraints]:
    random = np.random.default_rng(0)
    count = RUNNING_JOBS + pending
    is_running = pl.int_range(count) < RUNNING_JOBS
    present = history.sample(count, with_replacement=True, seed=0).with_columns(
        job=pl.format("q{}", pl.int_range(count)),
        submit=pl.Series(np.sort(now - random.uniform(3600, 86400, count))),
        start=pl.when(is_running).then(pl.Series(now - random.uniform(0, 1800, count))),
        end=pl.lit(None, pl.Float64),
        state=pl.when(is_running).then(pl.lit("running")).otherwise(pl.lit("pending")),
        priority=pl.Series(random.random(count)),
    )
    claims = pl.concat([present.select("job", pool=pool, amount="cpus") for pool in ("queue", "account")])
    in_use = claims.join(present.head(RUNNING_JOBS), on="job").group_by("pool").agg(size=pl.col("amount").sum())
    pools = in_use.with_columns(policy=pl.col("pool").str.starts_with("account"))
    return pl.concat([history, present], how="diagonal"), Constraints(
        pools, claims, pl.DataFrame(schema=CLOSURE_SCHEMA)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pending", type=int, default=50_000)
    most = parser.parse_args().pending
    history = synthetic_jobs(days=28).jobs
    now = history["end"].max() + 86400
    forecaster = Forecaster.train(history, now)
    rows = []
    for pending in (10, most // 10, most):  # The first also loads the compiled code.
        jobs, constraints = long_queue(history, now, pending)
        began_s = time.process_time()
        forecaster.prepared(jobs, now, constraints).waits(jobs.filter(state="pending")["job"].to_list())
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        rows.append([f"{pending:,}", f"{time.process_time() - began_s:.1f}", f"{peak_mib:.0f}"])
    print_table(["Pending jobs", "CPU s", "Peak MiB"], rows[1:], left=0)


if __name__ == "__main__":
    main()
