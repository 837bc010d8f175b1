import io
import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobcast import InputError, UsageError
from jobcast.io.parsing import value_parsers
from tests.support.samples import JOB_TABLE, T0, json_lines

HEADER, FIRST, SECOND = JOB_TABLE.splitlines()
SAME_TABLE = {
    "semicolons": JOB_TABLE.replace(",", ";"),
    "tabs": JOB_TABLE.replace(",", "\t"),
    "padding": JOB_TABLE.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in JOB_TABLE.splitlines()),
    "header in words": JOB_TABLE.replace(HEADER, HEADER.replace("_", " ").title()),
    "title above": "Jobs, by month\nsep=,\n\n" + JOB_TABLE,
    "empty rows": f"{HEADER}\n\n{FIRST}\n   \n,,,,,,,,\n{SECOND}",
    "repeated header": f"{HEADER}\n{FIRST}\n{HEADER}\n{SECOND}\n",
    "columns lined up": "".join("".join(f"{v:21}" for v in line.split(",")) + "\n" for line in JOB_TABLE.splitlines()),
    "closing delimiter": JOB_TABLE.replace("\n", ",\n"),
    "thousands": JOB_TABLE.replace("1024", '"1,024.0"'),
    "decimal comma": JOB_TABLE.replace(",", ";").replace("1024", "1.024").replace(";4;", ";4,0;"),
    "ids as floats": JOB_TABLE.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,"),
    "words for unknown": JOB_TABLE.replace(",,,", ",N/A,None,"),
    "day first": JOB_TABLE.replace("2023-11-14", "14/11/2023"),
    "month first": JOB_TABLE.replace("2023-11-14", "11/14/23"),
    "month name": JOB_TABLE.replace("2023-11-14", "14 Nov 2023"),
    "psql": f"{HEADER}\n---+---\n{FIRST}\n{SECOND}\n".replace(",", " | "),
}


def test_usual_names_are_recognised(log_of):
    assert log_of(JOB_TABLE).jobs.select("job", "name", "submit", "start", "end", "cpus", "limit_s").rows() == [
        ("1", "fit", T0, T0 + 60, T0 + 660, 1024, 7200),
        ("2", "plot", T0 + 100, None, None, 4, 1800),
    ]


@pytest.mark.parametrize("variant", SAME_TABLE)
def test_other_ways_to_write_a_table_give_the_same_jobs(log_of, variant):
    assert log_of(SAME_TABLE[variant], strict=True).jobs.equals(log_of(JOB_TABLE).jobs)


def test_parquet_and_json_give_the_same_jobs(log_of):
    table = pl.read_csv(JOB_TABLE.encode())
    typed = table.with_columns(
        pl.col("submit_time", "start_time").str.to_datetime(),
        pl.col("end_time").str.to_datetime(time_zone="UTC").dt.convert_time_zone("Asia/Tokyo"),
        pl.col("state").cast(pl.Categorical),
        time_limit=pl.Series([timedelta(hours=2), timedelta(minutes=30)]),
    )
    typed.write_parquet(parquet := io.BytesIO())
    sparse = [{key: value for key, value in row.items() if value is not None} for row in table.to_dicts()]
    for content in (parquet.getvalue(), json_lines(sparse), table.write_json(), f'{{"data": {table.write_json()}}}'):
        assert log_of(content).jobs.equals(log_of(JOB_TABLE).jobs)


def test_start_follows_from_a_wait_in_the_unit_of_its_header(log_of):
    jobs = log_of(f"submit,Wait (min),run_hours,memory_gb\n{T0},2,1.5,4\n{T0},-1,-1,\n").jobs
    assert jobs.select("job", "start", "end", "memory_mb").rows() == [
        ("2", T0 + 120, T0 + 5520, 4096),
        ("3", *[None] * 3),
    ]


def test_unknown_columns_are_named_and_can_be_mapped(log_of):
    text = f"nr,born,went\n1,{T0},{T0 + 5}\n"
    with pytest.raises(InputError, match=r"found no submit or start among the columns 'nr', 'born', 'went'.*--map"):
        log_of(text)
    assert log_of(text, map={"job": "nr", "submit": "born", "start": "went"}).jobs["start"][0] == T0 + 5
    with pytest.raises(InputError, match="'absent'"):
        log_of(JOB_TABLE, map={"user": "absent"})
    with pytest.raises(UsageError, match="no field 'colour'"):
        log_of(JOB_TABLE, map={"colour": "user"})


