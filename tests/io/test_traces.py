import polars as pl
import pytest

from jobcast import InputError, read_tasks
from jobcast.backends.nextflow.trace import parse_nextflow
from jobcast.io.read import Reading
from tests.support import samples
from tests.support.samples import NEXTFLOW, SPARK_EVENTS, T0, TASK_TABLE, json_lines

OUTCOME = ("task", "start", "duration", "state")


def test_spark_counts_each_attempt_once_and_knows_totals_only_at_the_end(tasks_of):
    found = tasks_of(json_lines(SPARK_EVENTS))
    assert found.tasks.select(OUTCOME).rows() == [
        ("0", T0 + 1, 10, "succeeded"),
        ("1", T0 + 2, 2, "failed"),
        ("1", T0 + 5, None, "running"),
    ]
    assert "input_bytes" not in found.tasks.columns
    assert found.samples.select("time", "input_bytes", "gc_time_s", "disk_spill_bytes").row(0) == (
        T0 + 11,
        4096,
        0.25,
        None,
    )
    assert found.expected.rows() == [("stage-0.0", 3)]


def test_spark_keeps_the_queries_and_call_sites_of_stages(write):
    (run,) = Reading(write(json_lines(SPARK_EVENTS))).traces()
    assert run.stages.select("job", "call_site").rows() == [("stage-0.0", "count at etl.py:9")]
    assert run.stages["title"].item().startswith("q (SQL query")


def test_spark_rolling_log_is_read_in_number_order(write, tasks_of):
    for number, event in enumerate(SPARK_EVENTS, 1):
        folder = write(json_lines([event]), f"eventlog_v2_app/events_{number}_app").parent
    write("", "eventlog_v2_app/appstatus_app")
    found = read_tasks(folder)
    assert found.tasks.equals(tasks_of(json_lines(SPARK_EVENTS)).tasks)
    assert found.notes.lines() == []


def test_stages_of_two_spark_applications_stay_apart(tasks_of):
    log = json_lines(SPARK_EVENTS)
    assert tasks_of(log, log.replace("app-1", "app-2")).expected["job"].to_list() == [
        "app-1/stage-0.0",
        "app-2/stage-0.0",
    ]


def test_nextflow_run_time_excludes_the_queue_and_cached_tasks_are_not_runs(tasks_of):
    found = tasks_of(NEXTFLOW, strict=True)
    assert found.tasks.select("job", *OUTCOME).rows() == [
        ("ALIGN", "1", T0 + 30, 70, "succeeded"),
        ("SORT", "3", T0 + 101.5, 0.5, "failed"),
    ]
    assert found.samples.select("time", "cpu_pct", "peak_memory_bytes").rows() == [(T0 + 100, 93.5, 1.5 * 2**30)]
    assert "cached" in found.notes.left_out[0].reason


def test_nextflow_raw_trace_is_in_milliseconds_and_an_end_noticed_late_adds_nothing(tasks_of):
    found = tasks_of(
        f"task_id,process,status,start,complete,realtime,hostname\n1,A:B,COMPLETED,{T0}000,{T0 + 9}500,7000,n1\n"
    )
    assert found.tasks.rows() == [("A:B", "1", T0, T0 + 7, 7, "succeeded", "n1")]


def test_nextflow_without_clock_times_has_only_durations(tasks_of):
    found = tasks_of("task_id\tname\tstatus\trealtime\n1\tA (1)\tCOMPLETED\t1h 2m 3s\n")
    assert found.tasks.select(OUTCOME).rows() == [("1", None, 3723, "succeeded")]


def test_nextflow_line_by_line_gives_the_same_tasks(tasks_of):
    header, *lines = NEXTFLOW.splitlines()
    assert pl.concat(parse_nextflow(header, [line])[0].task_set().tasks for line in lines).equals(
        tasks_of(NEXTFLOW).tasks
    )


def test_google_attempts_run_from_their_own_schedule_event(tasks_of):
    found = tasks_of(samples.GOOGLE_EVENTS, samples.GOOGLE_USAGE)
    assert found.tasks.select(OUTCOME).rows() == [
        ("0", None, None, "unknown"),
        ("1", 710, 90, "killed"),
        ("1", 805, 700, "succeeded"),
        ("2", 1600, None, "running"),
    ]
    first = found.samples.select("time", "MCU", "MAXCPU", "SCPU", "MDK", "MAI", "EV", "FL").row(0)
    assert first == (1500, 0.05, 0.13, 0.19, 0.12, 0.16, 1, 0)
    assert found.samples.width == 3 + 15


def test_google_usage_alone_says_what_is_missing(tasks_of):
    with pytest.raises(InputError, match="task_events"):
        tasks_of(samples.GOOGLE_USAGE)


