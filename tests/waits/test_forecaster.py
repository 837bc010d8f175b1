import stat
import zlib
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import jobcast
from jobcast import Forecaster, Request
from jobcast.core.cluster import Limits, Policies, Qos, Reservation
from jobcast.core.durations import DAY_S, WEEK_S
from jobcast.synthetic.jobs import FIRST_MONDAY, synthetic_jobs
from tests.support import clusters
from tests.support.clusters import cluster, pending, running
from tests.support.jobs import HOUR, cut_at, jobs_of

NOW = FIRST_MONDAY + (10 * 24 + 15) * HOUR + 0.5
WHOLE = synthetic_jobs(days=12).jobs
JOBS = cut_at(WHOLE, NOW)
PENDING = JOBS.filter(state="pending")["job"].to_list()


def updated(jobs=JOBS, now=NOW, **options):
    forecaster = Forecaster(**options)
    forecaster.update(jobs, now=now)
    return forecaster


def on_cluster(*jobs, **facts):
    forecaster = Forecaster()
    forecaster.update(JOBS.clear(), snapshot=cluster(*jobs, **facts))
    return forecaster


@pytest.fixture(scope="module")
def saved():
    return updated().to_bytes()


@pytest.fixture
def forecaster(saved):
    return Forecaster.from_bytes(saved)


