import numpy as np
import pytest

import jobcast
from jobcast.core.forecasts import LEVELS, Distributions
from jobcast.synthetic.jobs import synthetic_jobs
from jobcast.waits.examples import Censored
from jobcast.waits.models.hazards import HazardDesign, fit_hazards
from jobcast.waits.scores import score
from tests.support.jobs import HOUR, jobs_of

LOG = synthetic_jobs(days=18, seed=1)


def scores(**options):
    return jobcast.backtest(LOG, warmup="9d", **options).scores.rows_by_key("model", named=True, unique=True)


@pytest.mark.slow
def test_the_default_beats_karnak_and_the_baselines_and_keeps_its_promise():
    others = scores(model=["default", "karnak", "plan", "recent"])
    default = others.pop("default")
    for figure in ("mae", "log_error", "interval_score"):
        assert default[figure] < 0.85 * min(other[figure] for other in others.values())
    assert default["coverage"] == pytest.approx(0.9, abs=0.06)


def test_run_times_beat_the_mean_of_the_last_two_jobs():
    found = scores(model=["default", "last-two"], target="run")
    assert found["default"]["log_error"] < 0.7 * found["last-two"]["log_error"]
    assert found["default"]["coverage"] == pytest.approx(0.9, abs=0.06)


def karnak_after(jobs, model="karnak"):
    forecaster = jobcast.Forecaster(model=model)
    forecaster.update(jobs, now=2000 * HOUR)
    return forecaster


def test_karnak_adds_waits_of_a_third_and_two_thirds():
    jobs = jobs_of({"submit": 1999 * HOUR, "start": 1999 * HOUR + 300})
    waits_s = [
        karnak_after(jobs, model).predict(jobcast.Request())["wait"].item()
        for model in ("karnak", "karnak-no-simulated")
    ]
    assert waits_s == pytest.approx([(100 + 200 + 300) / 3, 300])


def test_karnak_averages_its_five_windows():
    starts = zip(2000 * HOUR - HOUR * np.array([1000, 500, 100, 10, 1]), (500, 400, 300, 200, 100), strict=True)
    jobs = jobs_of(*({"submit": start - wait_s, "start": start, "end": start + 1} for start, wait_s in starts))
    forecast = karnak_after(jobs, "karnak-no-simulated").predict(jobcast.Request(), confidence=0.7).row(0, named=True)
    assert forecast["wait"] == pytest.approx((100 + 150 + 200 + 250 + 300) / 5)
    assert forecast["low"] + forecast["high"] == pytest.approx(400)


def test_hazards_learn_from_waits_that_have_not_ended():
    random = np.random.default_rng(0)
    wait_s, watched_s = random.exponential(1000, 8000), random.uniform(0, 3000, 8000)
    features = random.random((8000, 1), np.float32)
    design = HazardDesign(
        ("noise",), np.array([0, *np.geomspace(50, 20_000, 14)]), ("noise",), (), "noise", None, 60, {"num_leaves": 4}
    )
    seen = Censored(features, watched_s, np.where(wait_s < watched_s, wait_s, np.inf), np.ones(8000))
    assert np.median(wait_s[wait_s < watched_s]) < 500
    assert np.mean(fit_hazards(design, seen, 0).predict(design, features[:200]).median()) == pytest.approx(693, rel=0.1)


def test_scores_of_a_worked_example():
    low, median, high = np.array([[0.0, 4000], [60, 7140], [100, 8000]])
    quantiles = np.array([np.interp(LEVELS, [0.05, 0.5, 0.95], row) for row in zip(low, median, high, strict=True)])
    figures = score(np.array([180.0, 7140]), Distributions(quantiles), 0.9)
    assert figures["mae"] == pytest.approx(60 / 3660)
    assert figures["log_error"] == pytest.approx(np.log(2) / 2)
    assert (figures["within_10min"], figures["coverage"], figures["coverage_long"]) == (1, 0.5, 1)
    assert figures["interval_score"] == pytest.approx((100 + 20 * 80 + 4000) / 2 / 3660)


def test_a_burst_far_larger_than_any_before_drains_at_the_pace_of_the_machine():
    def burst(at, count):
        starts = at + 600 * (np.arange(count) // 10)
        return [{"submit": at, "start": start, "end": start + 600, "cpus": 1, "limit_s": HOUR} for start in starts]

    now = 200 * HOUR
    jobs = jobs_of(*(job for hour in range(0, 200, 2) for job in burst(hour * HOUR, 15)), *burst(now, 3000))
    forecaster = jobcast.Forecaster()
    forecaster.update(jobs, now=now)
    last = forecaster.predict([jobs["job"][-1]]).row(0, named=True)
    assert not last["guess"]
    assert 25 * HOUR < last["wait"] < 50 * HOUR < last["high"]
