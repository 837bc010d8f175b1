"""Values that the recorded scene lacks: other sites' hardware, odd names, vast arrays and damaged replies."""

import math

import pytest

from jobcast.backends.slurm import scontrol, squeue
from jobcast.backends.slurm.hostlists import expand_hosts
from jobcast.backends.slurm.sacctmgr import parse_policies
from jobcast.core.cluster import Hardware, Limits, Settings

END = "\x1ef00d"


def line(**values):
    plain = {"job": "7", "number": "7", "array": "7", "state": "PENDING", "submit": "1800000000", "name": "run"}
    plain |= {"eligible": "1800000001", "cpus": "2", "nodes": "2", "task_count": "6", "limit": "1-00:00:00"}
    return squeue.SEPARATOR.join((plain | values).get(name, "N/A") for name in squeue.FIELDS.values()) + f"{END}\n"


def queue(*lines, version="24.11.5"):
    jobs, notes = squeue.parse_squeue("".join(lines), END, version)
    assert notes == []
    return jobs


def test_an_empty_queue_has_no_rows():
    assert queue().is_empty()


@pytest.mark.parametrize(
    ("values", "gpus", "gpu_type"),
    [
        ({"per_node": "gpu:2"}, 4, None),
        ({"per_node": "gres:gpu:a100:2"}, 4, "a100"),
        ({"per_node": "gres/gpu:a100:2,gres/tmp:10G"}, 4, "a100"),
        ({"per_node": "gres/gpu"}, 2, None),
        ({"per_job": "gres/gpu:h100=3"}, 3, "h100"),
        ({"per_task": "cpu=4,gres/gpu=1"}, 6, None),
        ({"tres": "cpu=2,mem=1G,node=2,gres/gpu=8,gres/gpumem=80G", "per_node": "gres/gpu:4"}, 8, None),
        ({"tres": "cpu=2,mem=1G,node=2"}, 0, None),
    ],
)
def test_gpus_are_found_however_a_release_spells_them(values, gpus, gpu_type):
    assert queue(line(**values)).select("gpus", "gpu_type").row(0) == (gpus, gpu_type)


@pytest.mark.parametrize(("tasks", "estimated"), [("1-8", "7_8"), ("1-30", "7_20")])
def test_an_older_releases_estimate_for_an_array_is_that_of_the_last_task_that_it_planned(tasks, estimated):
    jobs = queue(line(job=f"7_[{tasks}]", tasks=tasks, start="1800000500"), version="22.05.8")
    assert jobs.drop_nulls("estimate")["job"].to_list() == [estimated]


def test_a_folded_array_becomes_its_tasks():
    jobs = queue(
        line(job="7_[4-10:3,12%2]", tasks="4-10:3,12%2", start="1800000500"),
        line(job="7_1", number="8", tasks="1", state="RUNNING", start="1800000002", end="1800086402", machine="c[1-2]"),
    )
    assert jobs["job"].to_list() == ["7_1", "7_4", "7_7", "7_10", "7_12"]
    assert jobs["throttle"].to_list() == [2] * 5
    assert jobs["estimate"].to_list() == [None, 1800000500, None, None, None]
    assert jobs.select("start", "end", "hosts").rows()[:2] == [(1800000002, None, ["c1", "c2"]), (None, None, None)]


def test_a_vast_array_is_cut_short_and_says_so():
    jobs, (note,) = squeue.parse_squeue(line(tasks="1-8,20-4000000"), END, "")
    assert (jobs.height, "first 100,000" in note) == (100_000, True)


def test_a_job_cancelled_while_pending_has_no_start():
    cancelled = line(state="CANCELLED", start="1800000009", end="1800000009", machine="")
    assert queue(cancelled).select("start", "end").row(0) == (None, 1800000009)


def test_a_name_cannot_pass_for_another_job():
    name = "x\x1e\n" + line(job="8", number="8").replace(END, "\x1e")
    assert queue(line(name=name))["name"].to_list() == [name]


def test_what_cannot_be_read_is_reported():
    jobs, notes = squeue.parse_squeue(line(limit="soon") + f"junk{END}\n" + "cut short", END, "")
    assert jobs["limit_s"].to_list() == [None]
    assert "'soon'" in notes[0]
    assert "2 of squeue's jobs" in notes[1]


