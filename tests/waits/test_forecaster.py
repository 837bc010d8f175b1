import json
import zlib

import numpy as np
import polars as pl
import pytest

from jobcast.core.backtests import Moment
from jobcast.core.constraints import CLAIM_SCHEMA, CLOSURE_SCHEMA, POOL_SCHEMA, Constraints
from jobcast.core.errors import JobcastError, UsageError
from jobcast.synthetic.jobs import FIRST_MONDAY, synthetic_jobs
from jobcast.waits.asks import asks_when
from jobcast.waits.features.default import WaitObserver
from jobcast.waits.features.runs import run_features
from jobcast.waits.live.forecaster import Forecaster
from jobcast.waits.live.queue import LiveQueue
from jobcast.waits.observing import observe
from jobcast.waits.queue.timeline import timeline_of
from tests.support.jobs import HOUR, cut_at, jobs_of

NOW = FIRST_MONDAY + (10 * 24 + 15) * HOUR + 0.5
WHOLE = synthetic_jobs(days=12).jobs
JOBS = cut_at(WHOLE, NOW)
PENDING = JOBS.filter(state="pending")["job"].to_list()
REQUEST = jobs_of({"job": "new", "queue": "cpu", "user": "user01", "limit_s": 600})


@pytest.fixture(scope="module")
def forecaster():
    return Forecaster.train(JOBS, NOW)


def constraints(pools, claims, closures=()):
    tables = zip((pools, claims, list(closures)), (POOL_SCHEMA, CLAIM_SCHEMA, CLOSURE_SCHEMA), strict=True)
    return Constraints(*(pl.DataFrame(rows, schema, orient="row") for rows, schema in tables))


def test_a_live_queue_has_the_features_that_a_backtest_sees():
    queue, timeline = LiveQueue(JOBS, NOW), timeline_of(WHOLE)
    pending = queue.state.pending.copy()
    asks = asks_when(timeline, np.full(len(pending), NOW), pending, Moment.WAITING)
    np.testing.assert_array_equal(queue.observer(pending), observe(timeline, asks, WaitObserver))


def test_pending_jobs_get_forecasts_and_reasons_that_name_nobody(forecaster):
    found = forecaster.prepared(JOBS, NOW).waits(PENDING)
    assert len(found.remaining) == len(PENDING) > 5
    assert not found.from_plan.any()
    assert (found.remaining.quantiles_s >= 0).all()
    for reasons in found.reasons:
        assert "ahead in this partition" in str(reasons[0])
        assert "user" not in " ".join(map(str, reasons))


def test_a_job_that_is_not_pending_is_refused(forecaster):
    with pytest.raises(UsageError, match="job 1000 is not waiting"):
        forecaster.prepared(JOBS, NOW).waits(["1000"])


def test_a_saved_model_forecasts_the_same(forecaster):
    loaded = Forecaster.from_bytes(forecaster.to_bytes())
    prepared = [one.prepared(JOBS, NOW) for one in (loaded, forecaster)]
    np.testing.assert_array_equal(*(one.waits(PENDING).remaining.quantiles_s for one in prepared))
    np.testing.assert_array_equal(*(one.finishes(REQUEST).quantiles_s for one in prepared))


@pytest.mark.parametrize(
    ("data", "cause"), [(b"junk", "damaged"), (zlib.compress(json.dumps({"version": 99}).encode()), "format 99")]
)
def test_a_model_that_cannot_be_used_is_refused(data, cause):
    with pytest.raises(JobcastError, match=cause):
        Forecaster.from_bytes(data)


def test_the_compiled_models_forecast_the_same(forecaster):
    queue = LiveQueue(JOBS, NOW)
    pending, trained = queue.state.pending, forecaster._trained
    for model, features in (
        (trained.waits, queue.observer(pending)),
        (trained.runs, run_features(queue.state, pending)),
    ):
        features = np.tile(features, (20, 1))
        features[np.random.default_rng(0).random(features.shape) < 0.05] = np.nan
        few, usual = (one.hazards.predict(features).quantiles_s for one in (model.compiled(), model))
        np.testing.assert_allclose(few, usual, rtol=1e-7, atol=1e-7)


