import heapq
import json
import random
import re

import polars as pl
import pytest

from jobcast import InputError, TaskSet, explain
from jobcast.core.tasks import task_table
from jobcast.reports.explanation import Story
from jobcast.synthetic.pipeline import synthetic_pipeline
from tests.support.command import assert_refused, jobcast
from tests.support.runs import sacct, spark_log, spark_stage

GIB = 2**30


def path_of(found):
    return {
        kind: round(seconds) for kind, seconds in found.critical_path.group_by("kind").agg(pl.sum("seconds")).rows()
    }


def first_of(found):
    return found.findings[0].kind, found.findings[0].stage


def table(durations_s, slots, *, job="j", machines=8, slow=1.0, **metrics):
    free, rows = [(0.0, slot % machines) for slot in range(slots)], []
    for task, duration_s in enumerate(durations_s):
        start, machine = free[0]
        rows.append((job, str(task), start, start + duration_s * (slow if machine == 0 else 1), f"m{machine}"))
        heapq.heapreplace(free, (rows[-1][3], machine))
    tasks = pl.DataFrame(rows, ["job", "task", "start", "end", "machine"], orient="row")
    return TaskSet("test", task_table(tasks.with_columns(**{name: pl.Series(each) for name, each in metrics.items()})))


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    (path := tmp_path_factory.mktemp("run") / "trace.txt").write_text(synthetic_pipeline())
    return path


def test_a_healthy_application_is_told_so_with_its_length_on_other_slots(tmp_path):
    stages = spark_stage(0, 2, [20] * 32, slots=8), spark_stage(1, 82, [20] * 16, slots=8, parents=[0])
    found = explain(spark_log(tmp_path / "log", *stages))
    assert (found.findings, found.outcome, found.dependencies) == ((), "it succeeded", "recorded")
    assert (found.wall_s, found.idle_s, path_of(found)) == (122, 2, {"idle": 2, "running": 120})
    assert found.simulated_s == pytest.approx({"as_run": 122, "half_slots": 242, "twice_slots": 62})


@pytest.mark.parametrize(
    ("kind", "stage", "real_gain_s"),
    [
        ("too_few_tasks", {"durations_s": [120, 120]}, 90),
        ("data_skew", {"durations_s": [20] * 7 + [180], "records": [100] * 7 + [900]}, 140),
        ("data_skew", {"durations_s": [120] * 2 + [0.05] * 14, "records": [100] * 2 + [0] * 14, "slots": 8}, 90),
        ("out_of_memory", {"durations_s": [60] * 8, "failing": [3]}, 60),
    ],
)
def test_a_stages_trouble_comes_first_with_its_gain(tmp_path, kind, stage, real_gain_s):
    found = explain(spark_log(tmp_path / "log", spark_stage(0, 0, [10] * 8, "read"), spark_stage(1, 10, **stage)))
    assert [(each.kind, each.stage) for each in found.findings] == [(kind, "stage-1.0")]
    low, median, high = found.findings[0].saves_s
    assert low < real_gain_s < high
    assert median == pytest.approx(real_gain_s, rel=0.15)


def test_a_tail_beside_a_longer_stage_gains_nothing_and_the_drivers_pause_does(tmp_path):
    hidden = spark_stage(0, 0, [10] * 5 + [200], "hidden", records=[1] * 5 + [20])
    stages = hidden, spark_stage(1, 0, [300] * 8, "long"), spark_stage(2, 400, [10] * 14)
    found = explain(spark_log(tmp_path / "log", *stages, cores=14))
    assert [each.kind for each in found.findings] == ["idle"]
    parts = found.critical_path.select("stage", "kind", "seconds").rows()
    assert parts == [("stage-1.0", "running", 300), (None, "idle", 100), ("stage-2.0", "running", 10)]


@pytest.mark.parametrize(("executor_after_s", "kinds"), [(0, ["idle"]), (195, [])])
def test_the_wait_for_a_first_executor_is_not_promised_as_a_gain(tmp_path, executor_after_s, kinds):
    found = explain(spark_log(tmp_path / "log", spark_stage(0, 200, [20] * 8), executor_after_s=executor_after_s))
    assert (found.idle_s, [each.kind for each in found.findings]) == (200, kinds)