@pytest.mark.parametrize(("model", "target"), [("default", "wait"), ("default", "finish"), ("karnak", "wait")])
def test_a_backtest_gives_what_the_plain_loop_over_a_forecaster_gives(model, target):
    jobs = synthetic_jobs(days=4, seed=3).jobs.with_columns(submit=pl.col("submit") // 30 * 30)
    jobs = jobs.filter(pl.col("submit") < FIRST_MONDAY + 3.6 * DAY_S)
    expected = jobcast.backtest(jobcast.JobLog("test", jobs), model=model, target=target, warmup="3d").forecasts
    forecaster, found, fits = Forecaster(model=model), [], set()
    for (now,), asked in expected.group_by("time", maintain_order=True):
        known = jobs.filter(pl.col("submit") <= now).with_columns(
            pl.when(pl.col(name) < now).then(name) for name in ("start", "end")
        )
        forecaster.update(known.with_columns(state=pl.lit("unknown")), now=now)
        found.append(forecaster.predict(asked["job"].to_list()))
        fits.add(forecaster.fitted_at)
    columns = ("low", "wait", "high") if target == "wait" else ("finish_low", "finish", "finish_high")
    assert len(fits) > 1
    np.testing.assert_allclose(pl.concat(found).select(columns), expected.select("low", "median", "high"), atol=2e-3)


def test_live_intervals_widen_after_a_run_of_misses(forecaster):
    """The queue seizes up. No job starts, so the trees learn nothing, and only calibration can tell."""
    request, fitted_at = Request(partitions=("cpu",), limit_s=600, user="user01"), forecaster.fitted_at
    stuck = WHOLE.filter(pl.col("submit").is_between(NOW, NOW + DAY_S)).with_columns(
        start=None, end=None, state=pl.lit("pending")
    )
    forecaster.update(stuck, now=NOW + DAY_S)
    assert forecaster.fitted_at == fitted_at
    # It has the same trees and the same queue, but has forecast none of those jobs before.
    unaware = Forecaster.from_bytes(updated().to_bytes())
    unaware.update(JOBS, now=NOW + DAY_S)
    unaware.update(stuck, now=NOW + DAY_S)
    warned, usual = (one.predict(request).row(0, named=True) for one in (forecaster, unaware))
    assert warned["wait"] == usual["wait"]
    assert warned["high"] > 1.2 * usual["high"]


def test_each_job_gets_its_wait_run_time_and_finish(forecaster):
    is_running, ended = JOBS.filter(state="running"), JOBS.filter(state="completed")["job"][-1]
    found = forecaster.predict([*PENDING, *is_running["job"], ended])
    assert found.columns[:4] == ["job", "low", "wait", "high"]
    waiting, started = found.head(len(PENDING)), found.slice(len(PENDING), len(is_running))
    assert waiting["job"].to_list() == PENDING
    assert len(PENDING) > 5 < len(started)
    assert waiting.select((pl.col("low") <= pl.col("wait")) & (pl.col("wait") < pl.col("high"))).to_series().all()
    assert (waiting["finish"] > waiting["wait"]).all()
    assert (started["high"] == 0).all()
    assert (NOW + started["finish_high"] <= is_running["start"] + is_running["limit_s"] + 91).all()
    assert found.select("high", "finish_high").row(-1) == (0, 0)
    assert not found["guess"].any()


def test_reasons_name_nobody(forecaster):
    for reasons in forecaster.forecast(PENDING).reasons:
        assert "ahead in this partition" in str(reasons[0])
        assert "user" not in " ".join(map(str, reasons))


def test_rows_seen_before_and_times_to_come_do_no_harm(forecaster):
    expected = forecaster.predict(PENDING)
    for again in (JOBS, cut_at(WHOLE, NOW - DAY_S), pl.concat([JOBS, cut_at(WHOLE, NOW - HOUR)]), WHOLE, JOBS.clear()):
        forecaster.update(again, now=NOW)
        assert_frame_equal(forecaster.predict(PENDING), expected)
    assert_frame_equal(updated(WHOLE).predict(PENDING), expected)


def test_only_the_rows_that_changed_are_needed(forecaster, saved):
    later, other = cut_at(WHOLE, NOW + 5 * HOUR), Forecaster.from_bytes(saved)
    forecaster.update(later, now=NOW + 5 * HOUR)
    other.update(later.join(JOBS, on=later.columns, how="anti", nulls_equal=True), now=NOW + 5 * HOUR)
    waiting = later.filter(pl.col("end").is_null())["job"].to_list()
    assert_frame_equal(other.predict(waiting), forecaster.predict(waiting))


def test_history_that_comes_after_the_queue_is_learned_from(forecaster):
    late = updated(JOBS.filter(pl.col("end").is_null()))
    assert late.predict(PENDING)["guess"].all()
    late.update(JOBS, now=NOW)
    found, expected = late.predict(PENDING), forecaster.predict(PENDING)
    assert not found["guess"].any()
    assert np.abs(np.log((found["wait"] + 60) / (expected["wait"] + 60))).mean() < 0.5


@pytest.mark.parametrize("model", ["default", "karnak", "recent", "plan"])
def test_a_saved_forecaster_goes_on_as_if_it_had_never_stopped(model, tmp_path):
    first = updated(cut_at(WHOLE, NOW - 6 * DAY_S), NOW - 6 * DAY_S, model=model)
    first.save(tmp_path / "saved")
    loaded = Forecaster.load(tmp_path / "saved")
    assert stat.S_IMODE((tmp_path / "saved").stat().st_mode) == 0o600
    for one in (first, loaded):
        one.update(WHOLE, now=NOW - 4 * DAY_S)
    assert_frame_equal(loaded.predict(Request(cpus=64)), first.predict(Request(cpus=64)))


def test_a_file_that_cannot_be_used_is_refused_by_name(saved, tmp_path):
    format_1 = zlib.compress(b'{"version": 1}')
    for data, cause in ((format_1, "build it again"), (saved[:-9], "damaged"), (None, "No such file")):
        path = tmp_path / cause[:2]
        if data:
            path.write_bytes(data)
        with pytest.raises(jobcast.InputError, match=f"{path}.*{cause}"):
            Forecaster.load(path)


def test_misuse_gets_its_cause(forecaster):
    for misuse, cause in (
        (lambda: forecaster.predict(["nothing"]), "no job nothing"),
        (lambda: forecaster.update(JOBS, now=NOW - HOUR), "cannot go from"),
        (lambda: forecaster.update(JOBS), "needs the time"),
        (lambda: forecaster.update(JOBS.drop("submit"), now=NOW), "column submit"),
        (lambda: Forecaster(model="best"), "no wait model 'best'"),
        (lambda: Forecaster().predict(Request()), "update it first"),
    ):
        with pytest.raises(jobcast.UsageError, match=cause):
            misuse()


def test_a_request_gets_the_forecast_that_the_same_job_gets_once_it_is_submitted(forecaster):
    facts = {"cpus": 16, "limit_s": 4 * HOUR, "user": "user01", "account": "account1"}
    supposed = forecaster.predict(Request(**facts, partitions=("cpu",)))
    forecaster.update(jobs_of({"job": "new", "submit": NOW, "queue": "cpu", **facts}), now=NOW)
    real = forecaster.predict(["new"])
    assert supposed.select("wait", "run").row(0) == pytest.approx(real.select("wait", "run").row(0))


@pytest.mark.parametrize("user", ["user01", None])
def test_a_large_request_waits_longer_than_a_small_one(forecaster, user):
    small, large = (
        forecaster.predict(Request(cpus=cpus, limit_s=limit_s, user=user)).filter(queue="cpu")["wait"].item()
        for cpus, limit_s in ((1, 1800), (128, 24 * HOUR))
    )
    assert large > 3 * small


def test_a_new_queue_gets_a_guess(forecaster):
    assert forecaster.predict(Request(partitions=("cpu", "opened today")))["guess"].to_list() == [False, True]


def test_a_job_has_no_wait_while_it_is_held(forecaster):
    job = JOBS.filter(job=PENDING[0])
    forecaster.update(job.with_columns(held=True), now=NOW + 1)
    assert forecaster.predict(PENDING[:1]).select("wait", pl.col("run") > 0).row(0) == (None, True)
    forecaster.update(job.with_columns(eligible=NOW + 2), now=NOW + 2)
    assert forecaster.predict(PENDING[:1])["high"].item() > 0


@pytest.mark.slow
def test_a_huge_array_leaves_the_other_queues_their_history(forecaster):
    count, request = 70_000, Request(cpus=64, limit_s=8 * HOUR, partitions=("cpu",))
    start = NOW + pl.int_range(count) // 20
    array = pl.select(job=pl.format("9999999_{}", pl.int_range(count)), submit=NOW, start=start, end=start + 1)
    array = array.with_columns(queue=pl.lit("bulk"), user=pl.lit("eve"), cpus=1, limit_s=60)
    history = pl.concat([cut_at(WHOLE, NOW + HOUR), array], how="diagonal_relaxed")
    forecaster.update(WHOLE, now=NOW + HOUR)
    found, usual = (one.predict(request).row(0, named=True) for one in (updated(history, NOW + HOUR), forecaster))
    assert not found["guess"]
    assert usual["low"] <= found["wait"] <= usual["high"]


def test_a_forecaster_forgets_old_jobs_and_forecasts_the_same():
    rounds = [
        WHOLE.head(300).with_columns(
            pl.col("submit", "start", "end") + turn * 10 * WEEK_S,
            pl.col("job", "user") + f"-{turn % 4}",
        )
        for turn in range(6)
    ]
    jobs, stepwise = pl.concat(rounds), Forecaster(model="plan", run_model="last-two")
    for some in rounds:
        stepwise.update(some, now=some["submit"][-1])
        stepwise.update(some, now=some["submit"][-1] + (WEEK_S if some is not rounds[-1] else 0))
    with pytest.raises(jobcast.UsageError, match="no job"):
        stepwise.predict([rounds[2]["job"][0]])
    stepwise.update(jobs, now=stepwise.now)
    at_once, last = updated(jobs, stepwise.now, model="plan", run_model="last-two"), rounds[-1]["job"].to_list()
    assert_frame_equal(stepwise.predict(last), at_once.predict(last))


def test_with_no_history_it_gives_the_plan_with_wide_intervals():
    forecaster = on_cluster(running("1", "c1,c2", cpus=16), pending("2", cpus=16))
    found = forecaster.predict(["2"]).row(0, named=True)
    assert found["guess"]
    assert found["low"] < found["wait"] < HOUR
    assert found["high"] > 0.9 * HOUR


def test_an_empty_cluster_starts_a_job_at_once_wherever_it_fits():
    found = on_cluster().predict(Request(gpus=1))
    assert found.select("queue", pl.col("wait") < 1).rows() == [("gpu", True)]
    with pytest.raises(jobcast.UsageError, match="no queue would take it"):
        on_cluster().predict(Request(gpus=100))


def test_no_job_starts_inside_a_reservation():
    closed = Reservation("upkeep", clusters.NOW + 60, clusters.NOW + 9 * HOUR, frozenset({"c1", "c2"}))
    found = on_cluster(pending("1"), reservations=(closed,)).forecast(["1"])
    assert found.wait.quantiles_s.min() == 9 * HOUR
    assert str(found.reasons[0][0]) == "a reservation keeps it out for the next 9 h"


def test_a_limit_that_the_history_never_showed_delays_the_forecast():
    jobs = running("1", "c1", limit_s=4 * HOUR), pending("2")
    one_at_a_time = Policies({"normal": Qos(Limits(per_user={"jobs": 1}))})
    free, limited = on_cluster(*jobs).forecast(["2"]), on_cluster(*jobs, policies=one_at_a_time).forecast(["2"])
    assert limited.wait.median()[0] > HOUR > 10 * free.wait.median()[0]
    assert "a limit on the user" in str(limited.reasons[0][0])


def test_the_jobs_ahead_are_those_of_the_schedulers_order():
    jobs = (pending(job, cpus=16, priority=priority) for job, priority in (("2", 1), ("3", 3), ("4", 2)))
    found = on_cluster(running("1", "c1,c2", cpus=16), *jobs).forecast(["2", "3", "4"])
    assert found.wait.median().argsort().tolist() == [1, 2, 0]
    assert [str(reasons[0]).partition(" ahead")[0] for reasons in found.reasons] == [
        "2 jobs are",
        "no job is",
        "1 job is",
    ]


def test_a_snapshot_has_the_last_word_on_what_is_in_the_queue():
    forecaster = on_cluster(running("1", "c1,c2", cpus=16), pending("2", cpus=16))

    def wait_s(seconds, *jobs):
        forecaster.update(JOBS.clear(), snapshot=replace(cluster(*jobs), now=clusters.NOW + seconds))
        return forecaster.predict([jobs[-1]["job"]])["wait"].item()

    assert wait_s(10, running("1", "c1,c2", cpus=16), pending("2", cpus=8, partitions="gpu")) < 60  # It was moved.
    assert wait_s(20, pending("2", cpus=16)) < 60  # The running job has vanished.
    assert wait_s(30, running("2", "c1,c2", cpus=16), pending("1", cpus=16)) > 600  # It is run again.


def test_the_latest_attempt_is_forecast_whichever_record_came_first():
    forecaster = updated(jobs_of({"job": "1", "submit": 500, "limit_s": HOUR}), now=600)
    forecaster.update(jobs_of({"job": "1", "submit": 0, "start": 10, "end": 400}), now=700)
    assert forecaster.predict(["1"])["run"].item() > 0


def test_a_pending_job_that_is_cancelled_at_an_unknown_time_leaves_the_queue():
    forecaster = updated(jobs_of({"job": "1", "submit": 0}), now=10)
    forecaster.update(jobs_of({"job": "1", "submit": 0}).with_columns(state=pl.lit("cancelled")), now=20)
    assert forecaster.predict(["1"])["finish"].item() == 0


def test_datetimes_and_nans_read_like_seconds_and_nulls():
    jobs = cut_at(WHOLE, now := FIRST_MONDAY + DAY_S).with_columns(pl.col("submit", "eligible", "start", "end").round())
    ids = jobs["job"].tail(5).to_list()
    dated = jobs.with_columns(pl.from_epoch(pl.col("submit").cast(pl.Int64)), pl.col("start", "end").fill_null(np.nan))
    expected = updated(jobs, now).predict(ids)
    assert_frame_equal(updated(dated, datetime.fromtimestamp(now, UTC)).predict(ids), expected)


def test_a_row_with_times_alone_keeps_the_request():
    forecaster = updated(jobs_of({"job": "1", "submit": 0, "cpus": 64, "limit_s": HOUR}), now=10)
    forecaster.update(pl.DataFrame({"job": ["1"], "submit": [0.0], "start": [15.0]}), now=20)
    assert forecaster.predict(["1"])["run_high"].item() < 1.1 * HOUR


def test_a_queue_that_has_long_been_unused_is_not_offered():
    old, new = {"submit": 0, "start": 1, "end": 2, "queue": "R1"}, {"submit": 20 * WEEK_S, "queue": "work"}
    assert updated(jobs_of(old, new), now=20 * WEEK_S).predict(Request(cpus=1))["queue"].to_list() == ["work"]


def test_a_job_unlike_all_before_it_is_not_taken_to_end_at_once():
    alike = {"user": "ann", "cpus": 1, "limit_s": 6 * HOUR}
    jobs = jobs_of(
        *({"submit": n * HOUR, "start": n * HOUR, "end": (n + 5) * HOUR + n % 99, **alike} for n in range(600))
    )
    found = updated(jobs, now=610 * HOUR).predict(Request(cpus=2, limit_s=6 * HOUR, user="bob"))
    assert found["run"].item() > 2 * HOUR


def test_a_request_that_would_join_a_burst_gets_the_interval_of_the_bursts_jobs(forecaster):
    queue = JOBS["queue"].mode()[0]
    shape = {"user": "newcomer", "queue": queue, "cpus": 32, "nodes": 1, "gpus": 0, "limit_s": 8 * HOUR}
    forecaster.update(jobs_of(*({"job": f"burst{n}", "submit": NOW + 1} | shape for n in range(30))), now=NOW + 2)
    asked = forecaster.predict(Request(partitions=(queue,), cpus=32, limit_s=8 * HOUR, user="newcomer"))
    forecaster.update(jobs_of({"job": "last", "submit": NOW + 2} | shape), now=NOW + 2)
    assert asked["low", "high"].row(0) == pytest.approx(forecaster.predict(["last"])["low", "high"].row(0), rel=0.01)


@pytest.mark.parametrize("user", ["ada", None])
def test_a_request_at_the_end_of_a_burst_does_not_pass_it(user):
    shape = {"user": user, "queue": "batch", "cpus": 1, "nodes": 1, "gpus": 0, "limit_s": HOUR, "submit": NOW - 9}
    jobs = ({"job": str(n), "start": NOW - 5 if n < 410 else None} | shape for n in range(410 + 17 * 200))
    found = updated(jobs_of(*jobs)).predict(Request(partitions=("batch",), limit_s=HOUR, user=user))
    assert found["high"].item() > 4 * HOUR
