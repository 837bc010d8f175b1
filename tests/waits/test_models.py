import numpy as np
import pytest

import jobcast
from jobcast.core.backtests import Moment
from jobcast.core.forecasts import LEVELS, Distributions
from jobcast.core.outcomes import Outcomes
from jobcast.synthetic.jobs import synthetic_jobs
from jobcast.waits.evaluation.scores import score
from jobcast.waits.models.bursts import Burst, best_fluid_weight
from jobcast.waits.models.hazards import HazardDesign, fit_hazards
from jobcast.waits.models.table import MODELS
from jobcast.waits.past import Censored, Lessons, Past
from jobcast.waits.queue.timeline import timeline_of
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


def test_karnak_adds_waits_of_a_third_and_two_thirds():
    timeline = timeline_of(jobs_of({"submit": 100, "start": 400}, {"submit": 0, "start": 0}, {"submit": 0}))

    def waits_of_first_job(name):
        asks = np.concatenate(MODELS["wait"][name](Moment.SUBMISSION, 0).lessons(timeline))
        return sorted(400 - asks["time"][asks["job"] == 0]), len(asks)

    assert waits_of_first_job("karnak") == ([100, 200, 300], 5)
    assert waits_of_first_job("karnak-no-simulated") == ([300], 3)


def test_karnak_averages_its_five_windows():
    started_at = -HOUR * np.array([1000.0, 500, 100, 10, 1])
    waits_s = np.array([500.0, 400, 300, 200, 100])
    outcomes = Outcomes(started_at - waits_s, started_at - waits_s, started_at, np.full(5, np.inf))
    features = np.zeros((5, 26), np.float32)
    model = MODELS["wait"]["karnak"](Moment.SUBMISSION, 0)
    model.learn(Past(Lessons(features, outcomes, np.ones(5, bool)), 0))
    assert [mean[0] for mean, _ in model.predict_by_window(features).values()] == [100, 150, 200, 250, 300]
    forecast = model.predict(features[:1])
    assert forecast.median()[0] == pytest.approx(200)
    assert sum(forecast.interval(0.7))[0] == pytest.approx(400)


def test_hazards_learn_from_waits_that_have_not_ended():
    random = np.random.default_rng(0)
    wait_s, watched_s = random.exponential(1000, 8000), random.uniform(0, 3000, 8000)
    features = random.random((8000, 1), np.float32)
    design = HazardDesign(
        ("noise",), np.array([0, *np.geomspace(50, 20_000, 14)]), ("noise",), (), None, 60, {"num_leaves": 4}
    )
    seen = Censored(features, watched_s, np.where(wait_s < watched_s, wait_s, np.inf), np.arange(8000))
    assert np.median(wait_s[wait_s < watched_s]) < 500
    assert np.mean(fit_hazards(design, seen, np.ones(8000), 0).predict(features[:200]).median()) == pytest.approx(
        693, rel=0.1
    )


def test_scores_of_a_worked_example():
    low, median, high = np.array([[0.0, 4000], [60, 7140], [100, 8000]])
    quantiles = np.array([np.interp(LEVELS, [0.05, 0.5, 0.95], row) for row in zip(low, median, high, strict=True)])
    figures = score(np.array([180.0, 7140]), Distributions(quantiles), 0.9)
    assert figures["mae"] == pytest.approx(60 / 3660)
    assert figures["log_error"] == pytest.approx(np.log(2) / 2)
    assert (figures["within_10min"], figures["coverage"], figures["coverage_long"]) == (1, 0.5, 1)
    assert figures["interval_score"] == pytest.approx((100 + 20 * 80 + 4000) / 2 / 3660)


@pytest.mark.parametrize(("wait_s", "weight"), [(2 * HOUR, 0.8), (40 * HOUR, 0.0)])
def test_bursts_are_blended_with_the_fluid_only_where_it_has_been_right(wait_s, weight):
    burst = Burst(depth=np.full(2000, 500.0), drain_s=np.full(2000, 2 * HOUR))
    assert best_fluid_weight(np.full(2000, 40 * HOUR), burst, np.full(2000, wait_s), np.full(2000, 99 * HOUR)) == weight
