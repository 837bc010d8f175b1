"""How the service's prepared forecasts for hypothetical jobs compare with those worked out in full, on a real log.

python -m benchmarks.service_what_ifs LOG [--moments 12] [--jobs 20]

The models are trained once, in the middle of the log. At random moments of the next four weeks at which the queue is
long, the next jobs to be submitted are asked about in both ways. In a short queue the two ways are the same.
"""

import argparse
import time

import numpy as np
import polars as pl

from benchmarks.tables import print_table
from jobcast.core.durations import HOUR_S, WEEK_S
from jobcast.core.requests import Request
from jobcast.io.read import read_jobs
from jobcast.login_node.session import FORECAST_REACH
from jobcast.service.archive.sites import UNNAMED_QUEUE, bare_cluster
from jobcast.service.what_ifs import SavedOutlook, WhatIfs
from jobcast.waits.answers.offers import place_everywhere
from jobcast.waits.answers.outlook import Outlook
from jobcast.waits.cluster.fit import Placement
from jobcast.waits.cluster.state import ClusterState
from jobcast.waits.evaluation.scores import covered
from jobcast.waits.live.forecaster import Forecaster
from jobcast.waits.queue.bundles import MAX_EXACT_JOBS


def site_at(jobs, now):
    known = jobs.filter(pl.col("submit") <= now, pl.col("end") > now - FORECAST_REACH.age_s).tail(FORECAST_REACH.jobs)
    known = known.with_columns(pl.when(pl.col(name) <= now).then(name) for name in ("start", "end"))
    return ClusterState(bare_cluster("log", now, known, [], None), known)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log")
    parser.add_argument("--moments", type=int, default=12)
    parser.add_argument("--jobs", type=int, default=20)
    arguments = parser.parse_args()
    jobs = read_jobs([arguments.log]).jobs.drop_nulls(["start", "end", "cpus", "limit_s"]).sort("submit")
    jobs = jobs.with_columns(pl.col("queue").fill_null(UNNAMED_QUEUE))
    middle = jobs["submit"].median()
    forecaster = Forecaster.train(site_at(jobs, middle).jobs, middle)
    times = np.random.default_rng(0).uniform(middle, middle + 4 * WEEK_S, 1000)
    present = jobs["submit"].search_sorted(times).to_numpy() - jobs["end"].sort().search_sorted(times).to_numpy()
    waits_s, found, cpu_s = [], {"In full": [], "Prepared": []}, {"In full": 0.0, "Prepared": 0.0}
    for now in times[present > MAX_EXACT_JOBS][: arguments.moments]:
        outlook = Outlook(site_at(jobs, now), forecaster)
        ways = {"In full": outlook, "Prepared": WhatIfs(outlook.index, SavedOutlook.of(outlook))}
        coming = jobs.filter(pl.col("submit") > now, pl.col("queue").is_in(list(outlook.site.cluster.partitions)))
        for job in coming.unique(["user", "cpus"], keep="first", maintain_order=True).head(arguments.jobs).to_dicts():
            facts = {name: job[name] for name in ("cpus", "limit_s", "user", "account")}
            request = Request(**facts, partitions=(job["queue"],))
            placements = [one for one in place_everywhere(outlook.index, request) if isinstance(one, Placement)]
            waits_s.append(job["start"] - job["submit"])
            for name, way in ways.items():
                began = time.process_time()
                remaining = way.what_ifs(request, placements)[0].remaining
                cpu_s[name] += time.process_time() - began
                found[name].append(np.concatenate([remaining.median(), *remaining.interval(0.9)]))
    if not waits_s:
        raise SystemExit("the queue is never long in those four weeks")
    rows, full_s = [], np.array(found["In full"])[:, 0]
    for name, forecasts in found.items():
        median_s, low_s, high_s = np.array(forecasts).T
        apart = np.abs(median_s - full_s) / np.maximum(full_s, 60)
        inside = covered(np.array(waits_s), low_s, high_s).mean()
        accuracy = f"{np.abs(median_s - waits_s).mean() / HOUR_S:.2f} h", f"{inside:.1%}"
        differences = (f"{share:.1%}" for share in np.percentile(apart, [50, 95]))
        rows.append((name, *accuracy, *differences, f"{1000 * cpu_s[name] / len(waits_s):.1f} ms"))
    head = "Mean error", "Inside the 90% interval", "Apart from the full wait: median", "95th percentile", "CPU time"
    print_table((f"{len(waits_s)} jobs", *head), rows)


if __name__ == "__main__":
    main()
