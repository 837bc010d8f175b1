"""One scene, as real releases told it through their commands and each version of slurmrestd's API."""

import pytest
from polars.testing import assert_frame_equal

from jobcast.core.cluster import Hardware, Limits, Qos
from tests.support.slurm_recordings import recorded_ways, replay


@pytest.fixture(scope="module", params=recorded_ways(), ids=lambda way: f"{way[0]}-{way[1] or 'commands'}")
def way(request):
    return request.param


@pytest.fixture(scope="module")
def told(way):
    return replay(*way)


def test_jobs_are_read(told):
    cluster, _ = told
    queue = cluster.queue
    assert cluster.notes == ()
    assert queue.select("job", "state", "blocker").rows() == [
        ("1", "completed", None),
        ("2", "running", None),
        ("3", "pending", "queued"),
        *((f"4_{task}", "pending", "dependency") for task in range(1, 6)),
        ("5", "pending", "held"),
        ("6+0", "pending", "queued"),
        ("6+1", "pending", "queued"),
        ("8", "pending", "queued"),
        ("9", "running", None),
    ]
    jobs = queue.rows_by_key("job", named=True, unique=True)
    assert [job for job in jobs if jobs[job]["exclusive"]] == ["2", "5"]
    assert (jobs["2"]["hosts"], jobs["3"]["name"], jobs["3"]["constraint"]) == (["c1", "c2"], "a|b\nc", "amd")
    assert [jobs["4_5"][name] for name in ("throttle", "gpus", "gpu_type", "user")] == [2, 2, "a100", "mail"]
    assert (jobs["5"]["estimate"], jobs["6+1"]["leader"], jobs["6+0"]["whole_cores"]) == (None, "6", True)
    assert jobs["8"]["start_by"] - jobs["8"]["submit"] == pytest.approx(110 * 60, abs=2)
    assert [jobs["9"][name] for name in ("suspended", "shards", "hosts")] == [True, 2, None]


def test_nodes_partitions_and_reservations_are_read(told, way):
    cluster, _ = told
    nodes, partitions = {node.name: node for node in cluster.nodes}, cluster.partitions
    assert nodes["c2"].hardware == Hardware(8, 16000, (), frozenset({"amd"}), cpus_per_core=2)
    assert nodes["g2"].hardware == Hardware(8, 16000, (("v100", 2),), frozenset({"amd"}), shards=8)
    assert [name for name in nodes if not nodes[name].up] == ["g2"]
    assert [(one.hosts, one.end - one.start) for one in cluster.reservations] == [({"c1"}, 3600)]
    assert (partitions["short"].longest_s, partitions["short"].default_limit_s) == (1800, 600)
    urgent = partitions["urgent"]
    assert (urgent.most_memory_per_cpu_mb, partitions["whole"].qos) == (2000, "limited")
    assert [urgent.accounts.admits("biology"), urgent.job_qos.admits("limited")] == [False, False]
    if way[1] != 38:  # It does not tell.
        assert [name for name in partitions if partitions[name].whole_nodes] == ["whole"]
    if way[1] is None or way[1] >= 45:  # Earlier versions do not tell the cluster's settings.
        assert (urgent.preempts, urgent.tier, partitions["short"].is_default) == (True, 9, True)
        assert (urgent.default_memory_per_cpu_mb, cluster.settings.max_task_index) == (1000, 60000)
    if way[1] is None:
        assert (partitions["whole"].default_cpus_per_gpu, partitions["whole"].default_memory_per_gpu_mb) == (3, 3000)


def test_limits_are_read(told):
    policies = told[0].policies
    limits = Limits(
        longest_s=26 * 3600,
        per_job={"cpus": 9, "memory_mb": 2048},
        least_per_job={"cpus": 2},
        per_user={"jobs": 4, "submitted": 15, "nodes": 3, "gpus:v100": 0},
        per_account={"jobs": 5, "submitted": 16, "cpus": 11},
        in_all={"jobs": 6, "cpus": 12},
    )
    assert policies.qos["strict"] == Qos(limits, True, True, True)
    account = policies.associations["limited", "", ""]
    assert (account.limits.per_user, account.default_qos) == ({"jobs": 8, "submitted": 17}, "strict")
    assert account.limits.in_all == {"cpus": 13, "jobs": 14, "submitted": 18}
    assert [policies.default_accounts[user] for user in ("games", "nobody")] == ["physics", "limited"]


def test_every_way_tells_the_same_as_the_commands(told, way):
    (cluster, ended), (expected, expected_ended) = told, replay(way[0], None)
    moving = ("priority", "estimate", "reason", "explanation", "suspended_s")
    assert_frame_equal(cluster.queue.drop(moving), expected.queue.drop(moving))
    assert (cluster.nodes, cluster.policies) == (expected.nodes, expected.policies)
    assert ended["job"].to_list() == ["1"]
    assert_frame_equal(ended, expected_ended)
