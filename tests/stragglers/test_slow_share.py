"""Jobs in which more than a tenth of the tasks straggle, so that the 90th percentile is itself a straggler's."""

import random

import pytest

from jobcast.core.flags import Cause
from jobcast.core.task_events import JobSize, TaskEnd, TaskStart
from jobcast.stragglers.monitor import Monitor
from jobcast.stragglers.settings import MonitorSettings
from tests.support.tasks import run


def events_with_a_stuck_machine(seed, **metrics):
    """Two tasks hang on one machine, while two other machines work through noisy tasks of about 100 s."""
    draw = random.Random(seed)
    events = [JobSize("job", 18), *(TaskStart("job", f"stuck{slot}", 0.0, "bad", metrics) for slot in range(2))]
    for slot in range(4):
        time = 0.0
        for turn in range(4):
            events.append(TaskStart("job", f"{slot}.{turn}", time, f"good{slot % 2}"))
            time += draw.uniform(70, 140)
            events.append(TaskEnd("job", f"{slot}.{turn}", time))
    return events


@pytest.mark.parametrize("seed", range(3))
def test_they_are_flagged_with_their_machine_before_the_other_tasks_are_done(seed):
    flags = run(Monitor(MonitorSettings()), events_with_a_stuck_machine(seed), until=380)
    assert [(flag.task, flag.cause) for flag in flags] == [(f"stuck{slot}", Cause.SLOW_MACHINE) for slot in range(2)]


def test_a_cold_worker_is_given_its_time_to_warm_up_and_no_more():
    flags = run(Monitor(MonitorSettings()), events_with_a_stuck_machine(0, warm_up_s=600), until=2000)
    assert len(flags) == 2
    assert all(700 < flag.age_s < 800 for flag in flags)