def test_a_large_request_waits_longer_than_a_small_one_with_or_without_a_user(forecaster):
    for user in ("user01", None):
        small, large = (
            {"queue": "cpu", "user": user, "limit_s": 1800},
            {"queue": "cpu", "user": user, "cpus": 128, "limit_s": 24 * HOUR},
        )
        small_s, large_s = forecaster.prepared(JOBS, NOW).hypothetical_waits(jobs_of(small, large)).remaining.median()
        assert large_s > 3 * small_s


def test_a_new_queue_falls_back_on_the_plan(forecaster):
    requests = jobs_of({"queue": "cpu"}, {"queue": "opened today"})
    assert forecaster.prepared(JOBS, NOW).hypothetical_waits(requests).from_plan.tolist() == [False, True]


def test_with_no_history_it_gives_the_plan_with_wide_intervals():
    jobs = jobs_of({"submit": 0, "start": 0, "cpus": 4}, {"submit": 0, "cpus": 4})
    four_cpus = constraints([("CPUs", 4, False)], [("0", "CPUs", 4), ("1", "CPUs", 4)])
    found = Forecaster.train(jobs, 10).prepared(jobs, 10, four_cpus).waits(["1"])
    (low,), (high,) = found.remaining.interval(0.9)
    assert found.from_plan.all()
    assert low < HOUR / 10 < found.remaining.median()[0] < HOUR < high


def test_an_empty_cluster_starts_a_job_at_once():
    nothing = JOBS.clear()
    assert Forecaster.train(nothing, NOW).prepared(nothing, NOW).hypothetical_waits(REQUEST).remaining.median()[0] < 1


def test_no_job_starts_inside_a_reservation(forecaster):
    closed = constraints([("CPUs", 64, False)], [("new", "CPUs", 1)], [("CPUs", NOW + 60, NOW + 9 * HOUR, 64)])
    found = forecaster.prepared(JOBS, NOW).hypothetical_waits(REQUEST, closed)
    assert found.remaining.quantiles_s.min() == 9 * HOUR
    assert str(found.reasons[0][0]) == "a reservation keeps it out for the next 9 h"


def test_a_limit_that_the_history_never_showed_delays_the_forecast(forecaster):
    mine = jobs_of({"job": "mine", "submit": NOW - 9, "start": NOW - 9, "limit_s": 200 * HOUR, "queue": "cpu"})
    one_at_a_time = constraints([("jobs", 1, True)], [("mine", "jobs", 1), ("new", "jobs", 1)])
    free, limited = (
        forecaster.prepared(JOBS.vstack(mine), NOW).hypothetical_waits(REQUEST, rules)
        for rules in (None, one_at_a_time)
    )
    assert limited.remaining.median()[0] > 50 * HOUR > 5 * free.remaining.median()[0]
    assert "a limit on the user" in str(limited.reasons[0][0])


def test_a_running_job_ends_within_its_limit(forecaster):
    running = JOBS.filter(state="running")
    _, high_s = forecaster.prepared(JOBS, NOW).finishes(running).interval(0.99)
    assert len(running) > 5
    assert (NOW + high_s <= (running["start"] + running["limit_s"]).to_numpy() + 91).all()


def test_a_job_that_can_start_beside_those_ahead_is_told_why(forecaster):
    def reasons(cpus):
        claims = [("new", "CPUs", 1), *((job, "CPUs", 1) for job in PENDING)]
        rules = constraints([("CPUs", cpus, False)], claims)
        queue = forecaster.prepared(JOBS.with_columns(priority=1), NOW)
        request = REQUEST.with_columns(queue=JOBS.filter(job=PENDING[0])["queue"])
        return " ".join(map(str, queue.hypothetical_waits(request, rules).reasons[0]))

    assert "room for it now" in reasons(1000)
    assert "room for it now" not in reasons(1)