def test_empty_partitions_and_a_cold_first_wave_are_no_stragglers(tmp_path):
    cold = spark_stage(0, 0, [9] * 4 + [2] * 20, slots=4)
    uneven = spark_stage(1, 19, [60] * 10 + [0.05] * 30, records=[5] * 10 + [0] * 30, slots=4)
    found = explain(spark_log(tmp_path / "log", cold, uneven, cores=4))
    assert found.stragglers.is_empty()
    assert "tasks 0 to 3 of stage-0.0" in found.remarks[0]
    assert found.remarks[1] == "30 of the 40 partitions of stage-1.0 are empty"


def test_suspended_time_makes_no_straggler(tmp_path):
    rows = [(f"7_{n}", 0, 600 + 3000 * (n < 3), {"Suspended": "00:50:00" if n < 3 else "00:00:00"}) for n in range(12)]
    found = explain(sacct(tmp_path / "sacct", *rows))
    assert (len(found.stragglers), found.usage["task_s"]) == (0, 7200)


@pytest.mark.parametrize("seed", range(8))
def test_the_path_adds_up_and_the_simulator_agrees_with_a_scheduler(seed):
    draw = random.Random(seed)
    slots, count = draw.randint(2, 40), draw.choice([100, 300, 9000])
    durations_s = [draw.lognormvariate(4, 0.3) for _ in range(count)]
    found, twice = explain(table(durations_s, slots)), table(durations_s, 2 * slots).tasks["end"].max()
    assert found.critical_path["seconds"].sum() == pytest.approx(found.wall_s)
    assert found.simulated_s["as_run"] == pytest.approx(found.wall_s, rel=0.03)
    assert found.simulated_s["twice_slots"] == pytest.approx(twice, rel=0.08)


def test_a_machine_is_blamed_when_slow_and_not_by_chance():
    for seed in range(10):
        draw = random.Random(seed)
        durations_s = [draw.lognormvariate(4, 0.25) for _ in range(240)]
        assert explain(table(durations_s, 16)).slow_machines.is_empty()
        assert explain(table(durations_s, 16, slow=1.5)).slow_machines["machine"].to_list() == ["m0"]


def test_the_same_work_done_slowly_is_put_down_to_what_it_waited_for_and_unknown_metrics_are_ranked():
    metrics = {"cpu_time_s": [90.0] * 20, "stage_in_s": [5.0] * 19 + [30.0], "odd": [1.0] * 17 + [9.0, 1.0, 1.0]}
    metrics["cpu_time_s"][17] = 270.0
    found = explain(table([100] * 17 + [300, 145, 140], 20, **metrics)).stragglers
    assert found["cause"].to_list() == [None, "processor", "io"]
    assert found["metrics"][0][0] == "has 9 times the median odd"


def test_misses_of_the_page_cache_are_no_data_skew():
    found = explain(table([100] * 9 + [300], 10, disk_read_bytes=[1e6] * 9 + [1e10], read_bytes=[1e10] * 10))
    assert found.stragglers["cause"].to_list() == ["io"]


def test_a_pipelines_failures_slow_node_and_requests(trace):
    found = explain(trace)
    assert {"out_of_memory", "slow_machine", "over_requested"} <= {each.kind for each in found.findings}
    assert [each.saves_s.median for each in found.findings] == sorted(each.saves_s.median for each in found.findings)[
        ::-1
    ]
    assert found.slow_machines["machine"].to_list() == ["node3"]
    assert found.failures.select("stage", "kind", "message", "never_succeeded").rows() == [
        ("ALIGN", "memory", "exit code 137", 0)
    ]
    assert sum(path_of(found).values()) == pytest.approx(found.wall_s, abs=2)
    requests = {each.stage: each for each in found.requests}
    assert (requests["TRIM"].cpus, requests["ALIGN"].cpus) == (2, 7)
    assert requests["TRIM"].memory_bytes < 2 * GIB < 16 * GIB < requests["ALIGN"].memory_bytes < 24 * GIB
    block = re.search(r"withName: 'TRIM' \{\n(.*?)\n    \}", found.config, re.DOTALL)[1]
    assert f"memory = {{ {requests['TRIM'].memory_bytes >> 20}.MB * (" in block
    assert "cpus = 2" in block


