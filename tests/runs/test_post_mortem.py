import heapq
import json

import polars as pl
import pytest

from jobcast import replay
from jobcast.core.flags import Cause
from jobcast.core.tasks import EXPECTED_SCHEMA, TaskSet, sample_table, task_table
from jobcast.synthetic.tasks import JobPlan, synthetic_tasks
from tests.support.command import jobcast
from tests.support.runs import T0, spark_stage
from tests.support.samples import json_lines


def scheduled(durations_s, slots):
    free, attempts = [0.0] * slots, []
    for duration_s in durations_s:
        attempts.append((free[0], free[0] + duration_s))
        heapq.heapreplace(free, attempts[-1][1])
    return attempts


def examined(durations_s, slots, *, totals=None, **at_start):
    start, end = zip(*scheduled(durations_s, slots), strict=True)
    tasks = pl.DataFrame({"job": "j", "task": list(map(str, range(len(start)))), "start": start, "end": end} | at_start)
    samples = tasks.select("job", "task", time="end").hstack(pl.DataFrame(totals)) if totals else pl.DataFrame()
    expected = pl.DataFrame([("j", len(start))], EXPECTED_SCHEMA, orient="row")
    return replay(TaskSet("test", task_table(tasks), sample_table(samples), expected), jobs=1).post_mortem


def test_an_early_straggler_delays_a_job_by_keeping_its_slot_from_others():
    durations_s = [50, *[10] * 15]
    assert examined(durations_s, 2).jobs.select("stragglers", "excess_s", "delay_s").row(0) == (1, 40, 20)


def test_totals_from_a_tasks_end_explain_it_and_trifles_do_not():
    totals = {"input_bytes": [1e6] * 10 + [6e6, 1e6, 1e6], "gc_time_s": [0.0] * 11 + [30.0, 0.5]}
    found = examined([10] * 10 + [60, 50, 40], 13, totals=totals)
    assert found.stragglers.select("task", "cause", "tail_s").rows() == [
        ("10", "data_skew", 50),
        ("11", "memory", 40),
        ("12", None, 30),
    ]


def test_the_totals_of_a_copy_that_lost_are_not_the_originals():
    names, start, end = list("abcdeff"), [0.0] * 6 + [50.0], [10.0] * 5 + [60.0, 61.0]
    tasks = pl.DataFrame({"job": "j", "task": names, "start": start, "end": end})
    samples = tasks.select("job", "task", time="end", spill_bytes=pl.Series([0] * 5 + [10**9, 0]))
    found = replay(TaskSet("test", task_table(tasks), sample_table(samples)), jobs=1).post_mortem
    assert found.stragglers.select("task", "cause").rows() == [("f", "memory")]


def test_a_cold_worker_excuses_only_its_warming_up():
    found = examined([8, 40, *[2] * 20], 4, warm_up_s=[10, 10, *[0] * 20])
    assert found.stragglers["task"].to_list() == ["1"]
    assert found.notes[0].endswith("warmed up are not counted: 1")


@pytest.mark.parametrize("trouble", [None, Cause.DATA_SKEW, Cause.MEMORY, Cause.IO, Cause.SLOW_MACHINE])
def test_planted_trouble_is_named_and_a_healthy_job_is_left_alone(trouble):
    jobs = synthetic_tasks([JobPlan("j", trouble, tasks=100, samples_per_task=2)], seed=1)
    found = replay(jobs.task_set, model="timeout", jobs=1).post_mortem
    assert sorted(found.stragglers["task"]) == sorted(jobs.planted["task"])
    assert found.jobs["cause"].to_list() == ([trouble] if trouble else [])


@pytest.mark.slow
def test_spark_stages_are_ranked_by_what_the_application_lost(tmp_path):
    events = [
        {"Event": "SparkListenerLogStart", "Spark Version": "3.5.1"},
        *spark_stage(0, 0, [10] * 5 + [300], "hidden"),
        *spark_stage(1, 0, [320] * 6, "long"),
        *spark_stage(2, 320, [10] * 5 + [80], "last"),
    ]
    (log := tmp_path / "log").write_text(json_lines(events))
    jobs = json.loads(jobcast("replay", log, "--json").stdout)["post_mortem"]["jobs"]
    assert [(job["job"], job["delay_s"], job["lost_s"]) for job in jobs] == [
        ("stage-2.0", 70, 70),
        ("stage-0.0", 290, 0),
    ]


def test_a_slow_node_is_named_from_sacct_output(tmp_path):
    rows = ["JobID|Submit|Start|End|State|NodeList"]
    for index in range(24):
        ran_s, node = (2400, "bad") if index % 8 == 0 else (600 + index, f"n{index % 8}")
        rows.append(f"7_{index}|{T0}|{T0}|{T0 + ran_s}|COMPLETED|{node}")
    (log := tmp_path / "sacct.txt").write_text("\n".join(rows) + "\n")
    job = replay(log, jobs=1).post_mortem.jobs.row(0, named=True)
    assert (job["stragglers"], job["cause"], job["advice"]) == (3, "slow_machine", "exclude bad")
    assert job["delay_s"] == 2400 - 623


def test_memory_is_named_from_a_nextflow_trace(tmp_path):
    rows = ["task_id\tname\tstatus\trealtime\tpeak_rss"]
    rows += [f"{number}\tALIGN (s{number})\tCOMPLETED\t1m {number}s\t1 GB" for number in range(1, 10)]
    (trace := tmp_path / "trace.txt").write_text("\n".join([*rows, "10\tALIGN (big)\tCOMPLETED\t9m\t7 GB\n"]))
    assert replay(trace, jobs=1).post_mortem.stragglers.select("job", "task", "cause").rows() == [
        ("ALIGN", "10", "memory")
    ]
