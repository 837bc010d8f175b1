"""Training jobs: the real timer in processes of its own, and synthetic files of many steps."""

import os
import random
import subprocess
import sys
from itertools import islice

import polars as pl
import pytest

import jobcast as api
from jobcast.backends.ranks.feed import RanksFeed
from jobcast.core.task_feeds import FeedOptions
from tests.support.command import jobcast

TRAINING = """
import os, sys, jobcast
rank = int(os.environ["SLURM_PROCID"])
with jobcast.ranks.step():
    pass
for _ in range(30):
    jobcast.ranks.record(1.2 if rank == 1 else 1.0)
assert not {"numpy", "polars", "jobcast.core"} & set(sys.modules)
print("trained")
1 / (rank - 2)
"""


def train(rank, folder):
    variables = {"SLURM_PROCID": rank, "SLURM_NTASKS": 3, "SLURMD_NODENAME": f"n{rank}", "JOBCAST_RANKS": folder}
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run([sys.executable, "-c", TRAINING], env=environment, capture_output=True, text=True, timeout=60)


def write_ranks(folder, compute_s, *, ranks=8, steps=120, stages=1, begun=1, step_s=2, work=lambda rank, step: 1):
    draw = random.Random(0)
    for rank in range(ranks):
        who = f"{rank},n{rank // 2},{rank * stages // ranks}"
        times = ((step, compute_s(rank, step) * draw.lognormvariate(0, 0.03)) for step in range(steps))
        rows = "".join(f"{who},{step},{step_s * step},{seconds},{work(rank, step)},\n" for step, seconds in times)
        header = "rank,host,stage,step,start,compute_s,work,state\n"
        (folder / f"rank-{rank}-of-{ranks}.{begun}.csv").write_text(f"{header}{rows}{who},,0,,,ended\n")


def told(folder):
    polls = list(islice(RanksFeed(str(folder), FeedOptions(interval_s=1e-3)).polls(), 1000))
    return [flag for poll in polls for flag in poll.flags], [alert for poll in polls for alert in poll.alerts]


def test_the_watch_and_explain_name_the_slow_host_and_the_rank_that_failed(tmp_path):
    assert [train(rank, tmp_path / "run").stdout for rank in range(3)] == ["trained\n"] * 3
    result = jobcast("watch", tmp_path, "--fail-on", "failure")
    assert result.returncode == 3
    assert "rank 1 on n1 is flagged" in result.stdout
    assert "ended in an error: rank 2" in result.stdout
    first = api.explain(tmp_path).findings[0]
    assert (first.kind, first.machine) == ("slow_machine", "n1")


def test_the_training_goes_on_where_nothing_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    result = train(0, tmp_path / "file")
    assert (result.returncode, result.stdout) == (0, "trained\n")
    assert "no longer recorded" in result.stderr


def test_the_training_ends_though_its_disk_hangs(tmp_path):
    hanging = "import pathlib, time; pathlib.Path.mkdir = lambda *a, **k: time.sleep(999)"
    hanging += "; import jobcast; jobcast.ranks.record(1)"
    subprocess.run([sys.executable, "-c", hanging], cwd=tmp_path, timeout=60, check=True)


@pytest.mark.parametrize("ranks", [2, 8])
def test_a_rank_that_turns_a_fifth_slower_is_named_within_twenty_steps_with_its_cost(tmp_path, ranks):
    write_ranks(tmp_path, lambda rank, step: 1.2 if rank == 1 and step >= 60 else 1, ranks=ranks)
    (flag,), alerts = told(tmp_path)
    assert (flag.task, flag.machine, alerts) == ("rank 1", "n0" if ranks > 2 else "rank 1", [])
    assert 60 < flag.time / 2 < 80
    (finding,) = api.explain(tmp_path).findings
    assert 0.13 * 60 < finding.saves_s.median < 0.23 * 60


def test_a_healthy_job_is_left_alone_and_so_is_an_earlier_run_in_its_folder(tmp_path):
    write_ranks(tmp_path, lambda rank, step: 1 + rank)
    write_ranks(tmp_path, lambda rank, step: 1, steps=2000, begun=2)
    assert told(tmp_path) == ([], [])
    assert not api.explain(tmp_path).findings


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("uneven_stages", {"compute_s": lambda rank, step: 1.6 if rank >= 6 else 1, "stages": 4}),
        ("uneven_batches", {"compute_s": lambda rank, step: random.Random(1000 * rank + step).uniform(0.5, 1.5)}),
        ("uneven_batches", {"compute_s": lambda rank, _: 1 + (rank == 3), "work": lambda rank, _: 1 + (rank == 3)}),
    ],
)
def test_uneven_work_blames_no_machine(tmp_path, kind, shape):
    write_ranks(tmp_path, **shape)
    flags, (alert,) = told(tmp_path)
    assert not flags
    assert alert.evidence.startswith(kind.replace("_", " "))
    assert [each.kind for each in api.explain(tmp_path).findings] == [kind]


def test_a_hosts_jitter_is_not_uneven_batches_unless_the_work_shows_it(tmp_path):
    def compute_s(rank, step):
        return 0.04 + random.Random(1000 * rank + step).expovariate(1 / 0.005)

    write_ranks(tmp_path, compute_s, steps=400, step_s=0.055)
    assert told(tmp_path) == ([], [])
    assert not api.explain(tmp_path).findings
    write_ranks(tmp_path, compute_s, steps=400, step_s=0.055, work=compute_s)
    assert [alert.evidence.partition(":")[0] for alert in told(tmp_path)[1]] == ["uneven batches"]


def test_a_passing_load_on_the_hosts_is_not_told_as_uneven_batches(tmp_path):
    write_ranks(tmp_path, lambda rank, step: 1 + (50 <= step < 100 and step % 8 == rank), steps=200)
    assert told(tmp_path) == ([], [])


def test_a_trace_of_operations_counts_only_compute(tmp_path):
    rows = [
        {"rank": rank, "step": step, "optype": optype, "start_ts": start, "duration": seconds}
        for rank, compute_s in enumerate([2.0, 1.0, 1.0, 1.0])
        for step in range(30)
        for optype, start, seconds in (("forward-compute", 0.0, compute_s), ("all-reduce", compute_s, 2.5 - compute_s))
    ]
    pl.DataFrame(rows).write_parquet(tmp_path / "trace.parquet")
    (finding,) = api.explain(tmp_path / "trace.parquet").findings
    assert finding.machine == "rank 0"
    assert "costs 40% of the job's time" in finding.evidence