def test_paper_subset_of_google_is_large_production_jobs(tasks_of):
    jobs = {1: (100, 9), 2: (99, 9), 3: (100, 8)}
    rows = (
        f"700000000,,{job},{task},5,1,u,1,{rank},,,,\n" for job, (size, rank) in jobs.items() for task in range(size)
    )
    assert tasks_of("".join(rows), paper_subset=True).tasks["job"].unique().to_list() == ["1"]


@pytest.mark.parametrize(
    ("text", "job", "metrics"),
    [(samples.ALIBABA_2017, "3/9", (0.5, 1.5, 0.01, 0.02)), (samples.ALIBABA_2018, "j_3/M2", (50, 150, 0.1, 0.2))],
)
def test_alibaba_lifetime_metrics_are_known_at_the_end(tasks_of, text, job, metrics):
    found = tasks_of(text, strict=True)
    assert found.tasks.select("job", "start", "end", "state").row(0) == (job, 100, 160, "succeeded")
    assert found.samples.select("time", "ACPU", "MCPU", "AMEM", "MMEM").rows() == [(160, *metrics)]


def test_alibaba_is_recognised_with_its_times_saved_as_floats(tasks_of):
    found = tasks_of("ins_1,M2,j_3,1.0,Terminated,100.0,160.0,m_1,1.0,1.0,5.0,9.0,0.1,0.2\n")
    assert found.tasks.select("job", "duration").rows() == [("j_3/M2", 60)]


def test_paper_subset_of_alibaba_is_terminated_instances_of_large_tasks(tasks_of):
    rows = "".join(f"ins_{n},M{n // 100},j_3,1,Terminated,100,160,m_1,1,1,5,9,0.1,0.2\n" for n in range(199))
    found = tasks_of(rows + "ins_x,M1,j_3,1,Failed,100,160,m_1,1,1,5,9,0.1,0.2\n", paper_subset=True)
    assert found.tasks.select("job", "ACPU").unique().rows() == [("j_3/M0", 5)]
    assert "hindsight" in found.notes.remarks[0]


def test_task_set_folder_mixes_parquet_and_csv_and_ignores_other_files(write):
    folder = write(TASK_TABLE, "set/tasks.csv").parent
    write("job,tasks\nsort,5\n", "set/jobs.csv")
    write("job,task,time\nsort,2,9\n", "set/flags.csv")
    pl.DataFrame({"job": "sort", "task": [2], "time": [3], "cpu_pct": [80]}).write_parquet(folder / "samples.parquet")
    found = read_tasks(folder)
    assert found.tasks.rows() == [
        ("sort", "1", 0, 12.5, 12.5, "succeeded", "n1", 1000),
        ("sort", "2", 1, None, None, "running", "n2", None),
    ]
    assert found.samples.rows() == [("sort", "2", 3, 80)]
    assert found.expected.rows() == [("sort", 5)]


def test_other_names_for_the_outcome_never_become_metrics(tasks_of):
    found = tasks_of("stage,task_id,start,end,duration,runtime_ms,status,note,size\ns,1,0,5,5,5000,Success,hello,3\n")
    assert found.tasks.columns[7:] == ["size"]
    assert "'note'" in found.notes.remarks[0]


def test_impossible_tasks_and_totals_are_left_out(tasks_of):
    found = tasks_of(TASK_TABLE + "sort,3,9,8,n1,1\nsort,,0,1,n1,1\nTotal,6,10,21.5,,1002\n")
    assert found.tasks.height == 2
    assert sorted(rows.first_places for rows in found.notes.left_out) == [("line 4",), ("line 5",), ("line 6",)]


@pytest.mark.parametrize(
    ("texts", "paper_subset"),
    [
        ((samples.GOOGLE_EVENTS, samples.GOOGLE_USAGE), False),
        (("".join(f"700000000,,{n // 100},{n},5,1,u,1,9,,,,\n" for n in range(350)), samples.GOOGLE_USAGE), True),
        (("".join(f"i{n},M{n // 100},j,1,Terminated,1,6,m,1,1,5,9,0.1,0.2\n" for n in range(350)),), True),
    ],
)
def test_the_papers_traces_read_the_same_through_the_disk(tasks_of, texts, paper_subset):
    held = tasks_of(*texts, paper_subset=paper_subset)
    stored = tasks_of(*texts, paper_subset=paper_subset, batch_rows=len(texts[0]) // 1000 + 1)
    for one, other in ((stored.tasks, held.tasks), (stored.samples, held.samples)):
        assert one.sort("job", maintain_order=True).equals(other.sort("job", maintain_order=True))
    assert stored.notes.remarks == held.notes.remarks
