import bz2
import gzip
import io
import json
import lzma
import os
import re
import signal
import struct
import subprocess
import sys
import tarfile
import time
import zipfile

import cramjam
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobcast import InputError, ReadOptions, read_jobs, read_tasks
from jobcast.io.parsing import limits
from jobcast.io.read import Reading
from jobcast.runtime import zstd
from tests.support.samples import JOB_TABLE, SACCT, SAMPLES, SWF, T0, assert_sound_or_refused, read_any


def zipped(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("logs/one", data)
        archive.writestr("__MACOSX/._one", "junk")
    return packed.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("./one")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def java_lz4(data):
    block = bytes(cramjam.lz4.compress_block(data, store_size=False))
    headers = [(0x25, len(block), len(data), 0), (0x15, 0, 0, 0)]
    first, last = (struct.pack("<8sBIII", b"LZ4Block", *header) for header in headers)
    return first + block + last


def java_snappy(data):
    block = bytes(cramjam.snappy.compress_raw(data))
    return b"\x82SNAPPY\x00" + struct.pack(">III", 1, 1, len(block)) + block


def zstd_frames(data):
    return zstd.compress(data[:50]) + zstd.compress(data[50:])


PACKINGS = [gzip.compress, bz2.compress, lzma.compress, zstd_frames, java_lz4, java_snappy, zipped, tarred]
SAVINGS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "copied from a terminal": lambda text: f"[ann@oak ~]$ sacct -P -o User,JobID,Submit,Start\n{text}\n[ann@oak ~]$ ",
}


@pytest.mark.parametrize("pack", PACKINGS)
def test_compression_is_found_from_the_content(log_of, pack):
    assert log_of(pack(SWF.encode())).jobs.equals(log_of(SWF).jobs)


@pytest.mark.parametrize("pack", PACKINGS)
def test_truncated_compressed_file_is_refused(log_of, pack):
    packed = pack(SWF.encode())
    with pytest.raises(InputError, match="cut short or damaged"):
        log_of(packed[: len(packed) * 2 // 3])


def test_spark_log_that_is_still_being_written_is_read_as_far_as_it_goes(write):
    stream = zstd.ZstdFile(unfinished := io.BytesIO(), "w")
    stream.write(SAMPLES["spark"].encode())
    stream.flush()
    assert read_tasks(write(unfinished.getvalue(), "app.zstd.inprogress")).tasks.height == 3


@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_survives_how_editors_save_it(write, name):
    # Rows without ids are named after their lines.
    ids = ("job", "task") if name in ("job-lines", "alibaba-2017") else ()
    wanted = read_any(write(SAMPLES[name])).drop(ids, strict=False)
    for saving, save in SAVINGS.items():
        assert read_any(write(save(SAMPLES[name]))).drop(ids, strict=False).equals(wanted), saving


@pytest.mark.parametrize("name", ["google", "alibaba-2017"])
def test_a_trace_whose_whole_numbers_pandas_wrote_with_a_point_reads_the_same(write, name):
    floats = re.sub(r"(?m)(?:^|(?<=,))(\d+)(?=,|$)", r"\1.0", SAMPLES[name])
    assert read_any(write(floats)).equals(read_any(write(SAMPLES[name])))


def test_names_get_one_spelling_and_no_control_characters(log_of):
    latin = log_of(JOB_TABLE.replace("ann", "zoë").encode("cp1252"))
    assert "Windows-1252" in " ".join(latin.notes.remarks)
    jobs = log_of(JOB_TABLE.replace("ann", "zoe\u0308").replace("fit", "a\x1b[2Jb")).jobs
    assert jobs["user"][0] == latin.jobs["user"][0] == "zoë"
    assert jobs["name"][0] == r"a\x1b[2Jb"


@pytest.mark.parametrize("name", SAMPLES)
def test_the_size_of_a_batch_changes_nothing(write, name):
    path = write(SAMPLES[name].replace("|plot|", "|two\nlines|").replace(",fit,", ',"two\nlines",'))
    wanted = read_any(path)
    assert read_any(path, ReadOptions(batch_rows=1)).equals(wanted)


def test_a_long_log_comes_in_batches_with_its_line_numbers(write):
    rows = 450_000
    table = pl.select(job=pl.int_range(rows), submit=pl.int_range(rows) + T0, start=T0 + rows)
    reading = Reading(write(table.write_csv() + "x,never,1\n"))
    sizes = [batch.height for batch in reading.job_batches()]
    assert sum(sizes) == rows
    assert max(sizes) <= ReadOptions().batch_rows
    assert reading.notes().left_out[0].first_places == (f"line {rows + 2}: 'never'",)


def test_a_json_document_longer_than_one_piece_is_read_whole(log_of):
    jobs = [{"submit": T0 + number, "start": T0 + 10**6, "name": "é" * 100} for number in range(10_000)]
    read = log_of(json.dumps({"jobs": jobs}, ensure_ascii=False)).jobs
    assert read["submit"].to_list() == [job["submit"] for job in jobs]
    assert read["name"].n_unique() == 1


def test_a_folder_may_mix_formats_and_hold_other_files(write):
    write(SWF, "logs/2023/a")
    write(gzip.compress(SACCT.encode()), "logs/b")
    log = read_jobs(write("Read me first.", "logs/README").parent)
    assert log.jobs.height == 6
    assert "passed over" in log.notes.remarks[-1]


@pytest.mark.parametrize("order", [1, -1])
def test_overlapping_exports_count_each_job_once_at_its_latest(log_of, order):
    monday = "job,submit,start,end\n1,1,2,3\n2,1,5,\n3,1,,\n4,1,,\n"
    tuesday = "job,submit,start,end\n1,1,2,3\n2,1,5,9\n3,1,7,\n4,1,,\n1,50,51,52\n"
    jobs = log_of(*[monday, tuesday][::order]).jobs
    assert jobs.sort("job", "submit").select("job", "start", "end").rows() == [
        ("1", 2, 3), ("1", 51, 52), ("2", 5, 9), ("3", 7, None), ("4", None, None),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file is empty"),
        (gzip.compress(b"\n", mtime=0), "the file is empty"),
        ("Dear reader, this is a letter.", "not a job log"),
        (bytes(range(256)) * 4, "not in just one of UTF-8, UTF-16 and Windows-1252"),
        ("meta:\n  type: x\njobs:\n- account: a\n", "not a job log"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), "Excel workbook"),
        (b"PAR1 and then nothing", "Parquet file is cut short"),
        (SAMPLES["slurm-accounting"][:-40], "the JSON is cut short"),
        ('{"submit": 1, "start": 2,}', "line 1: not valid JSON"),
        (SAMPLES["spark"], "Spark event log, which holds tasks"),
        (JOB_TABLE.splitlines()[0], "it holds no jobs"),
        ("; MaxNodes: 4\n", "it holds no jobs"),
    ],
)
def test_a_file_of_no_use_is_refused_by_name(log_of, content, cause):
    with pytest.raises(InputError, match=f"file0.*{cause}"):
        log_of(content)


