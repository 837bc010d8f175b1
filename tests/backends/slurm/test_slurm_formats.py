import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobcast import InputError, ReadOptions
from jobcast.backends.slurm import fields
from jobcast.backends.slurm.json_jobs import parse_slurm_json
from jobcast.backends.slurm.sacct_text import parse_sacct
from tests.support.samples import SACCT, SLURM_ACCOUNTED, SLURM_QUEUED, T0

HEADER, BODY = SACCT.split("\n", 1)


def test_steps_are_not_jobs_and_only_real_starts_count():
    log = parse_sacct(SACCT)
    assert log.jobs.select("job", "start", "end", "state", "held", "limit_s").rows() == [
        ("7_1", T0 + 60, T0 + 660, "completed", False, 86400),
        ("7_[2-5%2]", None, None, "pending", False, math.inf),
        ("8", None, T0 + 400, "cancelled", True, None),
    ]
    assert log.jobs.select("cpus", "gpus", "gpu_type", "memory_mb").row(0) == (8, 2, "a100", 32768)
    assert "rows of job steps, which are not jobs: 1" in log.notes.remarks


@pytest.mark.parametrize("delimiter", ["|", "|#", ";", "\t", ",", "@@", "\x1f", "§"])
@pytest.mark.parametrize("has_header", [True, False])
def test_any_delimiter_is_found(log_of, delimiter, has_header):
    text = (SACCT if has_header else BODY).replace("|", delimiter)
    log = log_of(text, columns=() if has_header else HEADER.split("|"))
    assert log.jobs.equals(parse_sacct(SACCT).jobs)


def test_closing_delimiters_and_comments_are_no_trouble(log_of):
    text = "\n# exported on Monday\n" + BODY.replace("\n", "|\n")
    assert log_of(text, columns=HEADER.split("|"), strict=True).jobs.equals(parse_sacct(SACCT).jobs)


def test_missing_header_names_the_option(log_of):
    with pytest.raises(InputError, match="--columns"):
        log_of(BODY)


def test_default_fields_are_refused_with_the_command_to_run(log_of):
    with pytest.raises(InputError, match="needs Submit and Start; run sacct"):
        log_of("JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n1|a|p|x|1|COMPLETED|0:0\n")


def test_aligned_output_is_read(log_of):
    jobs = log_of(
        "JobID           JobName              Submit               Start      State\n"
        "------------ ---------- ------------------- ------------------- ----------\n"
        "5             two words 2023-11-14T22:13:20 2023-11-14T22:14:20 OUT_OF_ME+\n"
    ).jobs
    assert jobs.select("name", "start", "state").rows() == [("two words", T0 + 60, "failed")]


def test_steps_whose_ids_are_cut_short_are_not_taken_for_jobs():
    ids = ["12345678", "12345678.ba+", "12345678_1.+", "12345678_12+", "12345678_[1+"]
    rows = "".join(f"{job:12} {T0} {T0}\n" for job in ids)
    log = parse_sacct(f"JobID            Submit      Start\n{'-' * 12} {'-' * 10} {'-' * 10}\n{rows}")
    assert log.jobs["job"].to_list() == ["12345678", "12345678_[1+"]
    assert log.notes.lines()[-1].endswith("run sacct with -P (line 6)")


def test_the_fields_of_later_releases_are_known(log_of):
    header = "JobID|Submit|Start|Restarts|Licenses|QOSREQ|FailedNode|SegmentSize"
    assert log_of(f"{header}\n1|{T0}|{T0}|0||||0\n1.0|{T0}|{T0}|||||\n").jobs["job"].to_list() == ["1"]


def test_epoch_times_and_a_projected_start():
    text = f"JobID|Submit|Start|End|State|Reason\n1|{T0}|{T0 + 99}|{T0 + 999}|PENDING|Dependency\n"
    text += f"2|{T0}|{T0 + 5}|{T0 + 999}|RUNNING|None\n"
    log = parse_sacct(text.encode())
    assert log.jobs.select("start", "end", "held").rows() == [(None, None, True), (T0 + 5, None, False)]
    assert log.notes.lines() == []


@pytest.mark.parametrize("text", ["", "\n", HEADER + "\n"])
def test_no_jobs_is_a_valid_answer_from_sacct(text):
    assert parse_sacct(text).jobs.is_empty()


def test_requeued_attempts_and_reused_ids_are_all_kept():
    rows = [f"1|{T0}|{T0 + 1}|REQUEUED", f"1|{T0 + 50}|{T0 + 170}|COMPLETED", f"1|{T0 + 10**7}|{T0 + 10**7}|FAILED"]
    assert parse_sacct("\n".join(["JobID|Submit|Start|State", *rows])).jobs.height == 3