def test_a_kill_without_evidence_is_not_put_down_to_memory_and_neither_raises_nor_cuts_it(tmp_path):
    asked = {"ReqMem": "4G", "Timelimit": "01:00:00", "MaxRSS": "1G", "ExitCode": "0:0"}
    killed = asked | {"State": "FAILED", "ExitCode": "137:0"}
    rows = [(f"7_{n}", 0, 600, asked) for n in range(6)] + [("7_6", 0, 60, killed)]
    found = explain(sacct(tmp_path / "sacct", *rows))
    assert found.failures["kind"].to_list() == ["killed"]
    assert "out_of_memory" not in {each.kind for each in found.findings}
    assert found.requests[0].memory_bytes == 4 * GIB
    rows += [("7_7", 0, 60, killed | {"MaxRSS": "3.9G"}), ("7_8", 0, 3600, killed)]
    assert set(explain(sacct(tmp_path / "sacct", *rows)).failures["kind"]) == {"killed", "memory", "time_limit"}


def test_an_arrays_kills_raise_its_requests_and_several_processes_are_left_alone(tmp_path):
    asked = {"ReqMem": "4G", "Timelimit": "01:00:00", "AllocCPUS": 8, "TotalCPU": "00:09:00"}
    rows = [(f"7_{n}", 0, 600, asked | {"MaxRSS": "1G"}) for n in range(6)]
    rows += [("7_6", 0, 60, asked | {"State": "OUT_OF_MEMORY"}), ("7_7", 0, 3600, asked | {"State": "TIMEOUT"})]
    rows += [("8", 0, 600, asked | {"JobName": "mpi", "NTasks": 8, "MaxRSS": "100M"})]
    found = explain(sacct(tmp_path / "sacct", *rows))
    assert found.outcome == "2 tasks failed for good"
    assert {"out_of_memory", "time_limit"} <= {each.kind for each in found.findings}
    assert [(each.stage, each.cpus, each.memory_bytes, each.risk is None) for each in found.requests] == [
        ("7", 1, 8 * GIB, True),
        ("8", None, None, False),
    ]
    assert "#SBATCH --cpus-per-task=1\n#SBATCH --mem=8192M\n#SBATCH --time=2:00:00\n" in found.config


def test_any_log_of_jobs_makes_a_run(tmp_path):
    rows = [f"7[{n}].pbs,2026-01-01T00:00:00Z,2026-01-01T01:00:00Z,2026-01-01T01:10:00Z" for n in range(4)]
    (log := tmp_path / "jobs.csv").write_text("\n".join(["job,submit,start,end", *rows, ""]))
    found = explain(log)
    assert (found.stages.select("stage", "attempts").rows(), path_of(found)) == (
        [("7", 4)],
        {"queueing": 3600, "running": 600},
    )
    assert first_of(found) == ("queueing", None)


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        ({"durations_s": [31] * 8}, None),
        ({"durations_s": [60] * 8}, "slower_work"),
        ({"durations_s": [60] * 8, "records": [20] * 8}, "more_work"),
        ({"durations_s": [30] * 8, "failing": range(4)}, "failures"),
    ],
)
def test_stages_are_compared_though_their_ids_shift(tmp_path, later, cause):
    def log(name, first, **stage):
        stages = spark_stage(first, 0, [10] * 8, "a"), spark_stage(first + 1, 10, **{"records": [10] * 8} | stage)
        return spark_log(tmp_path / name, *stages)

    compared = explain(log("later", 1, **later), baseline=log("earlier", 0, durations_s=[30] * 8)).comparison
    assert compared.alike == (cause is None)
    assert compared.stages.select("stage", "cause").rows() == [("stage-2.0", cause), ("stage-1.0", None)]


def test_a_longer_queue_and_slower_storage_are_told_from_the_baseline(tmp_path):
    def array(job, start, ran):
        return sacct(tmp_path / job, *((f"{job}_{n}", start, ran, {"TotalCPU": "00:09:00"}) for n in range(8)))

    earlier = array("7", 0, 600)
    assert explain(array("8", 3000, 600), baseline=earlier).comparison.stages["cause"].item() == "queueing"
    slower = explain(array("9", 0, 1800), baseline=earlier)
    assert (slower.findings[0].kind, slower.findings[0].saves_s.median) == ("io", pytest.approx(1200))