@pytest.mark.parametrize(
    "above", ["$ sacct -P", "(base) ann@oak:~/logs$ sacct \\\n> -P -o User,JobID,Submit,Start", "sacct: warning: slow"]
)
def test_a_prompt_is_neither_a_header_nor_part_of_the_last_name(log_of, above):
    log = log_of(f"{above}\nJobID|Submit|Start|JobName\nx\n1|{T0}|{T0}|fit\nann@oak:~$ ")
    assert log.jobs["name"].to_list() == ["fit"]
    assert "terminal" in log.notes.remarks[0]
    assert log.notes.left_out[0].first_places == (f"line {3 + above.count(chr(10))}",)


def test_a_second_file_for_the_table_of_tasks_is_named(write):
    write(SAMPLES["task-table"], "set/tasks.1.csv")
    found = read_tasks(write(SAMPLES["task-table"], "set/tasks.2.csv").parent)
    assert "tasks.1.csv, and read tasks.2.csv" in found.notes.remarks[0]


def test_missing_file_and_empty_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="absent: no such file"):
        read_jobs(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no files"):
        read_jobs(tmp_path)


def nested(pack, layers, data):
    return nested(pack, layers - 1, pack(data)) if layers else data


PAST_A_LIMIT = {
    "line 4: the line is longer than the limit": lambda: JOB_TABLE + "x" * (limits.LINE_BYTES + 1),
    "unpacks to more than": lambda: zstd.compress(SWF.encode()) + zstd.compress(b" " * 99_999 + b"\n") * 10**5,
    "packed more than": lambda: nested(gzip.compress, 6, SWF.encode()),
    "nested deeper": lambda: '{"submit": 1, "start": 2}\n{"x": ' + "[" * 300 + "]" * 300 + "}",
    "nested deeper than": lambda: SAMPLES["slurm-queue"][:-2] + "," + "[" * 10**5,
    "JSON record is past the limit": lambda: SAMPLES["slurm-queue"][:-2] + ", [" + "0," * 2 * limits.JSON_RECORD_VALUES,
    "line 1: the JSON is nested deeper": lambda: '{"submit": 1, "start": 2, "x": ' + "[" * 300 + "]" * 300 + "}",
    "limit of 200 levels": lambda: "[" * 10**5,
    "line 1: a JSON record is past": lambda: '{"submit": 1, "start": 2, "x": "' + "x" * 2**27 + '"}',
    "limit of 2,000 columns": lambda: "submit,start" + "".join(f",c{n}" for n in range(2000)) + "\n1,2" + "," * 2000,
    "too many other rows are bad": lambda: SWF + "x\n" * 10**6,
    "not a row of 13 columns; too many": lambda: SACCT + "x|\n" * 10**4,
}


@pytest.mark.parametrize("cause", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused(log_of, cause):
    with pytest.raises(InputError, match=cause):
        log_of(PAST_A_LIMIT[cause]())


@pytest.mark.parametrize(
    "text",
    [
        f"JobID|Submit|Start|NCPUS\n1|{T0}|{T0}|128\n2|{T0}|{T0}|128\n",
        f"job,submit,start,end\n1,{T0},{T0},{T0}\n2,{T0},{T0},{T0}\n",
        *(SAMPLES[name] for name in ("pbs", "lsf", "alibaba-2018")),
    ],
)
def test_a_last_line_that_is_cut_inside_its_last_value_is_a_bad_row(write, text):
    path = write(text[:-2])
    with pytest.raises(InputError, match=f"line {text.count(chr(10))}: the last line has no line end"):
        read_any(path, ReadOptions(strict=True))


@pytest.mark.parametrize("name", ["swf", "gridengine", "job-table"])
def test_a_last_line_without_an_end_is_kept_with_a_remark_where_that_is_harmless_or_usual(log_of, name):
    log = log_of(SAMPLES[name].rstrip(), strict=True)
    assert log.jobs.equals(log_of(SAMPLES[name]).jobs)
    assert any("has no line end" in remark for remark in log.notes.remarks)


@settings(max_examples=30)
@given(st.text("aéüßñÅ€数ж😀", min_size=1, max_size=6), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_name_in_any_script_reads_as_it_was_written(log_of, name, encoding):
    assert log_of(JOB_TABLE.replace("ann", name).encode(encoding)).jobs["user"][0] == name


def test_the_encoding_may_show_late_in_a_file_but_may_not_change(log_of):
    plain, accented = (f"{name * 100},1,2\n" for name in "eé")
    late = "user,submit,start\n" + plain * 11_000 + accented
    assert log_of(late.encode("cp1252")).jobs["user"][-1] == "é" * 100
    with pytest.raises(InputError, match=r"line 22003: .* not in just one of UTF-8"):
        log_of((late + plain * 11_000).encode() + accented.encode("cp1252"))


def test_sigterm_leaves_no_copy_of_a_trace(tmp_path):
    program = "import jobcast; jobcast.read_tasks('-', jobcast.ReadOptions(batch_rows=10_000))"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, env=environment) as reader:
        reader.stdin.write(f"700000000,,1,1,5,1,{'u' * 80},1,9,,,,\n".encode() * 130_000)
        reader.stdin.flush()
        while reader.poll() is None and not any(tmp_path.glob("*/*")):
            time.sleep(0.05)
        reader.terminate()
        assert reader.wait(60) == 128 + signal.SIGTERM
    assert not any(tmp_path.iterdir())


NOISE = st.sampled_from([*'\n\0",|:;-[{ ', "", "-1", "9" * 30, "1e999", "nan", "null", "\\ud800", "é", "٣"])


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=15)
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), NOISE), min_size=1, max_size=3))
def test_damaged_input_is_read_soundly_or_refused(write, name, edits):
    text = SAMPLES[name]
    for place, length, noise in edits:
        at = int(place * len(text))
        text = text[:at] + noise + text[at + length :]
    assert_sound_or_refused(write(text))


def test_a_file_without_a_usable_row_is_refused_for_its_commonest_fault(log_of):
    with pytest.raises(InputError, match="holds no jobs; left out 2 rows: the job starts before"):
        log_of("job,submit,start\n1,soon,2\n2,9,3\n3,9,3\n")
