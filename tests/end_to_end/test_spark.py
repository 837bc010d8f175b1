"""One real application on each major release, watched live, and then read from its event log and a history server."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import polars as pl
import pytest

from jobcast import explain, replay
from jobcast.io.read import read_tasks
from tests.support.command import jobcast
from tests.support.requirements import require
from tests.support.service import serving_watches
from tests.support.spark_cluster import SparkCluster, spark_home
from tests.support.watching import Watching

HUNG_TASK, FAILING_TASK, TASKS = 9, 5, 12
JOIN = {"seed": 1, "tasks": 8, "rounds": 2, "hot_keys": 1, "times": 25, "title": "orders by customer"}
SETTINGS = {
    "spark.master": "local[4,2]",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
    "spark.eventLog.compress": "true",
    "spark.eventLog.rolling.enabled": "true",
}


@pytest.fixture(scope="module", params=[3, 4], ids="Spark {}".format)
def run(request, tmp_path_factory):
    home = spark_home(request.param)
    require(home, f"Java, and pyspark {request.param} installed with --target build/spark-{request.param}")
    record = tmp_path_factory.mktemp("spark") / "live"
    with SparkCluster(home, workers=0) as cluster, ThreadPoolExecutor(1) as beside:
        with (
            cluster.application(SETTINGS) as application,
            serving_watches(record.parent) as (service, to_service),
            Watching(
                f"spark:{application.url}", "--json", "--min-delay=2", "--interval=0.2", "--record", record, *to_service
            ) as live,
        ):
            # The watch leaves out stages that ended before it began, so the first one lasts until it has spoken.
            go = cluster.folder / "go"
            first = beside.submit(application.run, "sleeping", seconds=[0.1] * 4, failing=[0], hanging={0: str(go)})
            release_after(live, "job stage-0.0: task 0 on", go, first)
            release = cluster.folder / "release"
            work = {"seconds": [0.3] * TASKS, "failing": [FAILING_TASK], "hanging": {HUNG_TASK: str(release)}}
            hung = beside.submit(application.run, "sleeping", title="hung", **work)
            release_after(live, f'"job": "stage-1.0", "task": "{HUNG_TASK}"', release, hung)
            application.run("skewed_join", **JOIN)
            # The log is still in progress here.
            post_mortem = replay(application.event_log, min_delay=1, jobs=1).post_mortem
            advised = [setting for each in post_mortem.jobs.filter(cause="data_skew")["settings"] for setting in each]
            application.run("configure", settings=dict(setting.split("=") for setting in advised))
            application.run("skewed_join", **(JOIN | {"rounds": 0}))
            application.stop()
            history = cluster.history_server()
            status = live.end()
            live.served = service.alerts()
        yield SimpleNamespace(
            application=application, live=live, status=status, record=record, post_mortem=post_mortem, history=history
        )


def release_after(watch, words, file, work):
    try:
        watch.wait_for(words, patience_s=240)
    finally:
        file.touch()
    work.result()


def attempts(trace):
    tasks = read_tasks(trace).tasks.filter(pl.col("job").is_in(["stage-0.0", "stage-1.0"]))
    return sorted(tasks.select("job", "task", pl.col("start", "end").round(3), "state", "machine").rows())


def test_a_watch_flags_a_task_while_it_hangs_and_ends_with_the_application(run):
    assert run.status == 0
    (flag,) = [each for each in run.live.flags if (each["job"], each["task"]) == ("stage-1.0", str(HUNG_TASK))]
    assert flag["command"].startswith("executor driver: ")


def test_a_failure_is_told_with_its_kind_by_the_watch_and_by_a_service(run):
    (line,) = [line for line in run.live.remarks if f"job stage-1.0: task {FAILING_TASK} on" in line]
    assert line.endswith("ended in an error: OSError: planted failure\n")
    assert sorted((each["job"], each["task"], each["kind"]) for each in run.live.served) == [
        ("stage-0.0", "0", "error"),
        ("stage-1.0", str(FAILING_TASK), "error"),
    ]


def test_a_watch_sees_what_the_event_log_tells(run):
    logged = attempts(run.application.event_log)
    assert len(logged) == 5 + TASKS + 1
    assert attempts(run.record) == logged


def test_the_post_mortem_names_the_skewed_join_and_what_kept_it_whole(run):
    jobs = run.post_mortem.jobs.to_dicts()
    (join,) = [job for job in jobs if job["cause"] == "data_skew"]
    assert "orders by customer" in join["query"]
    assert 0 < join["lost_s"] < join["slowest_s"]
    assert "under the threshold of 256 MiB" in join["advice"]
    assert any("skewedPartitionThresholdInBytes=" in setting for setting in join["settings"])
    (hung,) = [job for job in jobs if job["job"] == "stage-1.0"]
    assert (hung["task"], hung["query"]) == (str(HUNG_TASK), "hung")
    assert "spark_driver.py" in hung["call_site"]


def test_explain_tells_the_failures_and_simulates_the_length(run):
    found = explain(run.application.event_log)
    assert (
        found.failures.select("kind", "message", "never_succeeded").rows()
        == [("error", "OSError: planted failure", 0)] * 2
    )
    assert found.simulated_s["as_run"] == pytest.approx(found.wall_s, rel=0.1)
    assert explain(run.record).usage["failed"] == 2


def test_a_history_server_tells_the_same_as_the_event_log(run, tmp_path):
    address = f"spark:{run.history()}/history/{run.application.id}/jobs/"
    result = jobcast("watch", address, "--json", "--min-delay=1", "--record", tmp_path / "history")
    assert result.returncode == 0, result.stderr
    assert attempts(tmp_path / "history") == attempts(run.application.event_log)
    flags = {(flag["job"], flag["task"]) for flag in map(json.loads, result.stdout.splitlines())}
    assert ("stage-1.0", str(HUNG_TASK)) in flags
    totals = [read_tasks(trace).samples for trace in (tmp_path / "history", run.application.event_log)]
    for metric in ("shuffle_read_bytes", "shuffle_read_records", "shuffle_write_bytes", "input_records", "cpu_time_s"):
        assert totals[0][metric].sum() == pytest.approx(totals[1][metric].sum())
        assert totals[0][metric].sum() > 0


def test_the_advised_settings_make_spark_split_the_partition(run):
    read = read_tasks(run.application.event_log).samples.filter(pl.col("shuffle_read_records") > 0).sort("time")
    before, after = (stage["shuffle_read_records"] for stage in read.partition_by("job"))
    assert after.sum() >= before.sum()
    assert after.max() < before.max() / 3
