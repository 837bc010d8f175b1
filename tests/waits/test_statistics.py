import numpy as np
import polars as pl
import pytest

import jobcast
from jobcast.waits.statistics import fit_exponentials
from tests.support.jobs import HOUR, jobs_of


def test_the_fit_finds_the_terms_of_a_sum_of_exponentials():
    random = np.random.default_rng(0)
    fit = fit_exponentials(np.concatenate([random.exponential(30, 7000), random.exponential(20_000, 3000)]))
    assert fit.shares == pytest.approx([0.7, 0.3], abs=0.02)
    assert fit.means_s == pytest.approx([30, 20_000], rel=0.08)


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
