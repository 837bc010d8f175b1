import json
import re

import polars as pl
import pytest

from jobcast import UsageError, replay
from jobcast.cli.commands.replay import _MODELS_HELP, show_replay
from jobcast.cli.straggler_options import Learner
from jobcast.core.flags import Cause
from jobcast.reports.replay import replay_page
from jobcast.stragglers.predictors.learners import REGRESSORS
from jobcast.stragglers.predictors.registry import MODELS
from jobcast.synthetic.tasks import JobPlan, synthetic_tasks
from tests.support.command import assert_refused, jobcast
from tests.support.tasks import from_durations, seeded, write_task_set


@pytest.fixture
def folder(tmp_path):
    return write_task_set(seeded(Cause.DATA_SKEW, tasks=80), tmp_path / "set")


@pytest.mark.slow
def test_the_command_writes_what_the_api_returns(folder, tmp_path):
    flags, report = tmp_path / "flags.csv", tmp_path / "report.html"
    result = jobcast("replay", folder, "--threshold", "p90", "--flags", flags, "--report", report, "--json")
    assert result.returncode == 0, result.stderr
    expected = replay(folder, threshold="p90")
    assert json.loads(result.stdout)["models"][0]["early_score"] == expected.scores["early_score"].item()
    assert "p90 is hindsight" in result.stderr
    written = pl.read_csv(flags, schema={"job": pl.String, "task": pl.String, "time": pl.Float64})
    assert written.equals(expected.flags.select("job", "task", "time"))
    assert report.read_text().count("<svg") == 3


def test_bad_input_gets_one_line(folder, tmp_path):
    assert_refused(jobcast("replay", folder, "--model", "magic"), "magic", "agatha", exit_code=2)
    assert_refused(jobcast("replay", folder, "--model=nurd", "--model=agatha", "--flags=x"), "one model", exit_code=2)
    (folder / "tasks.parquet").write_bytes((folder / "tasks.parquet").read_bytes()[:200])
    assert_refused(jobcast("replay", folder), "tasks")


@pytest.mark.parametrize(
    "wrong",
    [
        {"threshold": "p100"},
        {"threshold": 0},
        {"threshold": "nan"},
        {"min_delay": -1},
        {"caution": 1},
        {"learner": "magic"},
        {"model": []},
        {"causes": {"x": "luck"}},
    ],
)
def test_wrong_options_are_refused_before_the_trace_is_read(wrong):
    with pytest.raises(UsageError):
        replay("no such folder", **wrong)


def test_help_names_every_model_and_learner():
    for table, words in ((MODELS, _MODELS_HELP), (REGRESSORS, Learner.__metadata__[0].help)):
        assert re.split(", and with hindsight |, | or ", words.partition(": ")[2].rstrip(".")) == list(table)


def test_names_stay_text_in_the_page_and_the_terminal(capsys):
    name = "<script>$x$\x1b[2J"
    result = replay(synthetic_tasks([JobPlan(name, Cause.DATA_SKEW, tasks=40)]).task_set)
    assert "<script>" not in replay_page(result)
    show_replay(result)
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert "times the median input" in shown


def test_the_demos_jobs_get_few_false_flags_and_fit_a_terminal(capsys):
    result = replay(synthetic_tasks().task_set, threshold="p90")
    assert result.scores["fpr"].item() <= 0.15
    show_replay(result)
    assert max(len(line.rstrip()) for line in capsys.readouterr().out.splitlines()) <= 120


def test_only_the_first_model_explains_its_flags():
    flags = replay(seeded(Cause.DATA_SKEW, tasks=40), model=["default", "timeout"]).flags
    explained = flags.group_by("model").agg(pl.col("evidence").is_not_null().mean())
    assert dict(explained.iter_rows()) == {"default": 1, "timeout": 0}


def test_a_job_with_nothing_finished_is_reported_without_scores(capsys):
    result = replay(from_durations([None] * 3))
    show_replay(result)
    for output in (capsys.readouterr().out, replay_page(result)):
        assert "too small to compare" in output
        assert "nothing to score" in output
