"""#PBS lines and options."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jobcast
from jobcast.backends.pbs.qsub import parse_request
from jobcast.core.errors import InputError, UsageError
from jobcast.core.requests import Chunk


@pytest.fixture
def read(write):
    return lambda lines, **flags: parse_request(write(f"#!/bin/sh\n{lines}\nwork\n"), flags)


@pytest.mark.parametrize(
    ("lines", "fields"),
    [
        ("", {"chunks": (Chunk(),), "limit_s": None}),
        (
            "#PBS -l select=1:ncpus=2:mem=12gb+2:ncpus=6:ngpus=1:model=sky",
            {"chunks": (Chunk(1, 2, 12288), Chunk(2, 6, None, 1, "model=sky")), "constraint": None},
        ),
        ("#PBS -lselect=ncpus=2+ncpus=2", {"chunks": (Chunk(2, 2),)}),
        ("#PBS -l nodes=2:ppn=4,mem=8GB", {"chunks": (Chunk(2, 4, 4096),), "arrangement": "scatter"}),
        ("#PBS -l ncpus=4 -l mem=1048576 -l ngpus=1", {"chunks": (Chunk(1, 4, 1, 1),)}),
        ("#PBS -l place=pack:exclhost", {"arrangement": "pack", "exclusive": True}),
        ("#PBS -l walltime=90", {"limit_s": 90}),
        ("  #PBS -V -j oe \\\n  -l walltime=100:00:00 # long", {"limit_s": 360_000}),
        ("##PBS -q off\n#PBS -q 'long' -A \"my lab\"", {"partitions": ("long",), "account": "my lab"}),
        ("#PBS -J 0-14:2 -W max_run_subjobs=3", {"array_tasks": 8, "last_task_index": 14, "throttle": 3}),
    ],
)
def test_directives(read, lines, fields):
    request = read(lines).request
    assert {name: getattr(request, name) for name in fields} == fields


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-l select=2:ncpus=many", "whole number"),
        ("-l select=2:8", "no resource with a value"),
        ("-l select=0", "chunks such as"),
        ("-l select=1:mem=lots", "a size"),
        ("-l place=wide", "a placement"),
        ("-l walltime", "-l takes resources"),
        ("-J 5-1", "a range"),
        ("-t 1-10", "-t not recognized"),
        ("-q", "-q requires argument"),
        ("walltime=1:00", "not an option"),
    ],
)
def test_a_directive_that_is_not_understood_is_refused(read, line, cause):
    with pytest.raises(InputError, match=f"line 4: .*{cause}"):
        read(f"#PBS -V \\\n -X\n#PBS {line}")


def test_what_is_left_out_is_said(read):
    parsed = read(
        "#PBS -h -W depend=afterok:1 -l select=1:scratch=9gb:mpiprocs=2,filesystems=home -q q@far\nls\n#PBS -V"
    )
    assert "line 4" in parsed.remarks[0]
    assert parsed.remarks[1].endswith("without -W depend, -h, filesystems, scratch.")
    assert (parsed.request.partitions, parsed.cluster) == (("q",), "far")
    with pytest.raises(InputError, match="-l mem beside select"):
        read("#PBS -l select=1 -l mem=1gb")


def test_options_take_the_place_of_directives(read):
    script = "#PBS -q long -l select=2:ncpus=4:mem=4gb:ngpus=1,walltime=10:00"
    request = read(script, qos="short", time="1h", resources="select=3").request
    assert (request.partitions, request.limit_s, request.chunks) == (("short",), 3600, (Chunk(3),))
    request = read(script, cpus="16").request
    assert (request.cpus, request.gpus, request.memory_per_cpu_mb) == (16, 2, 1024)
    assert read(script, nodes="3").request.cpus == 12
    request = read(script, exclusive="True", **{"job-name": "1-9%2", "mem-per-cpu": "2G"}).request
    assert (request.exclusive, request.array_tasks, request.memory_per_cpu_mb) == (True, 9, 2048)


def test_a_script_for_another_scheduler_is_refused(write):
    with pytest.raises(InputError, match="line 2: jobcast cannot read #BSUB"):
        jobcast.would(write("#!/bin/sh\n#BSUB -n 4\n"), server="none")


WORDS = ["-l", "-J", "-W", "-N", "-q", "select=", "nodes=", "ncpus=", "mem=", "place=", "walltime=", "2-9", "1e9", "gb"]
WORDS += "01:+,%='\\@² "


@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join))
def test_any_directive_is_read_or_refused(tmp_path, text):
    (script := tmp_path / "job").write_text(f"#PBS {text}\n")
    try:
        request = parse_request(script, {}).request
    except (InputError, UsageError):
        return
    assert request.chunks
