import json

import pytest

from jobcast import InputError
from jobcast.karnak.glue2.archive import read_message
from tests.support.samples import PBS, SWF, T0, glue2_activity, gridengine_row, json_lines, lsf_row

TIMES = ("job", "submit", "start", "end", "state")


def test_swf_times_count_from_the_header_and_a_withdrawn_job_has_no_start(log_of):
    assert log_of(SWF).jobs.select(*TIMES, "cpus", "queue", "user", "memory_mb", "limit_s").rows() == [
        ("1", T0, T0 + 10, T0 + 110, "completed", 8, "2", "7", 8, 3600),
        ("2", T0 + 20, None, T0 + 50, "cancelled", 2, "2", "7", None, 600),
        ("3", T0 + 40, T0 + 40, T0 + 90, "failed", 6, "4", None, None, None),
    ]


def test_swf_cut_while_jobs_were_waiting_and_running(log_of):
    log = log_of("007 5 9 -1 2 -1 -1 2 60 -1 -1 1 1 1 1 1 -1 -1\n8 6 -1 -1 -1 -1 -1 2 60 -1 -1 1 1 1 1 1 -1 -1\n")
    assert log.jobs.select(TIMES).rows() == [("007", 5, 14, None, "running"), ("8", 6, None, None, "pending")]


def test_swf_rows_are_left_out_by_reason_and_line(log_of):
    log = log_of(
        SWF + "4 1 1 1 -1 -1 -1 -1 9 -1 1 1 1 1 1 1 -1 -1\n5 1 -1 9 1 -1 -1 1 9 -1 1 1 1 1 1 1 -1 -1\n6 70 1\n"
    )
    assert log.jobs.height == 3
    assert log.notes.lines() == [
        "left out 1 row: not a row of 18 numbers (line 8)",
        "left out 1 row: the job has no number of processors (line 6)",
        "left out 1 row: the job ran, but its wait is unknown (line 7)",
    ]


def test_swf_of_the_alea_simulator_has_queue_names_and_memory_in_bytes(log_of):
    jobs = log_of("0 9 0 5 2 1 1024 2 60 2097152 1 62 1 1 -1 1 1 1 {4,4} q_1d 1:ppn=2\n").jobs
    assert jobs.select("queue", "memory_mb").row(0) == ("q_1d", 2)


def test_pbs_joins_records_and_finds_the_zone_of_its_stamps(log_of):
    jobs = log_of(PBS).jobs
    assert jobs.select(TIMES).rows() == [
        ("5.head", T0, T0 + 60, T0 + 660, "completed"),
        ("6.head", T0 + 100, None, None, "pending"),
    ]
    request = jobs.select("eligible", "account", "cpus", "nodes", "gpus", "memory_mb", "limit_s").row(0)
    assert request == (T0 + 20, "big lab", 16, 2, 2, 32768, 360_000)


def test_pbs_job_that_spans_daily_files_counts_once(log_of):
    *first_day, second_day = PBS.splitlines(keepends=True)
    assert log_of("".join(first_day), second_day).jobs.equals(log_of(PBS).jobs)


def test_pbs_requeue_is_another_attempt_that_waits_from_the_requeue(log_of):
    common = f"7.head;queue=q ctime={T0} etime={T0} Resource_List.select=2:ncpus=4:mem=1gb+1:ngpus=1"
    jobs = log_of(
        f"11/14/2023 22:15:00;R;{common} start={T0 + 10} end={T0 + 100}\n"
        f"11/14/2023 22:18:20;E;{common} start={T0 + 150} end={T0 + 300} Exit_status=1\n"
    ).jobs
    assert jobs.select("eligible", "start", "state", "cpus", "gpus", "memory_mb").rows() == [
        (T0, T0 + 10, "requeued", 9, 1, 2048),
        (T0 + 100, T0 + 150, "failed", 9, 1, 2048),
    ]


def test_pbs_job_that_waits_again_after_a_requeue_is_no_repeat(log_of):
    requeue = f"11/14/2023 22:15:00;R;7.head;ctime={T0} etime={T0} start={T0 + 10} end={T0 + 100}\n"
    assert log_of(requeue, PBS).jobs.filter(job="7.head")["state"].to_list() == ["requeued", "pending"]


def test_pbs_jobs_deleted_while_waiting_have_no_start(log_of):
    jobs = log_of(
        "11/14/2023 22:13:20;Q;1.head;queue=q\n11/14/2023 22:14:20;D;1.head;requestor=ann\n"
        f"11/14/2023 22:15:00;E;2.head;ctime={T0} etime={T0} start=0 end={T0 + 100} Exit_status=0\n"
    ).jobs
    assert jobs.sort("job").select(TIMES).rows() == [
        ("1.head", T0, None, T0 + 60, "cancelled"),
        ("2.head", T0, None, T0 + 100, "cancelled"),
    ]