@settings(max_examples=12)
@given(st.lists(st.text("ab1 |\n\"',#é", min_size=1, max_size=12).map(lambda name: f"x{name}x"), min_size=5))
def test_delimiters_and_line_breaks_in_a_name_shift_no_columns(names):
    body = "".join(BODY.replace("|plot|", f"|{name}|") for name in names)
    jobs = parse_sacct(f"{HEADER}\n{body}", ReadOptions(strict=True)).jobs
    assert jobs["name"].to_list()[2::3] == names
    assert jobs.drop("name").rows() == parse_sacct(SACCT).jobs.drop("name").rows() * len(names)


def test_a_value_that_two_readings_disagree_about_is_unknown():
    log = parse_sacct(f"JobID|Submit|Start|JobName|User|Comment\n1|{T0}|{T0}|a|b|c|d\n")
    assert log.jobs.select("start", "name", "user").row(0) == (T0, None, None)
    assert "uncertain" in log.notes.remarks[0]


def test_a_short_row_does_not_swallow_the_next():
    log = parse_sacct(f"JobID|JobName|Submit|Start\n1|a\n2|b|{T0}|{T0}\n")
    assert log.jobs["job"].to_list() == ["2"]
    assert log.notes.lines() == ["left out 1 row: not a row of 4 columns (line 2)"]


@pytest.mark.parametrize(
    ("memory", "mb"), [("2Gc", 16384), ("1000Mn", 2000), ("64G", 65536), ("0n", None), ("0?", None)]
)
def test_memory_is_a_total_over_the_job(memory, mb):
    jobs = parse_sacct(f"JobID|Submit|Start|ReqCPUS|NNodes|ReqMem\n1|{T0}|{T0}|8|2|{memory}\n").jobs
    assert jobs["memory_mb"][0] == mb


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 5400), ("05:30", 330), ("1:00:00", 3600), ("2-12", 216_000), ("1-01:30", 91_800), ("INVALID", None)],
)
def test_time_limits(text, seconds):
    assert fields.parse_limit_s(text) == seconds


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        ("gres/gpu=2", (2, None)),
        ("gres/gpu:1g.5gb=1,gres/gpumem=40G", (1, "1g.5gb")),
        ("gpu:a100:4(S:0-1),gpu:v100:2", (6, None)),
        ("gres:gpu:2080:1", (1, "2080")),
        ("gpu:2", (2, None)),
        ("gpu", (1, None)),
        ("cpu=4", (0, None)),
    ],
)
def test_gpus(text, gpus):
    assert fields.parse_gpus(text) == gpus


def test_folded_array_ids():
    assert fields.parse_array_id("700_[1,10-40:10%4]") == ("700", 5)
    assert fields.parse_array_id("700") is None


def test_accounting_json_of_old_and_new_releases_agrees():
    old = SLURM_ACCOUNTED | {
        "array": {"job_id": 7, "task_id": 0, "task": None},
        "state": {"current": "COMPLETED"},
        "time": SLURM_ACCOUNTED["time"] | {"limit": 30},
        "required": {"memory": 2**63 + 512},
    }
    jobs = parse_slurm_json(json.dumps({"jobs": [old, SLURM_ACCOUNTED]})).jobs
    wanted = ("7_0", T0 + 60, "completed", 1800, 8, 2, "a100", 4096)
    assert (
        jobs.select("job", "start", "state", "limit_s", "cpus", "gpus", "gpu_type", "memory_mb").rows() == [wanted] * 2
    )


def test_a_requeued_attempt_in_json_keeps_its_start():
    attempt = SLURM_ACCOUNTED | {"state": {"current": ["PENDING", "REQUEUED"]}}
    waiting = SLURM_QUEUED | {"job_state": ["PENDING", "REQUEUED"]}
    jobs = parse_slurm_json(json.dumps({"jobs": [attempt, waiting]})).jobs
    assert jobs.select("state", "start", "end").rows() == [("requeued", T0 + 60, T0 + 660), ("pending", None, None)]


def test_queue_json_has_no_projected_times(log_of):
    held = SLURM_QUEUED | {"eligible_time": {"set": True, "number": 0}, "array_job_id": 10, "array_task_string": "0x1E"}
    withdrawn = SLURM_QUEUED | {"job_id": 11, "job_state": ["CANCELLED"], "end_time": T0 + 9000}
    jobs = log_of(json.dumps({"jobs": [SLURM_QUEUED, held, withdrawn]})).jobs
    assert jobs.select("job", "start", "end", "held", "gpus", "limit_s").rows() == [
        ("10", None, None, False, 4, math.inf),
        ("10_[1-4]", None, None, True, 4, math.inf),
        ("11", None, T0 + 9000, False, 4, math.inf),
    ]


def test_an_error_from_slurmrestd_is_not_an_empty_queue():
    assert parse_slurm_json('{"jobs": [], "errors": []}').jobs.is_empty()
    for jobs in ('"jobs": [], ', ""):
        with pytest.raises(InputError, match="Slurm answered with an error: no database"):
            parse_slurm_json("{" + jobs + '"errors": [{"description": "no database"}]}')


