"""On a real Spark with planted trouble: does following the post-mortem's advice shorten the query?

An application with Spark's defaults and one that follows the advice take turns, so that both meet the same host.
"""

from statistics import mean

import jobcast
from benchmarks.spark_troubles import (
    MEMORY,
    SETTINGS,
    SKEW,
    SLOW_WORKER,
    WORKERS,
    WORKLOADS,
    cluster_and_seeds,
    run,
    warm_up,
)
from benchmarks.tables import print_table
from tests.support.spark_cluster import SLOTS_PER_WORKER

HEADINGS = ("Trouble", "Advice followed", "Mean run time", "With it", "Change", "Worst and best seed")
TROUBLES = (SLOW_WORKER, SKEW, MEMORY)


def rows(cluster, plain, seeds):
    for trouble in TROUBLES:
        warm_up(plain, [WORKLOADS[trouble]])
        run(cluster, plain, trouble, len(seeds))
        stages = jobcast.replay(plain.event_log, jobs=1).post_mortem.jobs.to_dicts()
        settings = next(stage["settings"] for stage in stages if trouble in stage["query"])
        with cluster.application(SETTINGS | dict(each.split("=", 1) for each in settings)) as advised:
            warm_up(advised, [WORKLOADS[trouble]])
            run(cluster, advised, trouble, len(seeds))
            advice = ", ".join(f"`{each}`" for each in settings)
            yield [trouble, advice, *compared(cluster, (plain, advised), trouble, seeds)]
            if trouble == MEMORY:
                for application in (plain, advised):
                    fill_heaps(application)
                yield [f"{trouble}, heaps used before", advice, *compared(cluster, (plain, advised), trouble, seeds)]


def compared(cluster, applications, trouble, seeds):
    pairs_s = [[run(cluster, application, trouble, seed) for application in applications] for seed in seeds]
    changes = [after_s / before_s - 1 for before_s, after_s in pairs_s]
    before_s, after_s = map(mean, zip(*pairs_s, strict=True))
    spread = f"{max(changes):+.0%}, {min(changes):+.0%}"
    return f"{before_s:.1f} s", f"{after_s:.1f} s", f"{after_s / before_s - 1:+.0%}", spread


def fill_heaps(application):
    """Run a wide task in every slot. An executor pays once for each page that it takes from the system."""
    slots = WORKERS * SLOTS_PER_WORKER
    application.run(WORKLOADS[MEMORY], seed=0, tasks=slots, rounds=1, wide=list(range(slots)))


def main() -> None:
    cluster, seeds = cluster_and_seeds(__doc__)
    with cluster, cluster.application(SETTINGS | {"spark.eventLog.compress": "false"}) as plain:
        print_table(HEADINGS, rows(cluster, plain, seeds), left=2)


if __name__ == "__main__":
    main()
