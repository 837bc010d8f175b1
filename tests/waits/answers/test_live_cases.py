"""Cases that take hours to stage on a real cluster, on made-up ones and with the real forecaster."""

from dataclasses import replace

import polars as pl
import pytest

from jobcast.core.cluster import Association, Limits, Policies, Qos, Settings
from jobcast.core.jobs import job_table
from jobcast.core.requests import Request
from jobcast.waits.answers.context import ForecastContext
from jobcast.waits.answers.job_answers import answer_finishes, answer_starts
from jobcast.waits.answers.offers import answer_request
from jobcast.waits.answers.options import ForecastOptions
from jobcast.waits.cluster.state import ClusterState
from jobcast.waits.forecaster import Forecaster
from tests.support.clusters import HOUR, NOW, cluster, pending, running

VIEW = ForecastOptions()
LONG = {"partitions": "long", "cpus": 8, "limit_s": 8 * HOUR}


def context(*jobs, **facts):
    """Such jobs have always run for seven hours."""
    starts = [NOW - 8 * HOUR * number for number in range(3, 43)]
    past = [
        pending(f"9{number}", **LONG, state="completed", submit=at, eligible=at, start=at, end=at + 7 * HOUR)
        for number, at in enumerate(starts)
    ]
    site, forecaster = ClusterState(cluster(*jobs, **facts), job_table(pl.DataFrame(past))), Forecaster()
    forecaster.observe(site)
    return ForecastContext(site, forecaster)


def hours(moment):
    return (moment.time - NOW) / HOUR


@pytest.mark.parametrize(("suspended_h", "least_h", "most_h"), [(0, 0, 0.6), (7, 5, 7.5)])
def test_time_in_suspension_is_still_to_be_run(suspended_h, least_h, most_h):
    began = dict.fromkeys(("submit", "eligible", "start"), NOW - 7.5 * HOUR)
    seen = context(running("1", "c2", **LONG, **began, suspended_s=suspended_h * HOUR), pending("2", **LONG))
    (resumed,), (behind,) = answer_finishes(seen, ["1"], VIEW).jobs, answer_starts(seen, ["2"], VIEW).jobs
    assert resumed.started == NOW - 7.5 * HOUR
    assert least_h <= hours(resumed.finish) <= most_h
    assert least_h * 0.6 <= hours(behind.start) <= most_h


def test_a_job_that_may_meet_its_deadline_starts_before_it():
    jobs = running("1", "c2", **LONG), pending("2", **LONG)
    (free,) = answer_starts(context(*jobs), ["2"], VIEW).jobs
    start_by = (free.start.time + free.start.high) / 2
    (bound,) = answer_starts(context(jobs[0], jobs[1] | {"start_by": start_by}), ["2"], VIEW).jobs
    assert (free.drop_chance, bound.start.time) == (None, free.start.time)
    assert bound.start.high == pytest.approx(start_by, abs=1)
    assert 0.05 < bound.drop_chance < 0.5


def test_what_holds_one_part_holds_the_whole_job():
    parts = pending("5+0", leader="5"), pending("5+1", leader="5", cpus=99)
    (whole,) = answer_starts(context(*parts), ["5"], VIEW).jobs
    assert (whole.job, whole.status, whole.start) == ("5", "never", None)


@pytest.mark.parametrize(
    ("tasks", "throttle", "rounds"), [(4, None, 1), (4, 1, 4), (12, None, 3), (40_000, None, 10_000)]
)
def test_an_array_runs_in_rounds(tasks, throttle, rounds):
    seen, task = context(), Request(cpus=2, limit_s=8 * HOUR, partitions=("long",), user="ada")
    (one,) = answer_request(seen, task, VIEW).offers
    (array,) = answer_request(seen, replace(task, array_tasks=tasks, throttle=throttle), VIEW).offers
    assert array.start == one.start
    assert 0.8 * rounds <= hours(array.finish) / hours(one.finish) <= 1.6 * rounds


def test_another_qos_or_account_is_named_if_it_is_free_of_the_limit_that_binds():
    policies = Policies(
        qos={"normal": Qos(Limits(per_account={"jobs": 1})), "spare": Qos(), "denied": Qos()},
        associations={
            ("physics", "ada", ""): Association(qos=frozenset({"normal", "spare"})),
            ("biology", "ada", ""): Association(qos=frozenset({"normal"})),
        },
        default_accounts={"ada": "physics"},
    )
    settings = Settings("oak", enforced=frozenset({"associations", "limits", "qos"}), takes_qos_lists=True)
    seen = context(running("1", "c2", **LONG), policies=policies, settings=settings)
    request = Request(user="ada", partitions=("short",))
    answer = answer_request(seen, request, VIEW)
    assert {(one.field, one.value) for one in answer.alternatives} == {("qos", "spare"), ("account", "biology")}
    assert answer.no_advice is None
    (either,) = answer_request(seen, replace(request, qos="normal,spare"), VIEW).offers
    assert hours(either.start) < 0.1 < 1 < hours(answer.offers[0].start)
    assert (
        "may not use QOS denied"
        in answer_request(seen, replace(request, qos="spare,denied"), VIEW).offers[0].unavailable
    )
