import polars as pl

from jobcast.core.cluster import Association, Hardware, Limits, Node, Partition, Policies, Qos, Reservation
from jobcast.waits.cluster.claims import Claims
from jobcast.waits.cluster.index import ClusterIndex
from jobcast.waits.cluster.review import review_queue
from tests.support.clusters import HOUR, NOW, cluster, pending, running


def translate(*jobs, **facts):
    index = ClusterIndex(cluster(*jobs, **facts))
    return Claims(index, review_queue(index)).constraints


def claims(constraints, job, word=""):
    rows = constraints.claims.filter(pl.col("job") == job, pl.col("pool").str.contains(word))
    return dict(rows.select("pool", "amount").iter_rows())


def sizes(constraints, word=""):
    return {pool: size for pool, size, _ in constraints.pools.iter_rows() if word in pool}


def test_partitions_that_share_nodes_draw_on_each_other():
    found = translate(
        running("1", "c1,c2", cpus=6), pending("2", cpus=3, partitions="long"), pending("3", cpus=2, memory_mb=500)
    )
    assert sizes(found, "CPUs in") == {"CPUs in partition short": 16, "CPUs in partition long": 8}
    assert claims(found, "1", "CPUs in") == {"CPUs in partition short": 6, "CPUs in partition long": 3}
    assert claims(found, "2", "CPUs") == {"CPUs in partition short": 3, "CPUs in partition long": 3}
    assert claims(found, "3") == {"CPUs in partition short": 2, "memory in partition short": 500}


def test_partitions_that_overlap_in_part_cannot_both_fill_the_shared_nodes():
    nodes = [Node(name, Hardware(8, 16000), frozenset(name)) for name in ("a", "ab", "b")]
    jobs = pending("1", cpus=16, partitions="a"), pending("2", cpus=16, partitions="b")
    found = translate(*jobs, nodes=nodes, partitions=[Partition("a"), Partition("b")])
    together = "CPUs in partitions a, b together"
    assert (sizes(found)[together], claims(found, "1")[together], claims(found, "2")[together]) == (24, 16, 16)


def test_gpus_are_counted_by_type():
    found = translate(
        running("1", "g1", gpus=3, partitions="gpu"),
        pending("2", gpus=2, gpu_type="a100", partitions="gpu"),
        pending("3", gpus=1, partitions="gpu"),
    )
    typed, either = "a100 GPUs in partition gpu", "GPUs of any type in partition gpu"
    assert (sizes(found)[typed], sizes(found)[either]) == (4, 6)
    assert [claims(found, job, "^(a100 |v100 )?GPUs") for job in "123"] == [
        {typed: 3, either: 3},
        {typed: 2, either: 2},
        {either: 1},
    ]


def test_a_constraint_narrows_a_job_to_the_nodes_that_match():
    found = translate(running("1", "c1", cpus=8), running("2", "c2"), pending("3", constraint="intel"))
    pool = "CPUs on the nodes with intel in partition short"
    assert (sizes(found)[pool], claims(found, "1")[pool], claims(found, "3")[pool]) == (8, 8, 1)
    assert pool not in claims(found, "2")


def test_a_draining_node_gives_no_room_now_or_later():
    found = translate(running("1", "c1", cpus=8), pending("2"), down=["c1"])
    assert sizes(found, "CPUs") == {"CPUs in partition short": 8}
    assert claims(found, "1") == {}


def test_an_exclusive_job_claims_whole_nodes_and_a_held_one_nothing():
    found = translate(pending("1", exclusive=True, nodes=2, cpus=2), pending("2", reason="JobHeldUser"))
    assert claims(found, "1", "CPUs") == {"CPUs in partition short": 16}
    assert claims(found, "2") == {}


def test_reservations_close_their_nodes_to_all_but_their_own_jobs():
    reservations = (
        Reservation("course", NOW + HOUR, NOW + 2 * HOUR, frozenset({"c1"}), 8),
        Reservation("cores", NOW - HOUR, NOW + HOUR, frozenset({"c2"}), 2),
        Reservation("over", NOW - HOUR, NOW - 1, frozenset({"c2"})),
    )
    found = translate(pending("1"), pending("2", reservation="course"), reservations=reservations)
    assert sorted(
        found.closures.filter(
            pl.col("pool").str.contains("in (a|partition short$)"), ~pl.col("pool").str.contains("intel")
        ).rows()
    ) == [
        ("CPUs in a reservation", NOW, NOW + HOUR, 8),
        ("CPUs in partition short", NOW, NOW + HOUR, 2),
        ("CPUs in partition short", NOW + HOUR, NOW + 2 * HOUR, 8),
        ("memory in partition short", NOW + HOUR, NOW + 2 * HOUR, 16000),
    ]
    assert claims(found, "2") == {"CPUs in a reservation": 1}


def test_limits_become_pools_and_name_nobody():
    policies = Policies(
        qos={"normal": Qos(Limits(per_user={"jobs": 1}))},
        associations={
            ("physics", "", ""): Association(parent="science"),
            ("science", "", ""): Association(Limits(in_all={"cpus": 4, "gpus": 9})),
        },
    )
    jobs = [pending(str(job), user=user) for job, user in enumerate(["ada", "ada", "bob", "bob", "eve"])]
    found = translate(*jobs, policies=policies)
    assert sorted(found.pools.filter("policy")["size"]) == [1, 1, 1, 4, 9]
    assert claims(found, "0", "one user") == claims(found, "1", "one user") != claims(found, "2", "one user")
    assert claims(found, "4", "the account") == {"CPUs that the site allows the account": 1}
    assert not found.pools["pool"].str.contains("ada|bob|physics|science").any()
    assert found.pools["pool"].is_unique().all()


def test_a_throttle_counts_the_running_tasks_too():
    found = translate(running("7_1", "c1", throttle=2), *(pending(f"7_{task}", throttle=2) for task in (2, 3)))
    assert sizes(found, "array") == {"tasks that array 7 may run at once": 2}
    assert [sum(claims(found, f"7_{task}", "array").values()) for task in (1, 2, 3)] == [1, 1, 1]
