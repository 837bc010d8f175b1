import gzip
import json
import re

import polars as pl
import pytest

from jobcast import JobLog, wait_statistics
from jobcast.core.backtests import Backtest, Moment, Target
from jobcast.core.durations import format_duration
from jobcast.reports.backtest import verdict
from jobcast.reports.wait_statistics import statistics_page
from jobcast.synthetic.jobs import synthetic_jobs
from tests.support.command import assert_refused, jobcast
from tests.support.jobs import jobs_of, write_swf

JOBS = synthetic_jobs(days=4).jobs


@pytest.fixture
def log(tmp_path):
    return write_swf(JOBS, tmp_path / "<b>log.swf")


@pytest.mark.slow
def test_the_file_of_forecasts_gives_the_printed_figures_and_the_report_stands_alone(log, tmp_path):
    outputs = ("--forecasts", tmp_path / "f.csv", "--report", tmp_path / "r.html")
    result = jobcast("backtest", log, "--model", "karnak", "--warmup", "2d", "--json", *outputs)
    (printed,) = json.loads(result.stdout)["models"]
    forecasts = pl.read_csv(tmp_path / "f.csv", schema_overrides={"job": pl.String})
    assert forecasts.columns == ["job", "low", "wait", "high"]
    due = JOBS.filter(pl.col("submit") >= JOBS["submit"][0] + 2 * 86400).drop_nulls("start")
    joined = due.join(forecasts, on="job", validate="1:1").with_columns(actual=pl.col("start") - pl.col("submit"))
    assert printed["jobs"] == len(joined) == len(due)
    assert printed["mae"] == pytest.approx((joined["wait"] - joined["actual"]).abs().mean() / joined["actual"].mean())
    page = (tmp_path / "r.html").read_text()
    opening = re.search(r'<p class="verdict">(.*?)</p>\s*<p>(.*?)</p>', page)
    error = format_duration(round((joined["wait"] - joined["actual"]).abs().mean()))
    assert opening[1].startswith("Trust" if printed["coverage"] >= 0.85 else "Do not rely on the intervals")
    assert f"karnak was off by {error} on average" in opening[1]
    assert "from 2026-01-07 to 2026-01-08" in opening[2]
    assert page.count("<svg") == 3
    assert "regression trees" in page
    assert "&lt;b&gt;log.swf" in page
    assert "<b>log" not in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("jobs", "coverage", "coverage_long", "error_s", "words"),
    [
        (500, 0.9, None, 600, "Trust the intervals; take a single forecast time as a good guide: 90%"),
        (500, 0.9, 0.7, 2400, r"Trust the intervals \(but only 70% held .* as a rough guide"),
        (500, 0.9, 0.0, 2400, r"Trust the intervals \(but only 0% held"),
        (500, 0.7, 0.9, 7200, "Do not rely on the intervals; do not rely on .* off by 2 h .* averaged 1 h"),
        (20, 0.9, 0.9, 600, "There are too few forecasts to judge"),
    ],
)
def test_the_verdict_follows_the_scores(jobs, coverage, coverage_long, error_s, words):
    scores = pl.DataFrame([{"model": "m", "jobs": jobs, "coverage": coverage, "coverage_long": coverage_long}])
    forecasts = pl.DataFrame([{"model": "m", "low": 0, "median": 3600 + error_s, "high": 99_999, "actual": 3600}])
    assert re.match(words, verdict(Backtest("log", Target.WAIT, Moment.SUBMISSION, 0.9, scores, forecasts, [])))


def test_models_are_compared_side_by_side(log):
    lines = jobcast("backtest", log, "--model", "plan", "--model", "recent", "--warmup", "1d").stdout.splitlines()
    assert [line.split()[0] for line in lines if line.startswith(("plan", "recent"))] == ["plan", "recent"] * 2


@pytest.mark.parametrize(
    ("options", "words", "exit_code"),
    [
        ((), ("log.swf", "less than the warm-up of 56 d"), 1),
        (("--model", "oracle"), ("'oracle'", "karnak"), 2),
        (("--warmup", "soon"), ("not a duration",), 2),
        (("--when", "running"), ("no wait",), 2),
        (("--model", "plan", "--model", "recent", "--forecasts", "f.csv"), ("one model",), 2),
        (("--report", "no/such/folder/r.html"), ("no folder",), 2),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_done_gets_one_line(log, options, words, exit_code):
    assert_refused(jobcast("backtest", log, *options), *words, exit_code=exit_code)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: gzip.compress(data)[:900], lambda data: b"Dear all,\n"]
)
@pytest.mark.slow
def test_an_empty_truncated_or_foreign_file_gets_one_line(log, damage):
    log.write_bytes(damage(log.read_bytes()))
    assert_refused(jobcast("backtest", log), "log.swf")


def test_the_log_is_never_overwritten(log):
    assert_refused(jobcast("backtest", log, "--forecasts", log), "already an input", exit_code=2)


@pytest.mark.parametrize(("last_week_s", "words"), [(700, "steady enough"), (7200, "ranged from 10 min to 2 h")])
def test_the_stats_report_says_whether_waits_were_steady(last_week_s, words):
    days = [(day * 86400, last_week_s if day > 17 else 600) for day in range(21)]
    log = JobLog("log", jobs_of(*({"submit": at - wait_s, "start": at} for at, wait_s in days)))
    assert words in statistics_page(log, wait_statistics(log))


def test_stats_shows_each_queue_and_draws_its_waits(log, tmp_path):
    lines = jobcast("stats", log, "--report", tmp_path / "r.html").stdout.splitlines()
    assert {line.split()[0] for line in lines[1:-1]} == {"(all)", "1", "2"}
    page = (tmp_path / "r.html").read_text()
    assert (page.count("<svg"), page.count('class="heat"')) == (3, 2)
    assert re.search(r"say little about the next job's:\s+in the 8 weeks to 2026-01-0\d \(UTC\), half of", page)
