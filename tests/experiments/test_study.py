import polars as pl
import pytest
from sklearn.tree import DecisionTreeRegressor

from jobcast.core.errors import InputError
from jobcast.core.flags import Cause
from jobcast.core.progress import silent
from jobcast.experiments import accuracy
from jobcast.experiments.interpretation import average_precision
from jobcast.experiments.report import study_page
from jobcast.experiments.study import draw_sample, run_study
from jobcast.experiments.trials import Trials
from jobcast.runtime.workers import ONE_CORE
from jobcast.stragglers.evaluation.scores import outcomes
from jobcast.stragglers.predictors.learners import REGRESSORS
from jobcast.stragglers.recording import Recording
from jobcast.stragglers.settings import Threshold
from jobcast.synthetic.tasks import JobPlan, synthetic_tasks
from tests.support.calls import Elsewhere
from tests.support.tasks import from_durations, seeded


@pytest.fixture(autouse=True)
def one_tree_for_a_hundred(monkeypatch):
    """The manual's example runs the command with the paper's learners."""
    monkeypatch.setitem(REGRESSORS, "boosting", lambda seed: DecisionTreeRegressor(max_depth=2, random_state=seed))


def test_average_precision_rewards_relevant_items_near_the_top():
    assert average_precision("abc", "abcd", 3) == 1
    assert average_precision("xab", "abcd", 3) == pytest.approx((1 / 2 + 2 / 3) / 3)
    assert average_precision("", "ab", 5) == 0


def test_stragglers_fall_into_the_papers_tail_bands():
    flags = pl.DataFrame({"job": "job", "task": ["t90", "t95", "t96", "t99"], "time": 1.0})
    attempts = outcomes(Recording.of(from_durations(range(1, 101))), flags, Threshold(percentile=90))
    assert accuracy.tail_rates(attempts) == {"p95": 1 / 5, "p99": 2 / 4, "p99+": 1}


def test_a_study_runs_every_experiment_and_draws_it(monkeypatch):
    monkeypatch.setattr(accuracy, "REGRESSORS", ["boosting", "ridge"])
    monkeypatch.setattr(accuracy, "PERCENTILES", (70, 90))
    monkeypatch.setattr(accuracy, "TRAINING_PERCENTS", (4, 20))
    task_set = seeded(Cause.DATA_SKEW, tasks=30, troubled_share=0.1, samples_per_task=0)
    study = run_study(draw_sample(task_set, most_jobs=5), workers=Elsewhere())
    assert study.size == "1 of 1 jobs, with 30 of 30 tasks"
    tpr = dict(study.tables["accuracy"].select("model", "tpr").iter_rows())
    assert (tpr["correlation"], tpr["causal-oracle"], tpr["default"]) == (0, 1, 1)
    assert study.tables["relevance"].filter(model="default")["AP@1"].item() == 1
    assert (study.tables["overhead"]["predictions_per_s"] > 0).all()
    assert study_page([study]).count("<svg") == 8


def test_workers_give_the_same_table_as_one_core():
    plans = [JobPlan(name, Cause.DATA_SKEW, tasks=20, troubled_share=0.15, samples_per_task=0) for name in "ab"]
    recording, workers = Recording.of(synthetic_tasks(plans).task_set), Elsewhere()
    spread, alone = (accuracy.oversampling(Trials(recording, 0, each, silent)) for each in (workers, ONE_CORE))
    assert spread.equals(alone)
    assert alone["tpr"].n_unique() > 1
    assert workers.batches[0] == 4 * 2


def test_a_set_of_tiny_jobs_is_refused():
    with pytest.raises(InputError, match="no job with 20 finished tasks"):
        draw_sample(from_durations([1, 2, 3]), most_jobs=5)
