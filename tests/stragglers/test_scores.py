import polars as pl
import pytest

import jobcast
from jobcast.core.tasks import TaskSet, task_table
from jobcast.stragglers.evaluation.mitigation import Policy, simulate
from jobcast.stragglers.evaluation.scores import best_clock, clock_scores, mean_scores, outcomes
from jobcast.stragglers.recording import Recording
from jobcast.stragglers.settings import Threshold
from tests.support.tasks import from_durations


def judged(task_set, threshold_s, **flag_times):
    flags = pl.DataFrame({"job": "job", "task": list(flag_times), "time": list(map(float, flag_times.values()))})
    return outcomes(Recording.of(task_set), flags, Threshold(threshold_s))


def test_the_figures_of_a_worked_example():
    # t0 is a false flag, t1 had ended, t4 is early, t5 is late, and t6 is flagged after the threshold.
    attempts = judged(from_durations([50] * 4 + [200] * 3), 100, t0=10, t1=60, t4=20, t5=80, t6=150)
    assert mean_scores(attempts) == pytest.approx(
        {
            "jobs": 1,
            "tpr": 2 / 3,
            "fpr": 1 / 4,
            "f1": 4 / 6,
            "early_f1": 2 / 5,
            "time_to_flag": 2 / 3,
            "early_score": 2 * (0.8 + 0.2) / 6,
        }
    )
    assert best_clock(clock_scores(attempts)) == pytest.approx(0.6)


def test_an_unfinished_task_is_scored_only_once_it_has_passed_the_threshold():
    task_set = from_durations([50, 150, None, None], start=[0.0, 0.0, 0.0, 120.0])
    assert judged(task_set, 100, t2=5).sort("task")["scored"].to_list() == [True, True, True, False]


def test_copies_and_tasks_without_a_start_are_reported():
    rows = [("a", 0, 50), ("a", 20, 10), ("a", 50, 5), ("b", None, 30), ("c", None, None)]
    tasks = pl.DataFrame(rows, schema=["task", "start", "duration"], orient="row").with_columns(job=pl.lit("job"))
    result = jobcast.replay(TaskSet("test", task_table(tasks)))
    assert result.tasks.select("task", "start").rows() == [("a", 0), ("b", 0), ("a", 50)]
    for words in ("no start time", "never started", "beside an earlier attempt", "too small to compare"):
        assert any(words in note for note in result.notes)


SLOW = from_durations([10] * 9 + [100])


def test_in_the_worst_case_a_copy_gains_nothing_and_a_relaunch_loses():
    attempts = judged(SLOW, 50, t9=20)
    copy, relaunch = (simulate(attempts, Policy(keep, fresh=False)) for keep in (True, False))
    assert (copy.cut, copy.extra_work) == pytest.approx((0, 80 / 190))
    assert (relaunch.cut, relaunch.extra_work) == pytest.approx((-0.2, 20 / 190))


def test_a_fresh_copy_usually_wins_and_the_loser_is_killed():
    saving = simulate(judged(SLOW, 50, t9=20), Policy(keep_original=True, fresh=True), draws=2000)
    assert saving.cut == pytest.approx(0.9 * 0.7, abs=0.02)
    assert saving.extra_work == pytest.approx((0.9 * -60 + 0.1 * 80) / 190, abs=0.02)


@pytest.mark.parametrize(("machines", "launch_s"), [(11, 2), (10, 10), (1, 0)])
def test_with_few_machines_a_relaunch_waits_for_a_free_one(machines, launch_s):
    saving = simulate(judged(SLOW, 50, t9=2), Policy(keep_original=False, fresh=False, machines=machines))
    assert saving.cut == pytest.approx(-launch_s / 100)
