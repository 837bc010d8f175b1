import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtri

from jobcast.core.errors import UsageError
from jobcast.core.forecasts import LEVELS, Distributions

UNIFORM = Distributions(100 * LEVELS[None])
any_distribution = st.lists(st.floats(-10, 1e7), min_size=len(LEVELS), max_size=len(LEVELS)).map(
    lambda values: Distributions.of([values])
)


def test_views_of_a_uniform_distribution():
    assert UNIFORM.median()[0] == 50
    assert np.ravel(UNIFORM.interval(0.7)) == pytest.approx([15, 85])
    assert UNIFORM.chance_by(33)[0] == pytest.approx(0.33)
    assert UNIFORM.shifted(-60).median()[0] == 0


@given(any_distribution, st.floats(0.01, 0.99), st.floats(-10, 2e7), st.floats(0, 1e6))
def test_intervals_hold_the_median_and_chances_grow_with_time(distribution, confidence, time_s, later_s):
    low, high = distribution.interval(confidence)
    assert 0 <= low[0] <= distribution.median()[0] <= high[0]
    assert 0 < distribution.chance_by(time_s)[0] <= distribution.chance_by(time_s + later_s)[0] < 1


def test_the_sum_of_two_normal_durations_is_normal():
    first, second = (Distributions(mean + spread * ndtri(LEVELS)[None]) for mean, spread in ((100, 3), (200, 4)))
    assert np.ravel(first.plus(second).interval(0.9)) == pytest.approx([300 - 8.2, 300 + 8.2], abs=0.6)


@pytest.mark.parametrize("confidence", [0, 1, 90, float("nan")])
def test_an_impossible_confidence_is_refused(confidence):
    with pytest.raises(UsageError, match="confidence"):
        UNIFORM.interval(confidence)
