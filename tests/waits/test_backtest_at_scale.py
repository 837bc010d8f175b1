"""A backtest gives the same result however its work is divided."""

from contextlib import nullcontext

import pytest
from polars.testing import assert_frame_equal

import jobcast
from jobcast.synthetic.jobs import synthetic_jobs
from jobcast.waits import backtest as api
from tests.support.calls import Elsewhere
from tests.support.dask_cluster import DaskCluster

pytestmark = pytest.mark.slow
LOG = synthetic_jobs(days=8)


def assert_same(result, expected):
    assert_frame_equal(result.scores, expected.scores, check_exact=True)
    assert_frame_equal(result.forecasts, expected.forecasts, check_exact=True)
    assert result.notes == expected.notes


@pytest.mark.parametrize("options", [{"target": "finish", "when": "waiting"}, {"when": "hypothetical"}])
def test_one_model_is_spread_over_the_workers_with_the_same_result(options, monkeypatch):
    expected, workers = jobcast.backtest(LOG, warmup="2d", jobs=1, **options), Elsewhere()
    monkeypatch.setattr(api, "open_workers", lambda jobs, scheduler: nullcontext(workers))
    assert_same(jobcast.backtest(LOG, warmup="2d", **options), expected)
    assert max(workers.batches) > 1


@pytest.mark.server
def test_a_cluster_gives_the_same_result_though_a_worker_is_killed():
    options = {"warmup": "2d", "model": ["recent", "default", "plan"]}
    with DaskCluster() as cluster:

        def kill_one(step, done, total):
            if step == "default: Replaying the queue" and done == 1:
                cluster.kill_worker("w1")

        result = jobcast.backtest(LOG, scheduler=cluster.address, progress=kill_one, **options)
        assert cluster.workers["w1"].poll() is not None
    assert_same(result, jobcast.backtest(LOG, jobs=1, **options))
