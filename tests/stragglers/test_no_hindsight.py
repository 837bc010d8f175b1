from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from jobcast.core.flags import Cause
from jobcast.stragglers.evaluation.replay import play
from jobcast.stragglers.recording import Recording
from jobcast.stragglers.settings import MonitorSettings, Threshold
from tests.support.tasks import seeded

ONLINE = [("default", "auto"), ("default", 380), ("agatha", 380), ("nurd", 380), ("spark3", 380), ("timeout", "auto")]


def cut(task_set, time):
    unknown = pl.when(pl.col("end") <= time)
    tasks = task_set.tasks.filter(pl.col("start") <= time).with_columns(
        end=unknown.then("end"), duration=unknown.then("duration"), state=unknown.then("state")
    )
    return replace(task_set, tasks=tasks, samples=task_set.samples.filter(pl.col("time") <= time))


def changed(task_set, time):
    """Later tasks run longer, later samples differ, and a new metric and a new machine appear."""
    start, end = pl.col("start"), pl.col("end")
    tasks = task_set.tasks.with_columns(
        end=pl.when(end > time).then(3 * end).otherwise(end),
        input_bytes=pl.when(start > time).then(1e15).otherwise("input_bytes"),
        machine=pl.when(start > time).then(pl.lit("a new one")).otherwise("machine"),
    )
    later = pl.when(pl.col("time") > time)
    samples = task_set.samples.with_columns(
        cpu_pct=later.then(-7.0).otherwise("cpu_pct"), a_late_one=later.then("time")
    )
    return replace(task_set, tasks=tasks, samples=samples)


def played(task_set, model, threshold):
    """NURD explains as Agatha does, and finish forecasts are the same with every model."""
    chosen = MonitorSettings(
        model=model, learner="ridge", threshold=Threshold.parse(threshold), min_delay_s=0, explain=model != "nurd"
    )
    return play(Recording.of(task_set), chosen, finishes=model == "default")


@pytest.mark.parametrize(("model", "threshold"), ONLINE)
@settings(max_examples=3)
@given(seed=st.integers(0, 999), trouble=st.sampled_from(Cause), share=st.floats(0.3, 1))
def test_nothing_after_a_moment_changes_what_was_said_before_it(model, threshold, seed, trouble, share):
    task_set = seeded(trouble, seed, tasks=40, slots=16, machines=4, samples_per_task=4)
    whole = played(task_set, model, threshold)
    first_flag = whole.flags["time"].min()
    assert first_flag is not None
    moments = task_set.samples["time"].filter(task_set.samples["time"] > first_flag)
    time = moments.quantile(share, "lower") or first_flag
    before = pl.col("time") < time
    for other in (cut(task_set, time), changed(task_set, time)):
        again = played(other, model, threshold)
        assert_frame_equal(again.flags.filter(before), whole.flags.filter(before), check_exact=True)
        assert_frame_equal(again.finishes.filter(before), whole.finishes.filter(before), check_exact=True)


@pytest.mark.parametrize("model", ["default", "agatha", "wrangler"])
def test_the_order_of_rows_does_not_matter(model):
    task_set = seeded(Cause.IO, tasks=60, slots=30)
    shuffled = replace(task_set, tasks=task_set.tasks.reverse(), samples=task_set.samples.reverse())
    flags = played(task_set, model, "p90").flags
    assert len(flags)
    assert_frame_equal(played(shuffled, model, "p90").flags, flags)
