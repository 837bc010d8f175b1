import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobcast.core.jobs import job_table
from jobcast.waits.cluster.habits import Habits, SafeLimit

NOW, LIMIT_S = 10**7, 12 * 3600


def ran(run_s, **facts):
    return {"run_s": run_s, "state": "completed", "user": "ada", "name": "md", "cpus": 4, "limit_s": LIMIT_S} | facts


def advise(runs, name="md"):
    jobs = pl.DataFrame(runs).with_row_index("job").with_columns(start=pl.col("job") * 100_000.0)
    jobs = jobs.with_columns(end=pl.when(pl.col("state") != "running").then(pl.col("start") + pl.col("run_s")))
    return Habits.of(job_table(jobs), NOW).safe_limit(user="ada", name=name, cpus=4, gpus=0, limit_s=LIMIT_S)


@pytest.mark.parametrize("name", ["md", None])
def test_the_last_twenty_similar_jobs_set_the_limit(name):
    assert advise([ran(40_000), *[ran(3000)] * 19, ran(4200)], name) == SafeLimit(5400, 20, 4200)


@pytest.mark.parametrize(
    "runs",
    [
        [ran(60)] * 4,
        [ran(60, state="failed")] * 9,
        [ran(60, user="bob")] * 9,
        [ran(60, name="other")] * 9,
        [ran(60, cpus=64)] * 9,
        [*[ran(60)] * 9, ran(600, state="timeout", limit_s=600)],
        [*[ran(60)] * 9, ran(40_000, state="cancelled")],
        [*[ran(60)] * 9, ran(0, state="running")],
    ],
    ids=["few", "failed", "another user", "other work", "another size", "cut off", "one long", "still running"],
)
def test_no_advice_without_good_evidence(runs):
    assert advise(runs) is None


@given(st.lists(st.integers(1, LIMIT_S), min_size=5, max_size=20))
def test_no_recent_job_would_have_come_near_the_advised_limit(runs_s):
    advice = advise(list(map(ran, runs_s)))
    assert (advice is None) == (1.25 * max(runs_s) > 8 * 3600)
    assert advice is None or 1.25 * max(runs_s) <= advice.limit_s < LIMIT_S