@pytest.mark.parametrize("scale", [1, 1000])
def test_gridengine_reads_seconds_and_milliseconds(log_of, scale):
    jobs = log_of("# Version: 8\n" + gridengine_row(task=3, scale=scale)).jobs
    row = jobs.select(*TIMES, "cpus", "memory_mb", "limit_s", "account").row(0)
    assert row == ("12.3", T0, T0 + 60, T0 + 660, "completed", 4, 8192, 3600, "lab")


def test_gridengine_parallel_tasks_and_timeless_failures_are_not_jobs(log_of):
    log = log_of(
        gridengine_row(failed=37) + gridengine_row(part="1.n2") + gridengine_row(start=0, failed=1), strict=True
    )
    assert log.jobs["state"].to_list() == ["timeout"]
    assert len(log.notes.lines()) == 2


def test_lsf_host_lists_quotes_and_line_breaks_shift_no_fields(log_of):
    log = log_of(lsf_row(command='echo "a b"\nsleep 1', index=3) + lsf_row(hosts=["n1"], status=32, reason=5))
    assert log.jobs.select(*TIMES, "account", "nodes", "limit_s").rows() == [
        ("31[3]", T0, T0 + 60, T0 + 660, "completed", "lab", 2, 7200),
        ("31", T0, T0 + 60, T0 + 660, "timeout", "lab", 1, 7200),
    ]


def test_lsf_job_killed_while_pending_has_no_start_and_half_a_record_is_counted(log_of):
    log = log_of(lsf_row(start=0, hosts=[], status=32) + lsf_row()[:90] + "\n")
    assert log.jobs.select(TIMES).rows() == [("31", T0, None, T0 + 660, "cancelled")]
    assert log.notes.lines() == ["left out 1 row: not a whole LSF accounting record (line 2)"]


@pytest.mark.parametrize(
    ("reason", "state"), [(7, "failed"), (16, "failed"), (23, "cancelled"), (27, "cancelled"), (31, "requeued")]
)
def test_lsf_termination_reasons(log_of, reason, state):
    assert log_of(lsf_row(status=32, reason=reason)).jobs["state"][0] == state


@pytest.mark.parametrize(("failed", "state"), [(44, "timeout"), (46, "failed"), (17, "cancelled"), (25, "requeued")])
def test_gridengine_failure_codes(log_of, failed, state):
    assert log_of(gridengine_row(failed=failed)).jobs["state"][0] == state


def test_open_cluster_schedulers_json_agrees_with_the_classic_file(log_of):
    times = {"submission_time": T0 * 10**6, "start_time": (T0 + 60) * 10**6, "end_time": (T0 + 660) * 10**6}
    job = times | {"job_number": 12, "qname": "all.q", "owner": "ann", "group": "lab", "job_name": "fit", "slots": 4}
    job |= {"account": "sge", "category": "-l h_rt=1:00:00,mem_free=2G", "failed": 0, "exit_status": 0, "usage": {}}
    log = log_of(json_lines([job, job | {"task_number": 2}, job | {"pe_taskid": "1.n2"}]))
    assert log.jobs.equals(log_of(gridengine_row() + gridengine_row(task=2)).jobs)


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_pbs_array_is_its_subjobs_once_it_has_any(log_of, batch_rows):
    ran = f" start={T0} end={T0} Exit_status=0"
    records = [("Q;7[]", ""), ("Q;8[]", ""), ("Q;9[]", ""), ("E;7[1]", ran), ("E;7[]", ran), ("E;9[1]", ran)]
    text = "".join(f"11/14/2023 22:13:20;{record}.head;ctime={T0} etime={T0}{more}\n" for record, more in records)
    jobs = log_of(text, batch_rows=batch_rows).jobs
    assert dict(jobs.select("job", "state").rows()) == {
        "7[1].head": "completed", "9[1].head": "completed", "8[].head": "pending",
    }  # fmt: skip


def snapshot(*activities):
    return {"ComputingActivity": list(activities), "PublisherInfo": []}


def parse_glue2_message(body):
    return read_message("oak", body if isinstance(body, bytes) else body.encode(), T0 + 10**6)


