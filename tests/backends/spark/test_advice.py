import pytest

from jobcast.backends.spark.advice import Case, for_cause
from jobcast.core.flags import Cause

MIB = 2**20
SKEW = "spark.sql.adaptive.skewJoin"


def tuned(cause, settings=(), metrics=(), usual=(), **facts):
    facts = {"host": "n7", "hosts": 3, "is_sql": True, "joins": True, "version": "4.0.1", "executor_cores": 4} | facts
    return for_cause(cause, Case(settings=dict(settings), metrics=dict(metrics), usual=dict(usual), **facts))


def skewed(size_mib, settings=(), **facts):
    sizes = {"shuffle_read_bytes": size_mib * MIB}, {"shuffle_read_bytes": 20 * MIB}
    return tuned(Cause.DATA_SKEW, settings, *sizes, **facts)


@pytest.mark.parametrize(
    ("size_mib", "settings", "version", "advised"),
    [
        (900, {}, "3.1.2", {"spark.sql.adaptive.enabled": "true"}),
        (900, {"spark.sql.adaptive.enabled": "FALSE"}, "4.0.1", {"spark.sql.adaptive.enabled": "true"}),
        (900, {f"{SKEW}.enabled": "false"}, "3.5.1", {f"{SKEW}.enabled": "true"}),
        (200, {}, "3.5.1", {f"{SKEW}.skewedPartitionThresholdInBytes": "40m"}),
        (900, {f"{SKEW}.skewedPartitionFactor": "50"}, "3.5.1", {f"{SKEW}.skewedPartitionFactor": "2"}),
        (900, {}, "3.5.1", {"spark.sql.adaptive.forceOptimizeSkewedJoin": "true"}),
        (900, {"spark.sql.adaptive.forceOptimizeSkewedJoin": "true"}, "3.5.1", {}),
    ],
)
def test_a_skewed_join_is_told_what_kept_adaptive_execution_from_splitting_it(size_mib, settings, version, advised):
    assert skewed(size_mib, settings, version=version).settings == advised


@pytest.mark.parametrize("facts", [{"joins": False}, {"is_sql": False}])
def test_skew_outside_a_join_gets_no_adaptive_setting(facts):
    tuning = skewed(200, **facts)
    assert (tuning.settings, "salt" in tuning.text) == ({}, True)


@pytest.mark.parametrize(
    ("size_mib", "usual_mib", "words"),
    [(120, 20, "maxPartitionBytes': '20m"), (900, 100, "gzip"), (60, 0, "row groups")],
)
def test_smaller_splits_are_advised_only_for_files_that_can_be_split(size_mib, usual_mib, words):
    assert words in str(tuned(Cause.DATA_SKEW, {}, {"input_bytes": size_mib * MIB}, {"input_bytes": usual_mib * MIB}))


def test_memory_is_sized_to_a_large_spill_and_goes_where_the_tasks_run():
    spill = {"memory_spill_bytes": 1000 * MIB, "peak_memory_bytes": 200 * MIB, "shuffle_read_bytes": MIB}
    assert tuned(Cause.MEMORY, {"spark.executor.memory": "2048"}, spill).settings == {
        "spark.sql.shuffle.partitions": "1600"
    }
    spill["disk_spill_bytes"] = 1024 * MIB
    assert tuned(Cause.MEMORY, {"spark.executor.memory": "2048"}, spill).settings == {"spark.executor.memory": "9g"}
    assert tuned(Cause.MEMORY, {"spark.master": "local[*]"}).settings == {"spark.driver.memory": "2g"}
    assert tuned(Cause.MEMORY, {}, spill).settings == {"spark.sql.shuffle.partitions": "1600"}


def test_speculation_is_advised_by_release_and_only_where_it_can_work():
    assert tuned(None, version="3.5.1").settings == {"spark.speculation": "true"}
    assert list(tuned(None, {"spark.speculation": "true"}).settings.values()) == ["0.75", "1.5"]
    assert tuned(None, hosts=1).settings == {}


def test_a_host_joins_those_excluded():
    tuning = tuned(Cause.SLOW_MACHINE, {"spark.master": "yarn", "spark.yarn.exclude.nodes": "n1"})
    assert tuning.settings == {"spark.yarn.exclude.nodes": "n1,n7"}
