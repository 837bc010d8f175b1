"""Tasks whose size shows only in the totals that they report as they run, as Spark's do."""

import pytest

from jobcast.core.flags import Cause
from jobcast.core.task_events import JobSize, TaskEnd, TaskSample, TaskStart
from jobcast.stragglers.monitor import Monitor
from jobcast.stragglers.settings import MonitorSettings
from tests.support.tasks import run

USUAL = {"shuffle_read_bytes": 1e8, "memory_spill_bytes": 0}
LARGE, SPILLING = USUAL | {"shuffle_read_bytes": 5e8}, USUAL | {"memory_spill_bytes": 1e9}


def flags_of(totals, *, alike=0, usual_s=100.0, ran_s=400.0):
    """A first wave of ten ends, of which `alike` had the same totals. Then two such tasks begin among four others."""
    events = [JobSize("job", 16)]
    for task in range(16):
        start, is_odd = 0.0 if task < 10 else 1.1 * usual_s, task in (10, 11)
        end = start + (ran_s if is_odd else usual_s * (1 + task % 5 / 100))
        metrics = totals if is_odd or task < alike else USUAL
        events += [TaskStart("job", str(task), start), TaskEnd("job", str(task), end)]
        events += [TaskSample("job", str(task), time, metrics) for time in (start + usual_s / 10, end)]
    return run(Monitor(MonitorSettings()), events, until=1000)


def test_a_task_that_has_read_more_than_its_siblings_did_in_all_is_flagged_at_once():
    flags = flags_of(LARGE)
    assert [(flag.task, flag.cause) for flag in flags] == [("10", Cause.DATA_SKEW), ("11", Cause.DATA_SKEW)]
    assert all(flag.age_s < 20 and flag.left_s.low < 400 - flag.age_s < flag.left_s.high for flag in flags)


def test_a_task_that_spills_is_flagged_once_it_outlives_the_median():
    flags = flags_of(SPILLING)
    assert [(flag.task, flag.cause) for flag in flags] == [("10", Cause.MEMORY), ("11", Cause.MEMORY)]
    assert all(100 < flag.age_s < 120 for flag in flags)
    assert not flags_of(SPILLING, ran_s=95)


@pytest.mark.parametrize("totals", [LARGE, SPILLING])
def test_it_is_not_flagged_once_such_tasks_have_ended_in_the_usual_time(totals):
    assert not flags_of(totals, alike=3, ran_s=115)


@pytest.mark.parametrize("totals", [LARGE, SPILLING])
def test_nor_when_the_delay_would_be_seconds(totals):
    assert not flags_of(totals, usual_s=2, ran_s=8)
