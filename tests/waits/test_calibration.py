import numpy as np
import pytest
from scipy.special import ndtri

from jobcast.core.backtests import Target
from jobcast.core.forecasts import LEVELS, Distributions
from jobcast.waits.calibration import Calibration
from jobcast.waits.queries import QUERY
from jobcast.waits.queue.records import new_jobs

COUNT = 20_000
ASKED_AT = 600.0 * np.arange(COUNT)
RAW = Distributions(np.tile(1000 * np.exp(ndtri(LEVELS)), (COUNT, 1)))


def calibrated(waits_s=np.inf, left_after_s=np.inf, queues=0, count=COUNT):
    jobs, queries = new_jobs(count), np.zeros(count, QUERY)
    queries["job"] = jobs["number"] = np.arange(count)
    queries["time"], queries["weight"] = ASKED_AT[:count], 1
    queries["started_at"] = queries["ended_at"] = queries["withdrawn_at"] = np.inf
    jobs["requested"], jobs["queue_code"] = 1, queues
    jobs["started_at"], jobs["left_at"] = queries["time"] + waits_s, queries["time"] + left_after_s
    return Distributions(Calibration(Target.WAIT).apply(queries, RAW[:count], np.zeros(count, bool), jobs))


def test_each_queue_settles_at_its_promise_whether_too_sure_or_too_shy():
    queues = np.arange(COUNT) % 2
    actual_s = np.random.default_rng(0).lognormal(np.log(1000), np.where(queues, 1.5, 0.7))
    forecasts = calibrated(actual_s, queues=queues)
    for confidence in (0.5, 0.8, 0.9, 0.95):
        low_s, high_s = forecasts.interval(confidence)
        inside = ((low_s <= actual_s) & (actual_s <= high_s))[COUNT // 2 :]
        assert [inside[0::2].mean(), inside[1::2].mean()] == pytest.approx([confidence] * 2, abs=0.02)
    assert (forecasts.median() == RAW.median()).all()
    assert (np.diff(forecasts.quantiles_s) >= 0).all()


def test_a_bound_that_passes_widens_intervals_before_any_job_starts():
    _, high_s = calibrated(count=700).interval(0.9)
    assert high_s[5] == pytest.approx(high_s[0])
    assert high_s[600] > 1.5 * high_s[0]


def test_the_misses_of_jobs_that_were_cancelled_are_taken_back():
    left_after_s = np.where(np.arange(300) < 3, 100_000, 1)
    _, high_s = calibrated(left_after_s=left_after_s, count=300).interval(0.9)
    assert high_s[100] > 1.01 * high_s[0]
    assert high_s[-1] == pytest.approx(high_s[0])
