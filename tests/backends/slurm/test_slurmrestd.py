"""Written replies in the form of API v0.0.40 and later. The end-to-end tests run a real v0.0.38."""

import json
import math

import httpx
import pytest

from jobcast.backends.slurm.slurmrestd import SlurmRest
from jobcast.core.cluster import Policies
from tests.support.samples import SLURM_ACCOUNTED, T0

UNSET = {"set": False, "infinite": False, "number": 0}
INFINITE = UNSET | {"infinite": True}


def given(number):
    return {"set": True, "infinite": False, "number": number}


JOB = {
    "job_id": 5,
    "job_state": ["PENDING", "REQUEUED"],
    "name": "fit",
    "array_job_id": given(5),
    "array_task_id": UNSET,
    "array_task_string": "1-2",
    "array_max_tasks": given(1),
    **dict.fromkeys(("submit_time", "eligible_time"), given(T0)),
    "start_time": given(T0 + 900),
    "time_limit": given(90),
    "node_count": given(2),
    "shared": ["none"],
    "tres_per_node": "gres/gpu:h100:4",
    "tres_req_str": "cpu=8,mem=2G,node=2",
}
PARTITION = {
    "name": "gpu",
    "partition": {"state": ["UP"]},
    "accounts": {"allowed": "", "deny": "guests"},
    "qos": {"allowed": "high", "deny": "", "assigned": "cap"},
    "defaults": {"time": UNSET, "partition_memory_per_cpu": UNSET, "partition_memory_per_node": given(900)},
    "maximums": {
        "time": given(120),
        "nodes": INFINITE,
        "partition_memory_per_node": given(0),
        "oversubscribe": {"jobs": 0, "flags": []},
    },
}
CAP = {"jobs": {"active_jobs": {"per": {"user": given(3), "account": INFINITE}}}}
CAP["tres"] = {"per": {"job": [{"type": "gres", "name": "gpu", "count": 4}]}}
REPLIES = {
    "ping": {"meta": {"slurm": {"release": "25.05.4", "cluster": "oak"}}},
    "jobs": {"jobs": [JOB]},
    "nodes": {"nodes": [{"name": "g1", "state": ["MIXED", "DRAIN"], "cpus": 8, "partitions": ["gpu"]}]},
    "partitions": {"partitions": [PARTITION]},
    "reservations": {"reservations": []},
    "qos": {"qos": [{"id": 2, "name": "cap", "flags": [], "limits": {"max": CAP}}]},
    "users": {"users": [{"name": "ann", "default": {"account": "lab"}}]},
    "associations": {"associations": [{"account": "lab", "user": "ann", "qos": ["cap"]}]},
}


@pytest.fixture
def rest_of(monkeypatch):
    def rest_of(version):
        def get(url, **_):
            url = httpx.URL(url)
            daemon, offered, subject = url.path.strip("/").split("/")
            if offered != f"v0.0.{version}":
                return httpx.Response(404)
            if (daemon, subject) != ("slurmdb", "jobs"):
                return httpx.Response(200, json=REPLIES[subject])
            rest.history_query = dict(url.params)
            return httpx.Response(200, text=json.dumps({"jobs": [SLURM_ACCOUNTED]}))

        monkeypatch.setattr(httpx, "get", get)
        rest = SlurmRest("http://127.0.0.1:1", lambda: "a.b.c")
        return rest

    return rest_of


def test_a_newer_controller_is_read(rest_of):
    rest = rest_of(43)
    cluster = rest.snapshot(rest.settings(), Policies())
    assert (cluster.settings.name, cluster.notes, cluster.nodes[0].up) == ("oak", (), False)
    assert cluster.queue.select("job", "state", "start", "estimate", "throttle", "gpus", "limit_s").rows() == [
        ("5_1", "pending", None, T0 + 900, 1, 8, 5400),
        ("5_2", "pending", None, None, 1, 8, 5400),
    ]
    gpu = cluster.partitions["gpu"]
    assert (gpu.longest_s, gpu.most_nodes, gpu.most_memory_per_node_mb) == (7200, math.inf, math.inf)
    assert (gpu.whole_nodes, gpu.default_memory_per_node_mb, gpu.qos) == (True, 900, "cap")
    assert [gpu.accounts.admits("guests"), gpu.job_qos.admits("low"), gpu.job_qos.admits("high")] == [0, 0, 1]


def test_newer_limits_are_read(rest_of):
    rest = rest_of(43)
    policies = rest.policies(rest.settings())
    limits = policies.qos["cap"].limits
    assert (limits.per_job, limits.per_user, limits.per_account) == ({"gpus": 4}, {"jobs": 3}, {})
    assert (policies.associations["lab", "ann", ""].qos, policies.default_accounts) == ({"cap"}, {"ann": "lab"})


@pytest.mark.parametrize(("version", "flag"), [(39, None), (40, "true"), (43, "true")])
def test_history_is_asked_for_uncut_and_with_every_attempt(rest_of, version, flag):
    """Until v0.0.39 these are always on, and naming them is an error."""
    rest = rest_of(version)
    assert rest.history(rest.settings(), T0, T0 + 900).jobs["start"].to_list() == [T0 + 60]
    assert [rest.history_query.get(name) for name in ("show_duplicates", "disable_truncate_usage_time")] == [flag] * 2
