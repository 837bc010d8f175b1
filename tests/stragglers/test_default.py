"""The default predictor's promises, on seeded jobs."""

from dataclasses import replace

import polars as pl
import pytest

import jobcast
from jobcast.core.flags import NO_EVIDENCE, Action, Cause
from jobcast.core.task_events import JobSize, TaskEnd, TaskSample, TaskStart
from jobcast.stragglers.metrics import Glossary
from jobcast.stragglers.monitor import Monitor
from jobcast.stragglers.run_times.earlier import earlier_runs
from jobcast.stragglers.settings import MonitorSettings
from jobcast.synthetic.tasks import JobPlan, synthetic_tasks
from tests.support.tasks import from_durations, healthy_events, run, seeded


@pytest.fixture(scope="module")
def troubled():
    plans = [JobPlan(f"{cause} {slots}", cause, slots=slots) for cause in Cause for slots in (64, 200)]
    jobs = synthetic_tasks(plans, seed=5)
    result = jobcast.replay(jobs.task_set, min_delay="auto")
    return result, jobs.planted.rename({"cause": "planted"}).join(result.flags, on=["job", "task"], how="left")


def test_planted_stragglers_are_flagged_with_their_cause(troubled):
    _, planted = troubled
    assert planted["time"].is_not_null().mean() >= 0.95
    right = planted.group_by("planted").agg(right=(pl.col("cause") == pl.col("planted")).fill_null(False).mean())
    assert right["right"].mean() >= 0.9
    assert right["right"].min() >= 0.7


def test_advice_follows_the_cause(troubled):
    _, planted = troubled
    advice = dict(planted.drop_nulls("cause").select("cause", "action").unique().iter_rows())
    assert advice["data_skew"] == Action.SPLIT_INPUT
    assert advice["memory"] == Action.ADD_MEMORY
    assert advice["slow_machine"] == Action.EXCLUDE_MACHINE
    assert advice["io"] == Action.RELAUNCH
    assert not any(Action(action).copy_helps for action in planted.filter(planted="data_skew")["action"])
    assert (
        planted.filter(cause="slow_machine")["evidence"].str.contains(r"^\d+ of the \d+ slow tasks are on node").all()
    )


def test_the_finish_forecast_beats_extrapolation_and_its_interval_holds(troubled):
    finishes = troubled[0].finishes
    assert finishes["error"].mean() < 0.65 * finishes["naive_error"].mean()
    assert finishes.filter(pl.col("job").str.ends_with(" 200"))["covered"].mean() >= 0.85
    assert finishes["covered"].mean() >= 0.85
    assert (finishes["high"] / finishes["low"]).median() < 5


@pytest.mark.parametrize("tasks", [16, 108, 432])
def test_the_finish_is_forecast_once_for_each_tenth_of_the_tasks(tasks):
    finishes = jobcast.replay(seeded(tasks=tasks, slots=8, samples_per_task=1)).finishes
    assert (finishes["share_done"] * 10 + 1e-9).floor().to_list() == list(range(1, 10))


def test_a_symptom_that_no_finished_task_had_puts_the_finish_later():
    def finish(cpi):
        starts = [TaskStart("job", f"t{n}", 0) for n in range(40)]
        samples = [TaskSample("job", f"t{n}", 10, {"cpi": cpi if n == 39 else 1 + n % 3 / 50}) for n in range(40)]
        monitor = Monitor()
        run(monitor, [*starts, *samples, *(TaskEnd("job", f"t{n}", 100 + n / 2) for n in range(20))], until=110)
        return monitor.status("job").finish

    assert finish(4.0).median > 1.4 * finish(1.0).median


