"""Whatever happens after a time, the forecasts made before it stay the same."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import jobcast
from jobcast.core.durations import DAY_S
from jobcast.synthetic.jobs import FIRST_MONDAY, synthetic_jobs
from jobcast.waits.models.table import MODELS
from tests.support.jobs import cut_at

# As in real logs, bursts share a second, and a few ends are missing.
JOBS = synthetic_jobs(days=5, seed=3).jobs.with_columns(
    submit=pl.col("submit") // 30 * 30,
    limit_s=pl.when(pl.int_range(pl.len()) % 97 > 0).then("limit_s").otherwise(600.0),
    end=pl.when((pl.int_range(pl.len()) % 97 > 0) | pl.col("start").is_null()).then("end"),
)
CASES = [
    *((name, "wait", "submission") for name in MODELS["wait"]),
    *((name, "run", "submission") for name in MODELS["run"]),
    ("default", "wait", "waiting"),
    ("karnak", "wait", "hypothetical"),
    ("default", "finish", "hypothetical"),
    ("default", "finish", "running"),
]


def forecasts(jobs, model, target, when, seed=0):
    log = jobcast.JobLog("test", jobs)
    return jobcast.backtest(log, model=model, target=target, when=when, warmup="3d", seed=seed).forecasts.drop("actual")


@cache
def of_whole_log(*case):
    return forecasts(JOBS, *case)


def with_another_future(jobs, time, seed):
    """Later events move, and later jobs change their owner, queue and size."""
    delay = pl.Series(np.random.default_rng(seed).uniform(0, DAY_S, len(jobs)))
    later = pl.col("submit") >= time
    return jobs.with_columns(
        *(pl.when(pl.col(name) >= time).then(pl.col(name) + delay).otherwise(name) for name in ("start", "end")),
        *(pl.when(later).then(pl.lit("another")).otherwise(name).alias(name) for name in ("user", "queue")),
        cpus=pl.when(later).then(5000.0).otherwise("cpus"),
    )


@pytest.mark.parametrize("case", CASES, ids="-".join)
@pytest.mark.slow
@settings(max_examples=2)
@given(st.integers(0, 10_000))
def test_cutting_or_changing_the_future_changes_no_earlier_forecast(case, seed):
    time = FIRST_MONDAY + np.random.default_rng(seed).uniform(4, 4.8) * DAY_S
    earlier = pl.col("time") < time
    expected = of_whole_log(*case).filter(earlier)
    assert len(expected) > 50
    assert_frame_equal(
        forecasts(with_another_future(JOBS, time, seed), *case).filter(earlier), expected, check_exact=True
    )
    # A log that is cut is known only up to its last event.
    cut = cut_at(JOBS, time)
    known = pl.col("time") <= cut.select(pl.max_horizontal("submit", "start", "end").max()).item()
    assert_frame_equal(forecasts(cut, *case), expected.filter(known), check_exact=True)


def test_the_same_input_and_seed_give_the_same_output_and_another_seed_does_not():
    case = ("default", "wait", "submission")
    assert forecasts(JOBS, *case).equals(of_whole_log(*case))
    assert not forecasts(JOBS, *case, seed=1).equals(of_whole_log(*case))


@pytest.mark.parametrize("model", ["default", "karnak"])
def test_the_order_of_rows_tells_a_model_nothing(model):
    case = (model, "wait", "submission")
    assert JOBS["submit"].is_duplicated().mean() > 0.4
    assert_frame_equal(forecasts(JOBS.sort("end"), *case), of_whole_log(*case), check_exact=True)