@pytest.mark.parametrize(
    ("row", "flag", "options", "column", "value"),
    [
        ("01/02/2024 00:00,,,", "--date-order", {"date_order": "dmy"}, "submit", 1_706_745_600),
        ("01/02/2024 00:00,,,", "--date-order", {"date_order": "mdy"}, "submit", 1_704_153_600),
        ("45244.9259259259,,,", "--unit time=", {"units": {"time": "d"}}, "submit", T0),
        ("5,,1:30,", "--unit limit=", {"units": {"limit": "min"}}, "limit_s", 5400),
        ('5,,,"1,024"', "--decimal-mark", {"decimal_mark": "."}, "cpus", 1024),
    ],
)
def test_an_ambiguous_value_names_the_option_that_settles_it(log_of, row, flag, options, column, value):
    text = f"submit,start,limit,cpus\n{row}\n"
    with pytest.raises(InputError, match=f"line 2: .*{flag}"):
        log_of(text)
    assert log_of(text, **options).jobs[column][0] == value


@pytest.mark.parametrize(("limit", "unit"), [(7200, "seconds"), (120, "minutes"), (2, "hours")])
def test_the_unit_of_a_plain_limit_follows_from_run_times_and_is_stated(log_of, limit, unit):
    log = log_of(f"submit,start,end,limit\n0,10,5000,{limit}\n")
    assert log.jobs["limit_s"][0] == 7200
    assert f"read as {unit}; --unit limit=" in log.notes.remarks[0]


def test_missing_and_unlimited_values_are_not_zero(log_of):
    log = log_of(f"submit,start,cpus,limit\n{T0},0,,UNLIMITED\n{T0},1970-01-01 00:00:00,#REF!,0\n")
    assert log.jobs.select("start", "cpus", "limit_s").rows() == [(None, None, math.inf), (None, None, None)]
    assert "took 1 value as unknown: cpus is not a number (line 3: '#REF!')" in log.notes.remarks


@pytest.mark.parametrize("name", ['"a,b"', "a,b", '"a ""b""\n,c"', '5" disk', '"open'])
def test_quotes_and_delimiters_in_a_name_shift_no_columns(log_of, name):
    jobs = log_of(JOB_TABLE.replace("fit", name), strict=True).jobs
    assert jobs.drop("name").equals(log_of(JOB_TABLE).jobs.drop("name"))


def test_bad_rows_are_counted_by_line_and_strict_stops_at_the_first(log_of):
    text = "job,submit,start\n1,5,6\n2,9,3\n\n3,soon,7\n4\n5,8,9\n"
    log = log_of(text)
    assert log.jobs["job"].to_list() == ["1", "5"]
    assert sorted(rows.first_places[0] for rows in log.notes.left_out) == ["line 3", "line 5: 'soon'", "line 6"]
    with pytest.raises(InputError, match="line 3: the job starts before its submission"):
        log_of(text, strict=True)


def test_a_broken_json_line_is_one_bad_row(log_of):
    log = log_of('{"submit": 1, "start": 2}\n{"submit": 3, "sta\n{"submit": 5, "start": 6}\n')
    assert log.jobs["submit"].to_list() == [1, 5]
    assert log.notes.lines() == ["left out 1 row: not valid JSON (line 2)"]


@pytest.mark.parametrize(
    "spelled",
    [
        *("2023-11-14T22:13:20Z", "2023-11-15 03:43:20+05:30", "2023-11-14T17:13:20.000-0500", "20231114T221320"),
        *("Tue Nov 14 22:13:20 2023", '"November 14, 2023 10:13:20 PM"', "14.11.2023 22:13:20", "2023/11/14 22:13:20"),
        *(f"{T0}", f"{T0}000", f"{T0}000000", "1.7e9", "20231114221320"),
    ],
)
def test_spellings_of_a_time(log_of, spelled):
    assert log_of(f"submit,start\n{spelled},\n").jobs["submit"][0] == T0


@pytest.mark.parametrize(
    "spelled", ["93600", "26:00:00", "1-02:00:00", "1d 2h", "1 day, 2:00:00", "P1DT2H", "1560 min", "1:02:00:00"]
)
def test_spellings_of_a_duration(spelled):
    assert value_parsers.parse_duration_s(spelled) == 93600


def test_the_zone_in_use_is_stated(log_of):
    assert any("read as UTC; --timezone" in remark for remark in log_of(JOB_TABLE).notes.remarks)
    log = log_of(JOB_TABLE, timezone="Asia/Tokyo")
    assert log.jobs["submit"][0] == T0 - 9 * 3600
    assert "times without a zone were read as Asia/Tokyo" in log.notes.remarks