def test_a_trace_without_clock_times_says_what_it_cannot_tell(tmp_path):
    rows = [f"{n}\tALIGN (s{n})\tCOMPLETED\t1m" for n in range(9)]
    (trace := tmp_path / "trace.txt").write_text("\n".join(["task_id\tname\tstatus\trealtime", *rows, ""]))
    found = explain(trace)
    assert (found.wall_s, found.idle_s, len(found.critical_path), found.usage["task_s"]) == (None, None, 0, 540)
    assert "add submit, start, complete, hostname, cpus, memory, time, %cpu, peak_rss, rchar to" in found.notes[0]


def test_only_the_fields_that_a_trace_lacks_are_asked_for(tmp_path, trace):
    pl.read_csv(trace, separator="\t", infer_schema=False).drop("hostname").write_csv(tmp_path / "t", separator="\t")
    assert explain(tmp_path / "t").notes[0].endswith("slow machines. Next time, add hostname to trace.fields")


def test_headings_tell_findings_of_one_kind_apart_and_call_a_job_a_job(tmp_path):
    ends = [("COMPLETED", 0)] * 4 + [("FAILED", 137), ("FAILED", 1)]
    rows = [(f"5_{n}", 600 + 60 * n, 60, {"State": end, "ExitCode": f"{code}:0"}) for n, (end, code) in enumerate(ends)]
    story = Story(explain(sacct(tmp_path / "sacct", *rows)))
    assert {each["title"] for each in story.changes()} == {
        *("Queueing:", "Queueing (with no task running):"),
        *("Failures (killed) in job 5:", "Failures (error) in job 5:"),
    }
    assert story.changes()[0]["gain"].startswith("a fix saves 5 min (")
    assert story.stages().rows[0][3:5] == ["6 min", "16 min"]
    assert '"on the path" includes queueing' in story.legend()


def test_two_runs_are_not_taken_for_one(tmp_path, trace):
    (other := tmp_path / "other.txt").write_text(synthetic_pipeline(seed=1))
    with pytest.raises(InputError, match="it holds 2 runs"):
        explain([trace, other])
    assert explain(other, baseline=other).comparison.alike


@pytest.mark.slow
def test_the_command_prints_json_and_writes_a_config_and_a_report(tmp_path, trace):
    config, report = tmp_path / "tuned.config", tmp_path / "run.html"
    config.write_text("// Written by jobcast explain. Earlier.")
    done = jobcast("explain", trace, "--json", "--config", config, "--report", report, "--baseline", trace)
    result = json.loads(done.stdout)
    assert set(result["findings"][0]["saves_s"]) == {"low", "median", "high"}
    assert {"stage", "attempts", "failed", "task_s", "queued_s", "cpu_efficiency"} <= set(result["stages"][0])
    assert result["comparison"]["alike"]
    assert config.read_text() == result["config"]
    assert "<svg" in report.read_text()
    config.write_text("mine")
    assert_refused(jobcast("explain", trace, "--config", config), "will not overwrite", exit_code=2)


@pytest.mark.slow
def test_the_first_screen_tells_of_failures_and_names_stay_text(tmp_path):
    stage = spark_stage(0, 0, [60] * 8, "<b>last\x1b[2J", failing=[1, 2])
    shown = jobcast("explain", spark_log(tmp_path / "log", stage, failed_jobs=1), "--report", tmp_path / "run.html")
    screen = " ".join(" ".join(shown.stdout.splitlines()[:24]).split())
    for words in ("8 tasks in 1 stage took 2 min; 1 job failed", "2 ran out of memory", "spark.executor.memory=2g"):
        assert words in screen
    assert "\x1b" not in shown.stdout
    assert "&lt;b&gt;last" in (tmp_path / "run.html").read_text()


def test_requests_and_metrics_that_are_not_finite_are_unknown():
    odd = {"cpus": [0.0, 1, None, float("inf"), 1, 1], "cpu_time_s": [1.0, None, float("inf"), 1, 2, 3]}
    found = explain(table([9] * 5 + [90], 6, **odd))
    assert (found.simulated_s["as_run"], found.usage["cpu_s"]) == (pytest.approx(90), 7)