@pytest.mark.parametrize(
    ("state", "up"),
    [
        ("MIXED+PLANNED", True),
        ("IDLE+RESERVED+MAINTENANCE", True),
        ("IDLE+CLOUD+POWERED_DOWN", True),
        ("MIXED+CLOUD+NOT_RESPONDING+POWERING_UP", True),
        ("DOWN+CLOUD+POWERED_DOWN+NOT_RESPONDING", False),
        ("MIXED+DRAIN", False),
        ("IDLE+NOT_RESPONDING", False),
        ("IDLE*", False),
        ("FUTURE", False),
    ],
)
def test_only_nodes_that_take_jobs_are_up(state, up):
    (node,) = scontrol.parse_nodes(f"NodeName=n1 CPUTot=4 State={state} Reason=was State=DOWN [root@1]\n")
    assert node.up is up


def test_a_node_offers_what_is_not_set_aside():
    (node,) = scontrol.parse_nodes(
        "NodeName=n1 CPUAlloc=3 CPUEfctv=62 CPUTot=64 AvailableFeatures=a,b OS=Linux 5.14 #1 SMP RealMemory=9000 "
        "Gres=gpu:h100:4(S:0,2-3),gpu:1g.10gb:7(S:1),shard:h100:16 MemSpecLimit=1000 State=MIXED Partitions=x,y "
        "AllocTRES=cpu=3,gres/gpu=2\n"
    )
    assert node.hardware == Hardware(62, 8000, (("1g.10gb", 7), ("h100", 4)), frozenset("ab"), shards=16)
    assert (node.partitions, node.busy_cpus, node.busy_gpus) == ({"x", "y"}, 3, 2)


PARTITION = (
    "PartitionName=big AllowGroups=ALL DenyAccounts=guests AllowQos=a,b Default=NO QoS=cap DefaultTime=NONE "
    "MaxNodes=UNLIMITED MaxTime=UNLIMITED AllocNodes=ALL NodeSets=ALL Nodes=n[1-4] OverSubscribe=FORCE:2 "
    "PreemptMode=REQUEUE State=DRAIN TotalCPUs=32 TotalNodes=4 DefMemPerNode=UNLIMITED TRES=cpu=32,mem=8G,gres/gpu=8\n"
)


def test_a_partition_is_read_with_the_clusters_defaults():
    big = scontrol.parse_partitions(PARTITION, Settings("oak", default_memory_per_cpu_mb=500))["big"]
    assert (big.takes_jobs, big.starts_jobs, big.preempts, big.jobs_per_cpu) == (False, True, True, 2)
    assert (big.longest_s, big.default_limit_s, big.default_memory_per_cpu_mb, big.qos) == (math.inf, None, 500, "cap")
    assert [big.accounts.admits("guests"), big.accounts.admits("x"), big.job_qos.admits("c")] == [False, True, False]


def test_hidden_nodes_are_taken_to_be_the_mean_of_their_partition():
    visible = scontrol.parse_nodes("NodeName=n1 CPUTot=8 State=IDLE Partitions=big\n")
    guesses = scontrol.guess_hidden_nodes(PARTITION, visible)
    assert [node.name for node in guesses] == ["n2", "n3", "n4"]
    assert guesses[0].hardware == Hardware(8, 2048, (("", 2),), guessed=True)


@pytest.mark.parametrize("storage", ["accounting_storage/none", "(null)"])
def test_no_accounting_is_recognised(storage):
    settings = scontrol.parse_settings(f"AccountingStorageType   = {storage}\nClusterName = oak\nPrivateData = a,jobs")
    assert (settings.has_accounting, settings.private) == (False, {"a", "jobs"})


def test_large_limits_are_read_with_their_units():
    qos = "gpu||DenyOnLimit|2-00:00:00|cpu=2K,mem=1.50T,billing=9||||||||||\n"
    found = parse_policies({"qos": qos, "association": "", "user": ""}, Settings("oak")).qos["gpu"]
    assert found.limits == Limits(172800, {"cpus": 2048, "memory_mb": 1.5 * 2**20})


def test_host_lists_are_expanded_with_their_padding():
    assert expand_hosts("a,r[1-2]n[09-10],b[7,9]x") == ["a", "r1n09", "r1n10", "r2n09", "r2n10", "b7x", "b9x"]
    with pytest.raises(ValueError, match="9999"):
        expand_hosts("n[1-99999999999]")
