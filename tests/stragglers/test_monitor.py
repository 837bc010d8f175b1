import math
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobcast.core.errors import UsageError
from jobcast.core.flags import NO_METRICS, Cause, flag_row
from jobcast.core.task_events import JobSize, TaskEnd, TaskSample, TaskStart
from jobcast.core.tasks import TaskState
from jobcast.stragglers.evaluation.replay import play
from jobcast.stragglers.monitor import MAX_IDLE_JOBS, Monitor
from jobcast.stragglers.recording import Recording, events_of
from jobcast.stragglers.settings import MonitorSettings, Threshold
from tests.support.tasks import healthy_events, run, seeded

HUNG = TaskStart("job", "hung", 0.0)


def test_a_task_that_hangs_in_silence_is_flagged_once():
    monitor = Monitor()
    (flag,) = run(monitor, [HUNG, *healthy_events()], until=1e9)
    assert (flag.task, flag.evidence) == ("hung", NO_METRICS)
    assert 105 < flag.time < 160
    assert 0 < flag.left_s.low < flag.left_s.median < flag.left_s.high


def test_a_flag_outlives_a_retry():
    monitor = Monitor()
    retry = [TaskEnd("job", "hung", 500, TaskState.FAILED), TaskStart("job", "hung", 500)]
    assert len(run(monitor, [HUNG, *healthy_events(), *retry], until=5000)) == 1
    status = monitor.status("job")
    assert (status.running, status.succeeded, status.failed, status.flagged) == (1, 20, 0, 1)


def test_a_retry_is_timed_from_its_own_start():
    events = [HUNG, TaskStart("job", "hung", 90), TaskEnd("job", "hung", 190), *healthy_events()]
    assert run(Monitor(), events, until=5000) == []


def test_tasks_that_fail_at_once_do_not_make_the_rest_look_slow():
    failures = [TaskStart("job", f"f{n}", 0) for n in range(200)]
    failures += [TaskEnd("job", f"f{n}", 1, TaskState.FAILED) for n in range(200)]
    monitor = Monitor()
    assert run(monitor, failures + healthy_events(), until=200) == []
    assert monitor.status("job").failed == 200


def test_a_job_too_small_to_compare_says_so():
    monitor = Monitor()
    assert run(monitor, [HUNG, *healthy_events(tasks=2)], until=1e6) == []
    assert monitor.status("job").too_small


def test_a_threshold_in_seconds_needs_no_siblings():
    (flag,) = run(Monitor(MonitorSettings(threshold=Threshold(60), min_delay_s=0)), [HUNG], until=100)
    assert flag.time <= 62


def test_live_delivery_gives_the_flags_of_a_replay():
    """Polls come at odd times, in any order, with repeats and a second job, and the status is read between them."""
    recording = Recording.of(seeded(Cause.SLOW_MACHINE, tasks=120, slots=32, machines=8))
    events, shuffler, monitor, flags = list(events_of(recording.jobs[0])), random.Random(0), Monitor(), []
    run(monitor, healthy_events(job="other"), until=0)
    clock = 0
    while events:
        clock += shuffler.uniform(0, 200)
        poll, events = [e for e in events if e.time < clock] * 2, [e for e in events if e.time >= clock]
        shuffler.shuffle(poll)
        flags += run(monitor, poll, until=clock)
        monitor.status("job")
    replayed = play(recording, MonitorSettings()).flags
    assert len(replayed)
    assert list(map(flag_row, flags)) == replayed.to_dicts()
    assert monitor.late_events == 0


def test_a_late_event_keeps_its_time_and_no_flag_is_backdated():
    monitor = Monitor()
    run(monitor, healthy_events(), until=1000)
    (flag,) = run(monitor, [HUNG], until=1001)
    assert (flag.time, flag.age_s, monitor.late_events) == (1000, 1000, 1)