def test_a_wait_across_the_end_of_summer_time(log_of):
    text = "submit,start\n2023-10-29 02:50:00,2023-10-29 02:10:00\n2023-03-26 01:50:00,2023-03-26 03:10:00\n"
    jobs = log_of(text, timezone="Europe/Oslo").jobs
    assert (jobs["start"] - jobs["submit"]).to_list() == [1200, 1200]
    assert "--timezone" in log_of(text).notes.left_out[0].reason


def test_elapsed_time_tells_which_pass_of_a_repeated_hour_is_meant(log_of):
    text = "JobID|Submit|Start|End|Elapsed\n1|2023-10-29T01:00:00|2023-10-29T01:30:00|2023-10-29T02:30:00|02:00:00\n"
    jobs = log_of(text, timezone="Europe/Oslo").jobs
    assert jobs["end"][0] - jobs["start"][0] == 7200


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 4 * 3600), st.integers(0, 7200), st.integers(0, 7200)), min_size=10, max_size=40)
)
def test_no_change_of_clocks_loses_a_job_or_makes_a_wait_negative(log_of, jobs):
    night, zone = datetime(2023, 10, 28, 22, tzinfo=UTC), ZoneInfo("Europe/Oslo")
    rows = [
        ",".join(f"{(night + timedelta(seconds=sum(job[:n]))).astimezone(zone):%F %T}" for n in (1, 2, 3))
        for job in jobs
    ]
    read = log_of("\n".join(["submit,start,end", *rows]), timezone="Europe/Oslo", strict=True).jobs
    errors_s = read["start"] - read["submit"] - pl.Series([wait for _, wait, _ in jobs])
    assert (read["start"] >= read["submit"]).all()
    assert set(errors_s) <= {0, 3600, -3600}


def test_a_point_between_semicolons_may_mark_thousands(log_of):
    text = f"job;submit;start;cpus\n1;{T0};{T0};1.024\n"
    with pytest.raises(InputError, match=r"line 2: cpus '1\.024' .* --decimal-mark"):
        log_of(text)
    assert log_of(text, decimal_mark=",").jobs["cpus"][0] == 1024
    assert log_of(text.replace(";", "\t"), decimal_mark=",").jobs["cpus"][0] == 1024
    assert log_of(f"{text}2;{T0};{T0};0.5\n").jobs["cpus"].to_list() == [1.024, 0.5]


@pytest.mark.parametrize("rounded", ["1.70001E+12", "1.7e+09"])
def test_times_that_a_spreadsheet_has_rounded_are_refused(log_of, rounded):
    with pytest.raises(InputError, match=r"line 2: .* has lost its last digits"):
        log_of(f"submit,start\n{rounded},{rounded}\n")
    assert log_of(f"submit,start\n1.7e+09,{T0 + 1}\n{T0},{T0 + 1}\n").jobs["submit"].to_list() == [T0, T0]


def test_a_second_table_with_other_columns_is_refused(log_of):
    with pytest.raises(InputError, match="line 3: another table begins here"):
        log_of("job,submit,start,end\n1,1,2,3\njob,submit,end,start\n2,1,3,3\n")


def test_a_row_that_begins_like_a_comment_is_kept(log_of):
    log = log_of(f"name,submit,start\n#2, again,{T0},{T0}\n# the end\n")
    assert (log.jobs["name"].to_list(), log.notes.lines()) == (["#2, again"], ["lines of comment: 1"])


def test_a_strange_state_is_named(log_of):
    log = log_of(JOB_TABLE.replace("PENDING", "wartend"))
    assert log.notes.remarks[-1].endswith("taken as unknown: 'wartend'")


def test_numbered_steps_are_no_jobs_beside_named_ones(log_of):
    def ids_of(*ids):
        return log_of("job_id,submit,start\n" + "".join(f"{job},1,2\n" for job in ids)).jobs["job"].to_list()

    assert ids_of("7", "7.batch", "7.0") == ["7"]
    assert ids_of("7.1", "7.2") == ["7.1", "7.2"]


def test_a_table_of_tasks_says_which_metrics_a_replay_will_see_from_the_start(tasks_of):
    (remark,) = tasks_of("task,start,end,rows\n1,0,9,8\n").notes.remarks
    assert remark.startswith("taken as known when each task starts: 'rows'")