def test_an_array_is_a_task_set(tasks_of):
    found = tasks_of(SACCT)
    assert found.tasks.rows() == [("7", "1", T0 + 60, T0 + 660, 600, "succeeded", "n1")]
    assert found.samples.to_dicts() == [{"job": "7", "task": "1", "time": T0 + 660, "peak_memory_bytes": 2**21}]
    assert found.expected.rows() == [("7", 5)]
    assert tasks_of(json.dumps({"jobs": [SLURM_ACCOUNTED]})).tasks["duration"].to_list() == [600]


def with_name_at_an_end(names, *, first):
    rows = [("JobName", "JobID|Submit|Start"), *((name, f"{job}|{T0}|{T0}") for job, name in enumerate(names))]
    return "".join(f"{name}|{rest}\n" if first else f"{rest}|{name}\n" for name, rest in rows)


BROKEN_NAMES = st.lists(st.sampled_from(["a", "b c", "d,e", "7"]), min_size=1, max_size=3).map("\n".join)


@settings(max_examples=15)
@given(st.lists(BROKEN_NAMES, min_size=1, max_size=4), st.booleans())
def test_line_breaks_in_the_first_or_last_column_are_kept(names, first):
    log = parse_sacct(with_name_at_an_end(names, first=first), ReadOptions(strict=True))
    assert log.jobs.select("job", "name").rows() == [(str(job), name) for job, name in enumerate(names)]
    assert any("lines that are no rows" in remark for remark in log.notes.remarks) == ("\n" in "".join(names))


@pytest.mark.parametrize("first", [True, False])
def test_a_broken_name_is_joined_across_batches(first):
    names = ["a\nb|c", "d", "e\nf\ng"]
    log = parse_sacct(with_name_at_an_end(names, first=first), ReadOptions(batch_rows=1))
    assert log.jobs["name"].to_list() == names


@pytest.mark.parametrize(
    "rows", ["stray\n1|{0}|{0}|a", "1|{0}|{0}|a\n2|{0}", "1|{0}|{0}|a\nsacct: error: Problem talking to the database"]
)
def test_a_cut_row_or_a_message_is_no_part_of_a_name(rows):
    log = parse_sacct(f"JobID|Submit|Start|JobName\n{rows.format(T0)}\n")
    assert log.jobs["name"].to_list() == ["a"]
    assert [left_out.rows for left_out in log.notes.left_out] == [1]


def test_a_loose_line_between_two_names_is_a_bad_row():
    log = parse_sacct(f"JobName|JobID|Submit|Start|Comment\na|1|{T0}|{T0}|b\nloose\nc|2|{T0}|{T0}|d\n")
    assert log.notes.lines() == ["left out 1 row: not a row of 5 columns (line 3)"]


@pytest.mark.parametrize("row", [f"1|{T0}|{T0}" + "|" * 400, "1|"], ids=["long", "short"])
def test_a_flood_of_stray_delimiters_is_refused(row):
    header = "|".join(["JobID", "Submit", "Start", *(f"C{number}Comment" for number in range(300))])
    sound = f"1|{T0}|{T0}" + "|" * 300
    with pytest.raises(InputError, match=r"line \d+: too many stray delimiters"):
        parse_sacct("\n".join([header, *([row] * 200 + [sound]) * 50]))


def test_tiny_broken_rows_count_against_the_limit_too():
    with pytest.raises(InputError, match="too many stray delimiters"):
        parse_sacct("JobID|JobName|Submit|Start\n" + ("1||||\n" * 999 + f"1|a|{T0}|{T0}\n") * 100)


def test_a_stray_delimiter_in_every_row_is_within_the_limit():
    log = parse_sacct("JobID|JobName|Submit|Start\n" + f"1|a | b\nc | d|{T0}|{T0}\n" * 50_000)
    assert log.jobs["name"].to_list() == ["a | b\nc | d"] * 50_000


def test_a_job_on_a_whole_node_keeps_both_its_request_and_its_allocation(log_of):
    text = f"JobID|Submit|Start|State|ReqTRES|AllocTRES\n1|{T0}|{T0 + 9}|RUNNING|cpu=2|cpu=64,gres/gpu:h100=8\n"
    text += f"2|{T0}|Unknown|PENDING|cpu=2|cpu=2\n"
    given = [{"type": "cpu", "count": 64}, {"type": "gres", "name": "gpu", "count": 8}]
    record = SLURM_ACCOUNTED | {"tres": {"requested": [{"type": "cpu", "count": 2}], "allocated": given}}
    sizes = ("cpus", "gpus", "gpu_type", "allocated_cpus", "allocated_gpus")
    assert log_of(text).jobs.select(sizes).rows() == [(2, 0, None, 64, 8), (2, 0, None, None, None)]
    assert log_of(json.dumps({"jobs": [record]})).jobs.select(sizes).rows() == [(2, 0, None, 64, 8)]
