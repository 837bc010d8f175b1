"""What forecasts cost on a synthetic cluster with priorities and limits: for its whole queue, and for one request."""

import argparse
import resource
import time

from benchmarks.service import busy_cluster, hypothetical_jobs, many_jobs
from benchmarks.tables import print_table
from jobcast import Forecaster, Request
from jobcast.core.durations import DAY_S, WEEK_S
from jobcast.runtime.threads import limit_threads

REQUESTS = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pending", type=int, nargs="+", default=[2000, 50_000])
    limit_threads(1)
    now, rows = 1_800_000_000, []
    history = many_jobs(0, 10_000, now - 2 * WEEK_S, now - DAY_S)
    for pending in parser.parse_args().pending:
        forecaster, cluster = Forecaster(), busy_cluster(now, pending)
        forecaster.update(history, snapshot=cluster)
        began_s = time.process_time()
        forecaster.predict(cluster.queue.filter(state="pending")["job"].to_list())
        whole_s, requests = time.process_time() - began_s, hypothetical_jobs(0)["of a known user"]
        for _ in range(REQUESTS):
            queue, job, user = next(requests)
            forecaster.predict(Request(partitions=(queue,), user=user, **job))
        each_ms = 1000 * (time.process_time() - began_s - whole_s) / REQUESTS
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        rows.append([f"{pending:,}", f"{whole_s:.1f} s", f"{each_ms:.1f} ms", f"{peak_mib:.0f}"])
    print_table(["Pending jobs", "All of them", "One hypothetical job", "Peak MiB"], rows, left=0)


if __name__ == "__main__":
    main()