def test_glue2_projections_are_not_believed(caplog):
    message = parse_glue2_message(
        json.dumps(
            snapshot(
                glue2_activity("1", "running", "22:20:00", StartTime="22:14:20", EndTime="23:59:00"),
                glue2_activity("2", "held", "22:20:00", StartTime="22:19:00"),
                glue2_activity("3", "terminated", "22:20:00", StartTime="22:15:00", EndTime="22:15:00"),
                {"State": ["ipf:pending"]},
            )
        )
    )
    assert message.is_snapshot
    assert [(job.start, job.end, job.held, job.limit_s) for job in message.observations] == [
        (T0 + 60, None, False, 7200),
        (None, None, True, 7200),
        (None, T0 + 100, False, 7200),
    ]
    assert [record.cause for record in caplog.records] == [
        "left out 1 row: the field LocalIDFromManager is missing (line 1)"
    ]


def test_glue2_snapshot_of_an_empty_queue_and_events_are_told_apart():
    assert parse_glue2_message(b'{"PublisherInfo": [{}]}').is_snapshot
    event = parse_glue2_message(
        json.dumps(glue2_activity("1", "x", "22:20:00", State=["ipf:unknown", "slurm:OUT_OF_MEMORY"]))
    )
    assert not event.is_snapshot
    assert event.observations[0].state == "failed"


def test_half_a_surrogate_pair_in_json_is_replaced(log_of):
    assert log_of(json.dumps(glue2_activity("1", "pending", "22:20:00", Name="a\ud800😀"))).jobs["name"][0] == "a?😀"


@pytest.mark.parametrize("body", [b"", b"<xml/>", b'{"a": 1}', b'{"LocalIDFromManager": ', b"[]"])
def test_glue2_bad_message_is_refused(body):
    with pytest.raises(InputError, match=r"not one snapshot or event|LocalIDFromManager is missing"):
        parse_glue2_message(body)


def test_glue2_history_follows_creation_times_not_the_order_of_files(log_of):
    early = snapshot(*(glue2_activity(job, "pending", "22:14:00") for job in "123"))
    middle = snapshot(*(glue2_activity(job, "running", "22:20:00", StartTime="22:14:20") for job in "123"))
    late = snapshot(glue2_activity("3", "pending", "22:30:00"))
    cancelled = glue2_activity("1", "terminated", "22:25:00", StartTime="22:25:00", EndTime="22:25:00")
    jobs = log_of(json.dumps(cancelled, indent=2), json_lines([late, early, middle, middle])).jobs
    assert jobs.sort("job", maintain_order=True).select("job", "start", "end", "state").rows() == [
        ("1", T0 + 60, T0 + 700, "cancelled"),
        ("2", T0 + 60, T0 + 1000, "unknown"),
        ("3", T0 + 60, T0 + 1000, "requeued"),
        ("3", None, None, "pending"),
    ]


def test_glue2_job_that_is_seen_with_a_later_start_was_requeued(log_of):
    runs = [glue2_activity("1", "running", at, StartTime=at) for at in ("22:14:20", "22:30:00")]
    nameless = {name: value for name, value in runs[0].items() if name != "SubmissionTime"} | {"LocalIDFromManager": 2}
    log = log_of(json_lines([*runs, nameless]))
    assert log.jobs.select("submit", "eligible", "start", "end", "state").rows() == [
        (T0, None, T0 + 60, T0 + 1000, "requeued"),
        (T0, T0 + 1000, T0 + 1000, None, "running"),
    ]
    assert log.notes.lines() == ["left out 1 row: the job has no submit time (line 3)"]


@pytest.mark.parametrize(
    ("asked", "in_effect", "options", "totals"),
    [
        ("", "select[type == any]", {}, (None, None)),
        ("select[mem>9] rusage[mem=500]", "", {}, (1000, None)),
        ("rusage[mem=2]", "", {"units": {"memory": "gb"}}, (4096, None)),
        ("rusage[swp=1:mem=2GB/task, ngpus_excl_p=1]", "", {}, (8192, 2)),
        ("rusage[gmem=9]", "rusage[mem=100.00/job:ngpus_physical=2.00/task] span[ptile=2]", {}, (100, 8)),
        ("1*{rusage[mem=9]} + 3*{rusage[mem=1]}", "", {}, (None, None)),
    ],
)
def test_lsf_reservations_are_totals_over_four_tasks_on_two_hosts(log_of, asked, in_effect, options, totals):
    row = lsf_row(command="echo rusage[mem=7]").replace('"normal" ""', f'"normal" "{asked}"')
    log = log_of(f'{row.rstrip()} 0 0 "{in_effect}"\n', **options)
    assert log.jobs.select("memory_mb", "gpus").row(0) == totals
