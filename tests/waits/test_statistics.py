import numpy as np
import polars as pl
import pytest

import jobcast
from jobcast.core.statuses import WaitsOfSize
from jobcast.waits.statistics import fit_exponentials, waits_by_size
from tests.support.jobs import HOUR, jobs_of


def test_the_fit_finds_the_terms_of_a_sum_of_exponentials():
    random = np.random.default_rng(0)
    fit = fit_exponentials(np.concatenate([random.exponential(30, 7000), random.exponential(20_000, 3000)]))
    assert fit.shares == pytest.approx([0.7, 0.3], abs=0.02)
    assert fit.means_s == pytest.approx([30, 20_000], rel=0.08)


def test_waits_by_size_are_medians_of_at_least_five_jobs():
    def started(count, wait_s, **request):
        return [{"submit": n, "start": n + wait_s * (n + 1), **request} for n in range(count)]

    jobs = jobs_of(
        *started(5, 10, cpus=1, limit_s=HOUR),
        *started(5, 100, cpus=64, limit_s=HOUR + 1),
        *started(5, 1000, cpus=65, limit_s=float("inf")),
        *started(4, 1, cpus=4, limit_s=HOUR),
    )
    assert waits_by_size(jobs, 9 * HOUR) == (
        WaitsOfSize("cpus", 1, 1, HOUR, 5, 30),
        WaitsOfSize("cpus", 17, 64, 4 * HOUR, 5, 300),
        WaitsOfSize("cpus", 65, 256, None, 5, 3000),
    )
    with_gpus = jobs_of(*started(5, 10, cpus=32, gpus=4, limit_s=None), *started(1, 10, cpus=1, gpus=0, limit_s=None))
    assert waits_by_size(with_gpus, HOUR) == (WaitsOfSize("gpus", 3, 4, None, 5, 30),)
    assert waits_by_size(jobs, 9999 * HOUR) == ()


def test_waits_that_are_all_zero_have_one_term():
    assert fit_exponentials(np.zeros(5)).shares.tolist() == [1]


def test_percentiles_per_queue_and_window_leave_out_jobs_that_never_started():
    jobs = jobs_of(
        {"submit": 0, "start": 100, "queue": "a"},
        {"submit": 0, "end": 20 * HOUR, "queue": "a", "state": "cancelled"},
        {"submit": 0, "eligible": 20 * HOUR, "start": 20 * HOUR + 10, "queue": "a"},
        {"submit": 21 * HOUR, "start": 21 * HOUR + 30, "queue": "b"},
    )
    table = jobcast.wait_statistics(jobcast.JobLog("test", jobs)).filter(pl.col("window_s") <= 24 * HOUR)
    assert table.select("queue", "jobs", "p0_s", "p50_s", "p100_s").rows() == [
        *((None, 2, 10, 20, 30), (None, 3, 10, 30, 100)),
        *(("a", 1, 10, 10, 10), ("a", 2, 10, 55, 100)),
        *(("b", 1, 30, 30, 30), ("b", 1, 30, 30, 30)),
    ]
