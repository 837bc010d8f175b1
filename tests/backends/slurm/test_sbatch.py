import math
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobcast.backends.scripts import MAX_SCRIPT_BYTES
from jobcast.backends.slurm.sbatch import parse_request
from jobcast.core.errors import InputError, UsageError
from jobcast.core.requests import Request

SCRIPT = """#!/bin/bash
# A comment.

#SBATCH -J "my run" -N2 --ntasks-per-node 4   # --nodes=9
#SBATCH --output out.log --mail-type=ALL -c 2
##SBATCH --time=9:00:00
#SBATCH --gres=gpu:a100:2,scratch:10G --mem-per-c=2G -t 1-12 -C 'intel&ib' --exclusive
#SBATCH --array=1-9
srun work
#SBATCH --qos=late
"""


@pytest.fixture(scope="module")
def request_of(tmp_path_factory):
    def request_of(*directives, environment=None, **flags):
        path = tmp_path_factory.getbasetemp() / "job.sh"
        path.write_text("#!/bin/sh\n" + "".join(f"#SBATCH {line}\n" for line in directives))
        return replace(parse_request(path, flags, environment or {}).request, name=None)

    return request_of


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_script_is_read_as_sbatch_reads_it(tmp_path, encoding, newline):
    (tmp_path / "job.sh").write_text(SCRIPT, encoding, newline=newline)
    request, (remark,), *_ = parse_request(tmp_path / "job.sh", {}, {})
    sizes = {"cpus_per_task": 2, "tasks_per_node": 4, "nodes": 2, "most_nodes": 2, "memory_per_cpu_mb": 2048}
    others = {"limit_s": 36 * 3600, "constraint": "intel&ib", "exclusive": True, "name": "my run"}
    assert request == Request(array_tasks=9, last_task_index=9, gpus_per_node=2, gpu_type="a100", **sizes, **others)
    assert "line 10" in remark


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90", 90), ("30:00", 30), ("4:00:00", 240), ("2-0", 2880), ("1-2:30", 1590), ("0:01", 1), ("4h", 240)],
)
def test_time_limits_mean_what_they_mean_to_slurm(request_of, text, minutes):
    assert request_of(time=text).limit_s == minutes * 60


@pytest.mark.parametrize("text", ["0", "UNLIMITED", "infinite"])
def test_no_limit_is_infinite(request_of, text):
    assert request_of(time=text).limit_s == math.inf


@pytest.mark.parametrize(
    ("directives", "cpus", "gpus"),
    [
        ("-n 4 -c 3", 12, 0),
        ("-n 3 --gpus-per-task=2", 3, 6),
        ("-G v100:2 --cpus-per-gpu=6", 12, 2),
        ("--gpus 2 --ntasks-per-gpu=2", 4, 2),
    ],
)
def test_totals_are_worked_out(request_of, directives, cpus, gpus):
    assert (request_of(directives).cpus, request_of(directives).gpus) == (cpus, gpus)


def test_flags_replace_their_rivals_in_the_script(request_of):
    changed = request_of("-n 4 -c 3 --gres=gpu:2 --mem-per-cpu=1G -t 5", cpus="64", gpus="a100:4", mem="8G")
    assert changed == Request(cpus=64, gpus=4, gpu_type="a100", memory_per_node_mb=8192, limit_s=300)


@pytest.mark.parametrize(
    "directives", ["-t soon", "-N 0", "--mem=-1", "-J 'open", "--time", "--n=2", "-a 5-1", "-M a,b"]
)
def test_a_bad_directive_is_named_with_its_line(request_of, directives):
    with pytest.raises(InputError, match=r"job.sh, line 2: "):
        request_of(directives)


@pytest.mark.parametrize("flag", ["cpus", "time", "nodes", "gpus", "mem", "constraint"])
@pytest.mark.parametrize("text", ["", "(", "(" + "9" * 5000])
def test_a_bad_flag_is_wrong_usage(flag, text):
    with pytest.raises(UsageError, match=f"--{flag} takes"):
        parse_request(None, {flag: text}, {})


@pytest.mark.parametrize("content", [b"", b"\x7fELF\0\0", b"job,submit\n", b"#!" + b" " * MAX_SCRIPT_BYTES], ids=len)
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match="batch script"):
        parse_request(tmp_path / "file", {}, {})


@given(st.sampled_from(["-t", "-N", "-G", "--gres", "--mem", "-c"]), st.text("0123456789:-,.gpuKe ", max_size=12))
def test_any_value_is_read_or_refused_cleanly(request_of, option, value):
    with suppress(InputError):
        assert request_of(f"{option} '{value}'").nodes >= 1


def test_tres_per_task_stands_for_the_older_options(request_of):
    assert request_of("-n2 --tres-per-task=cpu=4,gres/gpu:a100=1") == request_of("-n2 -c4 --gpus-per-task=a100:1")
    assert request_of("-n2 -c3 --tres-per-task=license/x=1") == request_of("-n2 -c3")


def test_variables_come_between_the_script_and_the_flags(request_of):
    variables = {"SBATCH_TIMELIMIT": "7", "SBATCH_QOS": "low", "SBATCH_ARRAY_INX": "0-15:4%2"}
    found = request_of("-t 5 -q normal -A lab", environment=variables, qos="high")
    assert found == Request(limit_s=420, qos="high", account="lab", array_tasks=4, last_task_index=12, throttle=2)
    with pytest.raises(UsageError, match="SBATCH_TIMELIMIT: --time takes"):
        request_of(environment={"SBATCH_TIMELIMIT": "soon"})


def test_later_parts_of_a_heterogeneous_job_inherit_the_limit_but_no_resources(request_of):
    found = request_of("-t 5 -n 4 --hint=nomultithread", "hetjob", "-p gpu --gres=shard:2")
    assert (found.cpus, found.whole_cores) == (4, True)
    assert found.other_parts == (Request(limit_s=300, partitions=("gpu",), shards_per_node=2, name="job.sh"),)