def test_flush_applies_the_last_instant():
    monitor = Monitor()
    for event in (TaskStart("job", "a", 3), TaskSample("job", "a", 3, {"x": 1}), TaskEnd("job", "a", 3)):
        monitor.advance(event.time)
        monitor.observe(event)
    monitor.flush()
    assert monitor.status("job").succeeded == 1
    assert not monitor.ignored


def test_a_metric_that_appears_late_is_used():
    starts = [TaskStart("job", f"t{n}", 0) for n in range(30)]
    samples = [TaskSample("job", f"t{n}", 200, {"cpu_pct": 10 if n == 7 else 90 + n / 10}) for n in range(30)]
    (flag,) = run(Monitor(), starts + samples, until=300)
    assert (flag.task, flag.cause, flag.left_s) == ("t7", Cause.PROCESSOR, None)


NAMES = st.sampled_from("abcdefgh")
TIMES = st.one_of(st.integers(0, 50), st.floats(0, 1e4), st.sampled_from([math.nan, math.inf, -5.0, 1.7e9]))
VALUES = st.one_of(st.none(), st.floats(), st.integers(0, 3))
METRICS = st.dictionaries(st.sampled_from(["cpu_pct", "input_bytes", "gc_time_s", "x"]), VALUES)
EVENTS = st.one_of(
    st.builds(TaskStart, st.just("job"), NAMES, TIMES, st.sampled_from([None, "", "m1", "m2"]), METRICS),
    st.builds(TaskSample, st.just("job"), NAMES, TIMES, METRICS),
    st.builds(TaskEnd, st.just("job"), NAMES, TIMES, st.sampled_from(TaskState)),
    st.builds(JobSize, st.just("job"), st.integers(-1, 10**9)),
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", ["default", "agatha", "spark3"])
@given(metrics=st.lists(METRICS, min_size=8, max_size=8), events=st.lists(EVENTS, min_size=10, max_size=40))
def test_no_stream_of_events_stops_the_monitor(model, metrics, events):
    monitor = Monitor(MonitorSettings(model=model, learner="ridge", min_delay_s=0))
    starts = [TaskStart("job", name, 0, "m1", values) for name, values in zip("abcdefgh", metrics, strict=True)]
    flags = run(monitor, starts + events, until=2e4) + monitor.flush()
    assert len({flag.task for flag in flags}) == len(flags)
    assert all(0 <= flag.chance <= 1 and all(map(math.isfinite, flag.left_s or ())) for flag in flags)
    finish = monitor.status("job").finish
    assert finish is None or finish.low <= finish.median <= finish.high < math.inf


def test_memory_stays_flat_as_tasks_end():
    monitor = Monitor(MonitorSettings(threshold=Threshold(1000)))

    def held_after(waves):
        for wave in waves:
            tasks = [f"{wave}-{number}" for number in range(2000)]
            events = [TaskStart("job", task, 10 * wave, "m", {"input_bytes": 5}) for task in tasks]
            run(monitor, events + [TaskEnd("job", task, 10 * wave + 9) for task in tasks], until=10 * wave + 10)
        return tracemalloc.get_traced_memory()[0]

    held_after(range(1))
    tracemalloc.start()
    try:
        early, late = held_after(range(1, 15)), held_after(range(15, 25))
    finally:
        tracemalloc.stop()
    assert monitor.status("job").succeeded == 50_000
    assert late - early < 5 * 20_000  # Bytes for each further task.


def test_old_idle_jobs_are_forgotten_and_running_ones_are_not():
    monitor = Monitor()
    run(monitor, [HUNG], until=1)
    for number in range(MAX_IDLE_JOBS + 10):
        monitor.observe(JobSize(f"j{number}", 5))
    assert len(monitor.jobs) == MAX_IDLE_JOBS + 1
    assert "job" in monitor.jobs
    assert "j0" not in monitor.jobs


@pytest.mark.parametrize(
    "settings", [MonitorSettings(model="causal-oracle"), MonitorSettings(threshold=Threshold(percentile=90))]
)
def test_hindsight_is_refused_live(settings):
    with pytest.raises(UsageError, match="finished"):
        Monitor(settings)
