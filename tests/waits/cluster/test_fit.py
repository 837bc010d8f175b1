from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobcast.core.cluster import Access, Association, Limits, Policies, Qos
from jobcast.core.node_features import satisfies
from jobcast.core.reasons import ReasonKind
from jobcast.core.requests import Request
from jobcast.waits.cluster.fit import Misfit, Placement, place
from jobcast.waits.cluster.index import ClusterIndex
from tests.support.clusters import HOUR, cluster

POLICIES = Policies(
    qos={
        "normal": Qos(),
        "small": Qos(Limits(longest_s=1200, per_job={"cpus": 4}, per_user={"gpus:a100": 1})),
        "wide": Qos(Limits(per_job={"cpus": 12}, least_per_job={"nodes": 2})),
        "boss": Qos(Limits(per_job={"cpus": 12}), overrides_partition_qos=True, lifts_partition_time=True),
        "secret": Qos(),
    },
    associations={
        ("science", "", ""): Association(Limits(in_all={"cpus": 14})),
        ("physics", "", ""): Association(parent="science"),
        ("physics", "ada", ""): Association(qos=frozenset({"normal", "small", "wide", "boss"}), default_qos="normal"),
    },
    default_accounts={"ada": "physics"},
)


def outcome(partition="short", changes=None, down=(), **request):
    site = cluster(policies=POLICIES, down=down)
    return place(ClusterIndex(site), Request(**request), replace(site.partitions[partition], **changes or {}))


def test_defaults_are_filled_in():
    assert outcome(cpus=12, user="ada") == Placement("short", "physics", "normal", 600, 12, 2, 0, 12000)


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({"cpus": 8, "memory_per_cpu_mb": 4000}, (8, 2, 0, 32000)),
        ({"nodes": 2, "tasks_per_node": 3, "cpus_per_task": 2}, (12, 2, 0, 12000)),
        ({"cpus": 10, "cpus_per_task": 5, "memory_per_node_mb": 0}, (10, 2, 0, 32000)),
        ({"partition": "gpu", "gpus": 5}, (2, 2, 5, 2000)),
        ({"partition": "gpu", "nodes": 2, "gpus_per_node": 2, "memory_per_gpu_mb": 100}, (2, 2, 4, 400)),
    ],
)
def test_totals_follow_from_the_spread_over_nodes(request_, expected):
    placement = outcome(**request_)
    assert (placement.cpus, placement.nodes, placement.gpus, placement.memory_mb) == expected


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ({"limit_s": 5 * HOUR}, "the partition allows at most 4 h"),
        ({"cpus": 17}, "it has only 16 CPUs for such a job"),
        ({"cpus": 9, "most_nodes": 1}, "it has only 8 CPUs on 1 node for such a job"),
        ({"cpus": 15, "cpus_per_task": 5}, "it has only 10 CPUs for such a job"),
        ({"cpus_per_task": 9}, "a node there has at most 8 CPUs"),
        ({"nodes": 3}, "it has only 2 nodes for such a job"),
        ({"nodes": 2, "constraint": "amd"}, "it has only 1 node for such a job"),
        ({"constraint": "arm"}, "no node there matches arm"),
        ({"memory_per_node_mb": 20000}, "a node there has at most 15.6 GB of memory"),
        ({"gpus": 1}, "no node there has GPUs"),
        ({"partition": "gpu", "gpus": 3, "gpu_type": "v100"}, "it has only 2 v100 GPUs for such a job"),
        ({"changes": {"most_nodes": 1}, "cpus": 9}, "the partition allows a job at most 1 node"),
        ({"changes": {"takes_jobs": False}}, "the partition takes no new jobs"),
        ({"changes": {"groups": Access(frozenset({"staff"}))}, "groups": frozenset({"users"})}, "other groups"),
        ({"changes": {"accounts": Access(denied=frozenset({"science"}))}, "user": "ada"}, "other accounts"),
        ({"changes": {"job_qos": Access(frozenset({"wide"}))}}, "does not take QOS normal; it takes wide"),
        ({"user": "ada", "account": "biology"}, "may not use the account"),
        ({"user": "ada", "qos": "secret"}, "the account may not use QOS secret"),
        ({"user": "ada", "cpus": 16}, "the site allows the account at most 14 CPUs"),
        ({"qos": "small", "limit_s": HOUR}, "QOS small allows at most 20 min"),
        ({"qos": "small", "cpus": 5}, "QOS small allows a job at most 4 CPUs"),
        ({"qos": "wide"}, "QOS wide is for jobs of at least 2 nodes"),
        ({"qos": "wide", "cpus": 10, "changes": {"qos": "small"}}, "QOS small allows a job at most 4 CPUs"),
        ({"partition": "gpu", "qos": "small", "gpus": 2, "gpu_type": "a100"}, "one user at most 1 a100 GPU"),
    ],
)
def test_a_misfit_says_why(request_, reason):
    misfit = outcome(**request_)
    assert reason in str(misfit.reason)
    assert misfit.lasting


def test_a_qos_can_override_the_partition():
    assert isinstance(outcome(qos="boss", cpus=10, changes={"qos": "small"}), Placement)
    assert outcome(qos="boss", limit_s=99 * HOUR).limit_s == 99 * HOUR


def test_an_account_inherits_access_from_its_parent():
    assert isinstance(outcome(user="ada", changes={"accounts": Access(frozenset({"science"}))}), Placement)


def test_nodes_that_are_down_hold_a_job_back_only_for_now():
    assert isinstance(outcome(cpus=8, down=["c1"]), Placement)
    assert outcome(cpus=9, down=["c1"]).lasting is False
    assert outcome(changes={"starts_jobs": False}) == Misfit("short", ReasonKind.PARTITION_DOWN(), lasting=False)


@given(st.integers(1, 20), st.integers(0, 7))
def test_a_job_fits_exactly_when_the_partition_has_enough(cpus, gpus):
    assert isinstance(outcome("gpu", cpus=cpus, gpus=gpus), Placement) == (cpus <= 16 and gpus <= 6)


@pytest.mark.parametrize(
    ("constraint", "holds"),
    [
        ("a", True),
        ("a&x", False),
        ("a,b", True),
        ("x|b", True),
        ("a|b&x", False),
        ("a|(b&x)", True),
        ("[x|a]", True),
        ("[a*2&x*4]", True),
        ("[(a&x)*2&y*4]", False),
        ("a&!b", False),
        ("!(x|y)", True),
    ],
)
def test_constraints_are_read_as_slurm_reads_them(constraint, holds):
    assert satisfies(frozenset("ab"), constraint) is holds
