"""A replay gives the same result however its work is divided."""

import tempfile
from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import jobcast
from jobcast.core.flags import Cause
from jobcast.experiments.study import draw_sample
from jobcast.reports.replay import replay_page
from jobcast.runs.replaying import replay as api
from jobcast.synthetic.tasks import JobPlan, synthetic_tasks
from tests.support.dask_cluster import DaskCluster
from tests.support.tasks import write_task_set

pytestmark = pytest.mark.slow
MODELS = ["default", "spark3"]
THROUGH_THE_DISK = jobcast.ReadOptions(batch_rows=20)


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    """Its jobs' rows are interleaved. One task hangs until another job ends the trace, and one has no start."""
    plans = [
        JobPlan(f"job{n}", Cause.DATA_SKEW, tasks=40 + n, troubled_share=0.1, samples_per_task=1) for n in range(12)
    ]
    whole = synthetic_tasks(plans).task_set
    row, times = pl.int_range(pl.len()), pl.col("end", "duration")
    tasks = whole.tasks.with_columns(
        pl.when(row != 3).then(times),
        start=pl.when(row != 60).then("start"),
        state=pl.when(row != 3).then("state").otherwise(pl.lit("running")),
    ).with_columns(end=pl.when(row != 60).then("end"))
    shuffled = replace(whole, tasks=tasks.sample(fraction=1, shuffle=True, seed=0))
    return write_task_set(shuffled, tmp_path_factory.mktemp("scale") / "trace")


@pytest.fixture(scope="module")
def on_one_core(trace):
    return jobcast.replay(trace, model=MODELS, earlier=trace, jobs=1)


@pytest.fixture
def scratch(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def assert_same(result, expected, tables=("scores", "flags", "tasks", "jobs", "savings", "finishes")):
    for table in tables:
        assert len(getattr(expected, table))
        assert_frame_equal(getattr(result, table), getattr(expected, table), check_exact=True)
    assert result.task_count == expected.task_count
    assert result.notes[: len(expected.notes) - 1] == expected.notes[:-1]
    assert result.notes[-1] == expected.notes[-1] == "jobs with an earlier run of the same name: 12 of 12"


def test_several_cores_give_the_same_result(trace, on_one_core):
    assert_same(jobcast.replay(trace, model=MODELS, earlier=trace, jobs=2), on_one_core)


def test_a_large_trace_keeps_the_worst_jobs_and_streams_every_flag(trace, on_one_core, scratch):
    streamed = []
    result = jobcast.replay(
        trace, model=MODELS, earlier=trace, jobs=1, reading=THROUGH_THE_DISK, on_flags=streamed.append
    )
    assert_same(result, on_one_core, ("scores", "jobs", "savings", "finishes"))
    assert len(streamed) > len(MODELS)
    assert_frame_equal(pl.concat(streamed).sort("model", "job", maintain_order=True), on_one_core.flags)
    kept = pl.col("job").is_in(api.worst_jobs(on_one_core.tasks.filter(model="default"), 10))
    assert_frame_equal(result.tasks, on_one_core.tasks.filter(kept))
    assert_frame_equal(result.flags, on_one_core.flags.filter(kept))
    assert "only its 10 worst jobs" in replay_page(result)
    assert not list(scratch.iterdir())


@pytest.mark.server
def test_a_cluster_gives_the_same_result_though_a_worker_is_killed(trace, on_one_core, scratch):
    with DaskCluster() as cluster:
        killed_at = []

        def kill_one(step, done, total):
            if step == "Replaying" and done == 1:
                cluster.kill_worker("w0")
                killed_at.append(done / total)

        result = jobcast.replay(
            trace, model=MODELS, earlier=trace, scheduler=cluster.address, reading=THROUGH_THE_DISK, progress=kill_one
        )
    assert killed_at[0] < 0.5
    assert_same(result, on_one_core, ("scores", "jobs", "savings", "finishes"))
    assert_frame_equal(result.flags, on_one_core.flags.filter(pl.col("job").is_in(set(result.tasks["job"]))))


def test_experiments_draw_the_same_jobs_from_a_large_trace(trace, scratch):
    held = draw_sample(trace, max_jobs=3)
    stored = draw_sample(trace, max_jobs=3, reading=THROUGH_THE_DISK)
    assert (stored.size, stored.notes, stored.recording.horizon) == (held.size, held.notes, held.recording.horizon)
    assert held.size.startswith("3 of 12 jobs")
    for one, other in zip(stored.recording.jobs, held.recording.jobs, strict=True):
        assert one.tasks.equals(other.tasks)
        assert one.samples.equals(other.samples)


def test_a_scratch_folder_that_cannot_be_written_is_named(trace, scratch, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch / "gone"))
    with pytest.raises(jobcast.UnavailableError, match=r"gone .*set TMPDIR"):
        jobcast.replay(trace, reading=THROUGH_THE_DISK)
