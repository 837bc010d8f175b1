import csv
import gzip
import io
import json
from contextlib import closing

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from jobcast import ReadOptions, read_jobs, read_tasks
from jobcast.cli.main import app
from jobcast.io.conversion import Conversion
from jobcast.io.read import Reading
from jobcast.reports.csv import write_csv
from tests.support.command import assert_refused, jobcast
from tests.support.samples import JOB_TABLE, PBS, SACCT, SAMPLES, T0, gridengine_row, read_any


def convert(folder, content, output, *flags):
    (folder / "input").write_text(content)
    result = CliRunner().invoke(app, ["convert", str(folder / "input"), f"{folder}/{output}", *flags])
    assert result.exit_code == 0, result.exception
    return folder / output


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_output_reads_back_to_the_same_table(tmp_path, name, output):
    assert read_any(convert(tmp_path, SAMPLES[name], output)).equals(read_any(tmp_path / "input"))


def test_a_folder_keeps_samples_and_expected_counts(tmp_path):
    written, original = read_tasks(convert(tmp_path, SAMPLES["spark"], "set/")), read_tasks(tmp_path / "input")
    assert written.samples.equals(original.samples)
    assert written.expected.equals(original.expected)


@settings(max_examples=15)
@given(st.lists(st.text("=+-@'\"\t\r\n,;#\x1b 1aé", max_size=6), min_size=1, max_size=15))
def test_any_name_stays_text_and_reads_back(tmp_path, names):
    records = [{"job": "j", "submit": T0, "start": T0, "name": name} for name in names]
    output = convert(tmp_path, json.dumps(records), "out.csv")
    assert read_jobs(output).jobs.equals(read_jobs(tmp_path / "input").jobs)
    for row in csv.DictReader(io.StringIO(output.read_text())):
        assert "\x1b" not in row["name"]
        assert not row["name"].startswith(("=", "+", "@", "\t", "\r"))


def test_headers_are_guarded_too_and_numbers_are_left_alone():
    write_csv(pl.DataFrame({"=sum": ["-1.5", "-1+2"]}), file := io.BytesIO())
    assert file.getvalue() == b"'=sum\n-1.5\n'-1+2\n"


def test_a_failure_without_times_is_shown_although_forecasts_leave_it_out(tmp_path):
    output = convert(tmp_path, gridengine_row() + gridengine_row(start=0, failed=1), "out.csv")
    assert pl.read_csv(output)["submit"].to_list() == [T0, None]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (PBS, ["ann", "big lab", "fit", "head", "short"]),
        (SACCT, ["ann", "bob", "plot"]),
        (SAMPLES["nextflow"], ["ALIGN", "SORT"]),
        (SAMPLES["task-table"], ["sort", "n1"]),
    ],
)
def test_anonymize_hides_names_and_keeps_numbers_and_groups(tmp_path, content, names):
    output = convert(tmp_path, content, "out.csv", "--anonymize")
    assert [name for name in names if name in output.read_text()] == []
    hidden, original = read_any(output), read_any(tmp_path / "input")
    assert hidden.select(pl.col(pl.Float64)).equals(original.select(pl.col(pl.Float64)))
    assert hidden.select(pl.all().n_unique()).equals(original.select(pl.all().n_unique()))


def test_standard_input_to_standard_output_with_reading_flags(tmp_path):
    (packed := tmp_path / "in.gz").write_bytes(gzip.compress(f"5;{T0};2023-11-15 07:14:20\n".encode()))
    with packed.open("rb") as piped:
        flags = ["--columns", "nr,submit,start", "--map", "job=nr", "--timezone", "Asia/Tokyo"]
        result = jobcast("convert", "-", "-", *flags, stdin=piped)
    assert result.stdout.splitlines()[1].startswith(f"5,{T0},,{T0 + 60},,")
    assert result.stderr.startswith("read a table of jobs (jobs: 1, started: 1)")


def test_strict_failure_is_one_line_and_leaves_no_output(tmp_path):
    (path := tmp_path / "in.csv").write_text(JOB_TABLE + "3,broken\n")
    assert_refused(jobcast("convert", path, tmp_path / "out.csv", "--strict"), "in.csv, line 4")
    assert [file.name for file in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize("output", ["out.csv", "out/"])
def test_anonymize_keeps_only_times_and_known_metrics_and_says_so(tmp_path, output):
    kept, gone = ["cpu_time_s", "input_bytes", "MaxRSS"], ["uid", "patient_id", "user", "birth_time", "age"]
    (tmp_path / "in").write_text(f"job,task,start,end,{','.join(kept + gone)}\nj,1,0,9,1,2,3{',4711' * 5}\n")
    result = CliRunner().invoke(app, ["convert", f"{tmp_path}/in", f"{tmp_path}/{output}", "--anonymize"])
    written = read_tasks(tmp_path / output)
    assert (written.tasks.columns[7:], written.samples.columns[3:]) == (["input_bytes"], ["cpu_time_s", "MaxRSS"])
    assert f"not known to be times or metrics: {', '.join(map(repr, gone))}" in result.stderr


@pytest.mark.parametrize("name", ["spark", "nextflow", "alibaba-2018"])
def test_anonymize_keeps_all_metrics_of_the_engines(tmp_path, name):
    written, original = (
        read_tasks(convert(tmp_path, SAMPLES[name], "set/", "--anonymize")),
        read_tasks(tmp_path / "input"),
    )
    assert (written.tasks.columns, written.samples.columns) == (original.tasks.columns, original.samples.columns)


def test_a_trace_that_is_too_large_to_hold_goes_through_the_disk(tmp_path):
    records = [{"job": f"j{n % 7}", "task": n, "start": 0, "end": n + 1} for n in range(40)]
    records[-1]["late_metric"] = 3
    (tmp_path / "input").write_text(json.dumps(records))
    reading = Reading(tmp_path / "input", ReadOptions(batch_rows=2))
    with closing(Conversion(reading, as_tasks=True, anonymize=False)) as conversion:
        conversion.gather_tasks()
        parts = list(conversion.task_batches("tasks"))
    assert len(parts) > 1
    written = pl.concat(parts)
    assert written.sort("end").equals(read_tasks(tmp_path / "input").tasks)
