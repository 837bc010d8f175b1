import json
import re

import polars as pl
import pytest

from jobcast.core.errors import InputError
from jobcast.core.flags import Cause
from jobcast.core.progress import silent
from jobcast.experiments import accuracy
from jobcast.experiments.interpretation import average_precision
from jobcast.experiments.study import draw_sample
from jobcast.experiments.trials import Trials
from jobcast.runtime.workers import ONE_CORE
from jobcast.stragglers.evaluation.scores import outcomes
from jobcast.stragglers.recording import Recording
from jobcast.stragglers.settings import Threshold
from jobcast.synthetic.tasks import JobPlan, synthetic_tasks
from tests.support.calls import Elsewhere
from tests.support.command import jobcast
from tests.support.tasks import from_durations, seeded


def test_average_precision_rewards_relevant_items_near_the_top():
    assert average_precision("abc", "abcd", 3) == 1
    assert average_precision("xab", "abcd", 3) == pytest.approx((1 / 2 + 2 / 3) / 3)
    assert average_precision("", "ab", 5) == 0


def test_stragglers_fall_into_the_papers_tail_bands():
    flags = pl.DataFrame({"job": "job", "task": ["t90", "t95", "t96", "t99"], "time": 1.0})
    attempts = outcomes(Recording.of(from_durations(range(1, 101))), flags, Threshold(percentile=90))
    assert accuracy.tail_rates(attempts) == {"p95": 1 / 5, "p99": 2 / 4, "p99+": 1}


@pytest.mark.slow
def test_a_study_runs_every_experiment_and_draws_it(tmp_path):
    trace, page = tmp_path / "trace.csv", tmp_path / "paper.html"
    seeded(Cause.DATA_SKEW, tasks=30, troubled_share=0.1, samples_per_task=0).tasks.write_csv(trace)
    done = jobcast("experiments", trace, "--json", "--report", page)
    assert done.returncode == 0, done.stderr
    (study,) = json.loads(done.stdout)["sets"]
    assert study["size"] == "1 of 1 job, with 30 of 30 tasks"
    tpr = {row["model"]: row["tpr"] for row in study["accuracy"]}
    assert (tpr["correlation"], tpr["causal-oracle"], tpr["default"]) == (0, 1, 1)
    assert [row["AP@1"] for row in study["relevance"] if row["model"] == "default"] == [1]
    assert all(row["predictions_per_s"] > 0 for row in study["overhead"])
    assert page.read_text().count("<svg") == 8
    for plot in page.read_text().split("<svg")[1:]:
        ticks = re.findall(r">(\u2212?[\d.]+%)</text>", plot)
        assert len(ticks) == len(set(ticks))


@pytest.mark.slow
def test_workers_give_the_same_table_as_one_core():
    plans = [JobPlan(name, Cause.DATA_SKEW, tasks=20, troubled_share=0.15, samples_per_task=0) for name in "ab"]
    recording, workers = Recording.of(synthetic_tasks(plans).task_set), Elsewhere()
    spread, alone = (accuracy.oversampling(Trials(recording, 0, each, silent)) for each in (workers, ONE_CORE))
    assert spread.equals(alone)
    assert alone["tpr"].n_unique() > 1
    assert workers.batches[0] == 4 * 2


def test_a_set_of_tiny_jobs_is_refused():
    with pytest.raises(InputError, match="no job with 20 finished tasks"):
        draw_sample(from_durations([1, 2, 3]), max_jobs=5)
