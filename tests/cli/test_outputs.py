import os
import resource
from functools import partial

import pytest
from typer.testing import CliRunner

from jobcast import UsageError, read_tasks
from jobcast.cli.main import app
from tests.support.command import assert_refused, jobcast
from tests.support.samples import JOB_TABLE, SAMPLES, T0, TASK_TABLE, json_lines


@pytest.fixture(autouse=True)
def inputs(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(JOB_TABLE, "log.txt")
    write(SAMPLES["spark"], "trace")


def run(command):
    return CliRunner().invoke(app, command.split())


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("convert log.txt march.csv", "march.csv"),
        ("convert log.txt march.parquet", "march.parquet"),
        *(("convert trace data/", f"data/{table}.csv") for table in ("tasks", "samples", "jobs")),
        ("backtest log.txt --forecasts f.csv", "f.csv"),
        ("replay trace --flags f.csv", "f.csv"),
        *((f"{name} trace --report r.html", "r.html") for name in ("backtest", "replay", "stats", "experiments")),
        ("demo", "jobcast-demo/stragglers.html"),
        ("demo", "jobcast-demo/trace.txt"),
    ],
)
def test_no_command_replaces_a_file_that_it_did_not_write(write, command, name):
    precious = write(JOB_TABLE, name)
    refusal = run(command).exception
    assert isinstance(refusal, UsageError)
    assert "--force" in str(refusal)
    assert precious.read_text() == JOB_TABLE


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("convert log.txt out.csv", "out.csv"),
        ("convert trace out.parquet", "out.parquet"),
        ("convert trace data/", "data/samples.csv"),
        ("replay trace --flags f.csv --model spark3 --jobs 1", "f.csv"),
        ("stats log.txt --report r.html", "r.html"),
    ],
)
def test_force_replaces_and_the_same_command_then_works_again_keeping_the_mode(write, command, name):
    (output := write("precious", name)).chmod(0o640)
    assert [run(command + flag).exception for flag in (" --force", "")] == [None, None]
    assert output.read_bytes() != b"precious"
    assert output.stat().st_mode & 0o777 == 0o640


def test_a_users_table_with_jobcasts_very_columns_is_not_taken_for_an_output(write):
    table = write("job,task,start,end,duration,state,machine\nj,1,0,1,1,succeeded,n1\n", "mine.csv")
    try:
        os.setxattr(table, "user.probe", b"")
    except (AttributeError, OSError):
        pytest.skip("this file system has no extended attributes")
    assert isinstance(run("convert trace mine.csv").exception, UsageError)


def test_a_converted_log_is_not_emptied_as_a_traces_table_of_jobs(write):
    write(TASK_TABLE, "data/source")
    assert run("convert log.txt data/jobs.csv").exception is None
    assert isinstance(run("convert data/source data/").exception, UsageError)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_full_disk_is_one_line_and_leaves_the_old_file_whole(write, tmp_path, name):
    run(f"convert log.txt {name}")
    write("job,submit,start\n" + "".join(f"{n},{T0 + n},{T0 + n * n}\n" for n in range(9000)), "log.txt")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    result = jobcast(
        "convert", "log.txt", name, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
    )
    assert_refused(result, f"cannot write {name}", "free some space")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_full_disk_under_a_recordings_tables_is_one_line_and_keeps_the_events():
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (600, 600))
    events = [{"event": kind, "job": "j", "task": "1", "time": time} for time, kind in enumerate(("start", "end"))]
    result = jobcast("watch", "-", "--record", "run", input=json_lines(events), preexec_fn=limit)
    assert result.stderr.splitlines()[-1].startswith("jobcast: cannot record in run: File too large")
    assert read_tasks("run").tasks["duration"].to_list() == [1]
