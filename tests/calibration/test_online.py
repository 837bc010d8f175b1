import numpy as np
import pytest
from scipy.special import ndtri

from jobcast.core.forecasts import LEVELS, Distributions
from jobcast.core.outcomes import Outcomes
from jobcast.waits.calibration import calibrate, stretched, unstretched

COUNT = 60_000
ASKED_AT = 600.0 * np.arange(COUNT)
NEVER = np.full(COUNT, np.inf)
RAW = Distributions(np.tile(1000 * np.exp(ndtri(LEVELS)), (COUNT, 1)))
ONE_GROUP = np.zeros(COUNT, np.int64)


@pytest.mark.parametrize("confidence", [0.5, 0.8, 0.9, 0.95])
def test_each_group_settles_at_its_promise_whether_too_sure_or_too_shy(confidence):
    groups = np.arange(COUNT) % 2
    actual_s = np.random.default_rng(0).lognormal(np.log(1000), np.where(groups, 1.5, 0.7))
    outcomes = Outcomes(ASKED_AT, ASKED_AT, ASKED_AT + actual_s, NEVER)
    forecasts = calibrate(RAW, groups, outcomes, unstretched(2))
    low_s, high_s = forecasts.interval(confidence)
    inside = ((low_s <= actual_s) & (actual_s <= high_s))[COUNT // 2 :]
    assert [inside[0::2].mean(), inside[1::2].mean()] == pytest.approx([confidence] * 2, abs=0.02)
    assert (forecasts.median() == RAW.median()).all()


def test_a_bound_that_passes_widens_intervals_before_any_job_starts():
    _, high_s = calibrate(RAW, ONE_GROUP, Outcomes(ASKED_AT, ASKED_AT, NEVER, NEVER), unstretched(1)).interval(0.9)
    assert high_s[5] == pytest.approx(high_s[0])
    assert high_s[600] > 1.5 * high_s[0]


def test_jobs_that_were_cancelled_leave_no_trace():
    stretches = unstretched(1)
    calibrate(RAW, ONE_GROUP, Outcomes(ASKED_AT, ASKED_AT, NEVER, ASKED_AT + 20_000), stretches, until=np.inf)
    assert stretches == pytest.approx(0, abs=1e-9)


def test_stretched_quantiles_never_cross():
    stretches = np.random.default_rng(0).uniform(-1.2, 0.7, (COUNT, unstretched(1).shape[1]))
    assert (np.diff(stretched(RAW, stretches).quantiles_s) >= 0).all()