def test_the_finish_follows_the_recent_pace_after_a_long_pause():
    starts = [0.0] * 4 + [10_000.0 + 10 * (n // 4) for n in range(196)]
    task_set = from_durations([10.0] * 200, start=starts)
    task_set = replace(task_set, expected=pl.DataFrame({"job": ["job"], "tasks": [200]}))
    finishes = jobcast.replay(task_set).finishes
    assert finishes["error"].median() < 0.1
    assert finishes["covered"].all()


def test_a_large_input_is_flagged_at_its_start():
    starts = [TaskStart("job", f"t{n}", 0, metrics={"input_bytes": 6.2e9 if n == 3 else 1e9}) for n in range(20)]
    (flag,) = run(Monitor(MonitorSettings(min_delay_s=0)), starts, until=1)
    assert (flag.task, flag.time, flag.evidence) == ("t3", 0, "reads 6.2 times the median input")


def test_the_jobs_own_data_overrules_the_meaning_of_a_name():
    task_set = seeded(Cause.DATA_SKEW, tasks=400, slots=16, troubled_share=0.1, samples_per_task=0)
    backwards = replace(task_set, tasks=task_set.tasks.with_columns(input_bytes=1e18 / pl.col("input_bytes")))
    assert jobcast.replay(backwards, threshold="p90").scores["early_score"].item() > 0.7


def test_healthy_jobs_are_left_alone():
    plans = [JobPlan(f"{noise} {slots}", noise=noise, slots=slots) for noise in (0.05, 0.1) for slots in (32, 200)]
    assert jobcast.replay(synthetic_tasks(plans, seed=5).task_set, min_delay="auto").flags.is_empty()


def test_of_very_uneven_tasks_those_are_flagged_that_end_late():
    tasks = jobcast.replay(seeded(noise=0.3, tasks=600), min_delay="auto").tasks
    is_late, is_flagged = pl.col("duration") > 1.5 * pl.col("duration").median(), pl.col("flag_age_s").is_not_null()
    precision, found = tasks.select(p=is_late.filter(is_flagged).mean(), f=is_flagged.filter(is_late).mean()).row(0)
    assert min(precision, found) >= 0.8


def test_tasks_that_last_seconds_are_left_alone_unless_asked_for():
    task_set = seeded(Cause.DATA_SKEW, median_s=3)
    assert jobcast.replay(task_set, min_delay="auto").flags.is_empty()
    assert len(jobcast.replay(task_set, min_delay=2).flags) >= 12


def test_caution_trades_early_flags_against_false_ones():
    task_set = seeded(noise=0.2, input_spread=0.2, tasks=400)
    eager, wary = (jobcast.replay(task_set, threshold="p90", caution=caution).scores for caution in (0.1, 0.7))
    assert eager["time_to_flag"].item() < wary["time_to_flag"].item() - 0.1
    assert eager["fpr"].item() > wary["fpr"].item() + 0.05


def test_a_low_percentile_does_not_flag_every_task():
    assert jobcast.replay(seeded(), threshold="p60").scores["fpr"].item() < 0.3


def test_the_time_left_has_an_interval_that_holds():
    result = jobcast.replay(seeded(tasks=1500, noise=0.15, input_spread=0.4), threshold="p90")
    flags = result.flags.drop_nulls("left_s").join(result.tasks, on=["job", "task"])
    held = flags.select((pl.col("end") - pl.col("time")).is_between("left_low_s", "left_high_s").mean()).item()
    assert 0.8 <= held <= 0.99
    assert (flags["left_high_s"] / flags["left_low_s"]).median() < 3


def test_an_earlier_run_teaches_what_an_unknown_metric_means():
    def with_unknown_metric(seed):
        task_set = seeded(Cause.DATA_SKEW, seed, slots=200, troubled_share=0.1, samples_per_task=0)
        return replace(task_set, tasks=task_set.tasks.rename({"input_bytes": "genes"}))

    cold, warm = (jobcast.replay(with_unknown_metric(1), earlier=earlier) for earlier in (None, with_unknown_metric(2)))
    assert warm.scores["time_to_flag"].item() < 0.1 < 0.3 < cold.scores["time_to_flag"].item()


def test_an_earlier_run_gives_a_finish_forecast_before_any_task_ends():
    monitor = Monitor(earlier=earlier_runs(seeded(median_s=100)))
    run(monitor, [JobSize("job", 60), *(TaskStart("job", f"t{n}", 0) for n in range(20))], until=5)
    assert monitor.status("job").finish.median == pytest.approx(340, rel=0.15)


def hung_task_with(metric, value, **settings):
    samples = [TaskSample("job", f"t{n}", 10, {metric: 0.9}) for n in range(20)]
    hung = [TaskStart("job", "hung", 0), TaskSample("job", "hung", 10, {metric: value})]
    monitor = Monitor(MonitorSettings(**settings))
    (flag,) = run(monitor, healthy_events() + samples + hung, until=1000)
    return monitor, flag


def test_tasks_short_of_cpu_on_one_machine_point_to_that_machine():
    starts = [TaskStart("job", f"t{n}", 0, f"node{n % 8}") for n in range(48)]
    cpu = {0: 10.0} | dict.fromkeys(range(8, 48, 8), 74.0)
    samples = [TaskSample("job", f"t{n}", 40, {"cpu_pct": cpu.get(n, 100.0)}) for n in range(48)]
    flags = run(Monitor(MonitorSettings(min_delay_s=0)), starts + samples, until=60)
    assert next(flag for flag in flags if flag.task == "t0").evidence == "6 of the 6 slow tasks are on node0"


def test_two_tasks_with_far_more_memory_are_not_blamed_on_the_machine_they_share():
    starts = [TaskStart("job", f"t{n}", 0, f"node{n // 2}") for n in range(16)]
    samples = [TaskSample("job", f"t{n}", 10, {"rss": 10 if n < 2 else 1}) for n in range(16)]
    ends = [TaskEnd("job", f"t{n}", 100 + n / 4) for n in range(2, 16)]
    monitor = Monitor()
    run(monitor, starts + samples + ends, until=1000)
    causes = [[finding.cause for finding in flag.causes] for flag in monitor.current_flags("job")]
    assert causes == [[Cause.MEMORY, Cause.SLOW_MACHINE]] * 2


def test_users_can_map_their_own_metrics():
    assert hung_task_with("hit_rate", 0.3)[1].evidence == NO_EVIDENCE
    _, flag = hung_task_with("hit_rate", 0.3, causes={"hit_rate": "cache:low"})
    assert (flag.cause, flag.evidence) == (Cause.CACHE, "has 0.33 times the median hit_rate")


def test_a_cause_that_shows_later_is_in_the_current_flags():
    monitor, flag = hung_task_with("cpu_pct", 0.9)
    run(monitor, [TaskSample("job", "hung", 1500, {"cpu_pct": 0.0})], until=2000)
    (current,) = monitor.current_flags("job")
    assert (flag.cause, current.cause, current.age_s) == (None, Cause.PROCESSOR, 2000)


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ("MaxRSS", Cause.MEMORY),
        ("memoryBytesSpilled", Cause.MEMORY),
        ("%cpu", Cause.PROCESSOR),
        ("MAXIO", Cause.IO),
        ("fetch_wait_s", Cause.IO),
        ("shuffle_read_bytes", Cause.DATA_SKEW),
        ("CPI", Cause.CACHE),
        ("EV", Cause.SCHEDULING),
        ("requested_memory", None),
        ("level", None),
    ],
)
def test_common_names_are_understood(metric, cause):
    assert Glossary({})[metric].cause is cause
