"""What holds across formats: nothing counts twice, and runs and clusters stay apart."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import jobcast
from jobcast.io.logs.overlaps import EXPORT, without_overlaps
from jobcast.io.parsing.read_report import ReadReport
from jobcast.reports.wait_statistics import statistics_table
from jobcast.stragglers.run_times.earlier import earlier_runs
from tests.support.samples import NEXTFLOW, SACCT, SAMPLES, SPARK_EVENTS, T0, json_lines, read_any, spark_task

TWO_CLUSTERS = "JobID|Cluster|Submit|Start|End|State\n" + "".join(
    f"7_{task}|{cluster}|{T0}|{T0 + wait_s}|{T0 + 20_000}|COMPLETED\n"
    for task in range(5)
    for cluster, wait_s in (("oak", 5), ("elm", 10_800))
)


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "alibaba-2017"])  # Its rows have no ids.
def test_a_file_counts_once_whether_given_twice_or_joined_to_itself(write, name):
    text = SAMPLES[name]
    if name == "job-lines":
        text += text.replace('"id": 1', '"id": 2')
    for twice in ([write(text), write(text)], write(text + "\n" + text)):
        assert_frame_equal(read_any(twice), read_any(write(text)), check_row_order=False)


@given(st.lists(st.integers(0, 12), min_size=1, max_size=4))
def test_joined_exports_tell_what_the_latest_of_them_does(log_of, moments):
    def export(now):
        jobs = ([time if time <= now else "" for time in (job, 2 * job, 3 * job)] for job in range(min(now, 5) + 1))
        return "job,submit,start,end\n" + "".join(f"j{submit},{submit},{start},{end}\n" for submit, start, end in jobs)

    assert log_of("".join(map(export, moments))).jobs.sort("job").equals(log_of(export(max(moments))).jobs)


@pytest.mark.parametrize("order", [1, -1])
def test_tasks_that_share_their_arrays_id_in_a_table_all_count(log_of, order):
    monday = "job,submit,start,end\n7,1,2,5\n7,1,2,\n7,1,,\n7,1,,\n"
    tuesday = "job,submit,start,end\n7,1,2,5\n8,1,2,5\n7,1,2,9\n9,1,2,5\n7,1,2,9\n7,1,,\n"
    assert (log_of(monday).jobs.height, log_of(tuesday).jobs.height) == (4, 6)
    for texts in ([monday, tuesday][::order], ["".join([monday, tuesday, tuesday][::order])]):
        assert_frame_equal(log_of(*texts).jobs, log_of(tuesday).jobs, check_row_order=False)


def test_a_log_of_over_a_million_rows_keeps_its_order_and_loses_its_repeats(log_of):
    row = log_of(SACCT).jobs.head(1).drop("submit").with_columns(pl.lit(None, pl.Int64).alias(EXPORT))
    batch = pl.select(submit=pl.int_range(300_000).cast(pl.Float64)).join(row, how="cross")
    batches = (batch.with_columns(pl.col("submit") + first) for first in range(0, 1_250_000, 250_000))
    submits = pl.concat(batch["submit"] for batch in without_overlaps(batches, ReadReport()))
    assert submits.to_list() == list(range(1_300_000))


def test_clusters_have_their_own_waits_and_arrays_and_are_never_one_queue(log_of, tasks_of):
    log = log_of(TWO_CLUSTERS)
    statistics = jobcast.wait_statistics(log)
    assert dict(statistics.select("cluster", "p50_s").iter_rows()) == {"oak": 5, "elm": 10_800}
    assert {row[0] for row in statistics_table(statistics).rows} == {"oak", "elm"}
    assert tasks_of(TWO_CLUSTERS).expected.rows() == [("oak/7", 5), ("elm/7", 5)]
    assert tasks_of(TWO_CLUSTERS, cluster="elm").expected.rows() == [("7", 5)]
    assert log_of(TWO_CLUSTERS, cluster="elm").jobs.equals(log.jobs.filter(cluster="elm"))
    with pytest.raises(jobcast.InputError, match="choose one with --cluster"):
        jobcast.backtest(log, jobs=1)
    with pytest.raises(jobcast.InputError, match="no cluster 'ash', only 'oak', 'elm'"):
        log_of(TWO_CLUSTERS, cluster="ash")


@pytest.mark.parametrize("is_joined", [False, True])
def test_nextflow_runs_stay_apart_but_a_copy_is_the_same_run(tasks_of, is_joined):
    early_copy = "".join(NEXTFLOW.splitlines(keepends=True)[:2])
    traces = [early_copy, NEXTFLOW.replace("1m 10s", "1m 30s"), NEXTFLOW]
    found = tasks_of(*(["".join(traces)] if is_joined else traces))
    assert found.tasks.select("job", "duration").rows() == [
        ("run-1/ALIGN", 70), ("run-1/SORT", 0.5), ("run-2/ALIGN", 90), ("run-2/SORT", 0.5),
    ]  # fmt: skip
    assert list(earlier_runs(found)) == ["ALIGN"]


@pytest.mark.parametrize(("start", "end"), [("03-30T01:50", "03-30T03:10"), ("10-26T02:50", "10-26T02:10")])
@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
def test_a_change_of_clocks_does_not_bend_a_run_time(write, start, end, zone):
    for header in ("JobID,Submit,Start,End,Elapsed", "job_id,submit_time,start,end,run", "task,x,start,end,duration",
                   "name,submit,start,complete,realtime"):  # fmt: skip
        text = f"{header}\n1,2025-{start}:00,2025-{start}:00,2025-{end}:00,00:20:00\n"
        rows = read_any(write(text), jobcast.ReadOptions(timezone=zone))
        assert (rows["end"] - rows["start"]).to_list() == [1200], header


@pytest.mark.parametrize("ids", ["12.0 13.0", "12.0 12.batch 12.0 13.0", "12 12.0 13 13.0"])
def test_ids_that_a_spreadsheet_saved_as_floats_are_jobs_and_not_steps(log_of, ids):
    text = "JobID,Submit,Start,State\n" + "".join(f"{job},{T0},{T0 + n},RUNNING\n" for n, job in enumerate(ids.split()))
    assert log_of(text).jobs["job"].to_list() == ["12", "13"]


def test_totals_in_a_table_of_tasks_are_known_only_at_the_end(tasks_of):
    totals = ["cpu_time_s", "CPU (s)", "peak_memory_bytes", "MaxRSS", "mem_used", "bytes_written", "exit_code"]
    known = ["input_bytes", "cpus", "requested_cpu_time", "max_depth", "attempt"]
    found = tasks_of(f"task,start,end,{','.join(totals + known)}\n1,2,9{',1' * 12}\n")
    assert (found.tasks.columns[7:], found.samples.columns[3:]) == (known, totals)
    assert found.samples["time"].to_list() == [9]


@pytest.mark.parametrize(
    ("failure", "last_attempts", "expected"), [({}, [], 2), ({"Failure Reason": "cancelled"}, [(T0 + 30, "killed")], 3)]
)
def test_no_spark_task_runs_on_after_its_stage(tasks_of, failure, last_attempts, expected):
    info = {"Stage ID": 0, "Completion Time": (T0 + 30) * 1000} | failure
    copy_of_a_finished_task = spark_task(3, 0, 4)
    end = {"Event": "SparkListenerStageCompleted", "Stage Info": info}
    found = tasks_of(json_lines([*SPARK_EVENTS, copy_of_a_finished_task, end]), strict=True)
    assert found.tasks.select("end", "state").rows()[2:] == [(T0 + 30, "killed"), *last_attempts]
    assert found.expected["tasks"].to_list() == [expected]
    assert any("Spark lost" in line for line in found.notes.lines()) == (not failure)
