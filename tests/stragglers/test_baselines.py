from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import jobcast
from jobcast.core.flags import Cause
from jobcast.core.tasks import sample_table
from jobcast.stragglers.evaluation.replay import play
from jobcast.stragglers.predictors import paper
from jobcast.stragglers.predictors.learners import REGRESSORS
from jobcast.stragglers.predictors.registry import MODELS
from jobcast.stragglers.recording import Recording
from jobcast.stragglers.settings import MonitorSettings, Threshold
from tests.support.tasks import from_durations, seeded


def test_agatha_divides_the_prediction_by_one_minus_the_propensity():
    # With no metrics the propensity is the share of running tasks and finished stragglers: 5 + 1 of 8.
    training = paper.Training(MonitorSettings(), None, np.empty((3, 0)), np.array([10.0, 20, 60]), np.empty((5, 0)), 50)
    assert paper.agatha(training, np.empty((1, 0))) == pytest.approx(30 / (1 - 6 / 8))


def test_agatha_waits_for_four_percent_of_the_tasks():
    flags = jobcast.replay(from_durations([100 + 10 * n for n in range(100)]), model="agatha", threshold="p90").flags
    assert 130 <= flags["time"].min() < 160


def test_online_updates_let_agatha_see_what_the_first_tasks_did_not_show():
    sizes = [1.0] * 30 + [1.0, 1.0, 1.0, 1.0, 9.0] * 10
    task_set = from_durations([10 * size for size in sizes], start=[100.0 * n for n in range(80)], input_bytes=sizes)
    result = jobcast.replay(task_set, model=["agatha", "agatha-no-updates"], threshold=50, learner="ridge")
    with_updates, without = result.scores["tpr"]
    assert with_updates >= 0.7
    assert without == 0


def test_permuting_and_retraining_finds_the_metric_that_matters():
    x = np.random.default_rng(0).normal(size=(200, 3))
    training = paper.Training(MonitorSettings(learner="ridge"), None, x[:150], 100 + 20 * x[:150, 1], x[150:], 130)
    (importances,) = paper.permutation_importances(paper.agatha, training, np.array([[2.0, 2.0, 2.0]]))
    assert importances[1] > 3 * max(importances[0], importances[2])


@pytest.mark.parametrize("learner", REGRESSORS)
def test_every_learner_learns_from_input_size(learner):
    sizes = [1.0, 1.1, 3.0] * 4
    starts = [0.0] * 10 + [40.0] * 2
    recording = Recording.of(from_durations([10 * size for size in sizes], start=starts, input_bytes=sizes))
    settings = MonitorSettings(
        model="correlation", learner=learner, threshold=Threshold(20), min_delay_s=0, explain=False
    )
    flags = play(recording, settings).flags
    assert "t11" in flags["task"]
    assert "t10" not in flags["task"]


@pytest.mark.parametrize(("model", "limit_s"), [("spark3", 150), ("spark4", 300), ("timeout", 75)])
def test_rules_fire_at_their_limits(model, limit_s):
    flags = jobcast.replay(from_durations([100] * 19 + [1000]), model=model, threshold=100).flags
    assert limit_s <= flags.filter(task="t19")["time"].item() <= limit_s * 1.04


def test_spark_spares_a_task_that_processes_records_at_the_usual_rate():
    task_set = from_durations([100] * 18 + [250, 250])
    counts = [(f"t{n}", 100, 1000) for n in range(18)] + [("t18", 140, 1900), ("t19", 140, 500)]
    samples = pl.DataFrame(counts, schema=["task", "time", "input_records"], orient="row").with_columns(
        job=pl.lit("job")
    )
    flags = jobcast.replay(replace(task_set, samples=sample_table(samples)), model="spark3", threshold=200).flags
    assert flags["task"].to_list() == ["t19"]


@pytest.mark.parametrize("model", [name for name, model in MODELS.items() if model.needs_hindsight])
def test_offline_methods_find_skew_and_are_called_hindsight(model):
    task_set = seeded(Cause.DATA_SKEW, tasks=100, troubled_share=0.1, samples_per_task=0)
    result = jobcast.replay(task_set, model=model, threshold="p90", learner="ridge")
    assert result.scores["tpr"].item() >= 0.8
    assert any(note.startswith(f"{model} is hindsight") for note in result.notes)


def test_every_model_handles_a_job_without_metrics():
    task_set = from_durations([10.0 + n for n in range(30)], start=[3.0 * n for n in range(30)])
    scores = jobcast.replay(task_set, model=list(MODELS), threshold="p90").scores
    assert scores["jobs"].to_list() == [1] * len(MODELS)


@pytest.mark.parametrize("model", ["wrangler", "oversample-2/3"])
def test_a_model_that_trains_on_the_finished_job_is_not_scored_on_its_own_training_tasks(model):
    random = np.random.default_rng(0)
    noise = {f"noise_{number}": random.normal(size=60) for number in range(40)}
    scores = jobcast.replay(from_durations(100 + 50 * random.random(60), **noise), model=model, threshold="p90").scores
    assert scores["tpr"].item() < 0.5
