import pytest

from jobcast.waits.cluster.index import ClusterIndex
from jobcast.waits.cluster.review import review_queue
from tests.support.clusters import HOUR, NOW, cluster, pending


def verdict(*others, down=(), **facts):
    return review_queue(ClusterIndex(cluster(pending("1", **facts), *others, down=down))).row(0, named=True)


@pytest.mark.parametrize(
    ("reason", "standing", "words"),
    [
        ("Resources", "queued", "next in line"),
        ("QOSMaxJobsPerUserLimit", "queued", "its owner is at the limit on running jobs that its QOS sets"),
        ("AssocMaxJobsLimit", "queued", "running jobs that its account sets for one user"),
        ("MaxGRESPerAccount", "queued", "its account is at the limit on GPUs"),
        ("AssocGrpCpuLimit", "queued", "its account is at its limit on CPUs"),
        ("AssocGrpCPURunMinutesLimit", "queued", "its account is at its limit"),
        ("AssocGrpBillingMinutes", "stalled", "budget"),
        ("QOSMaxWallDurationPerJobLimit", "never", "more time than its QOS allows one job"),
        ("AssocMaxMemPerNode", "never", "more memory than its account allows"),
        ("QOSMinGRES", "never", "minimum of GPUs"),
        ("ReqNodeNotAvail, Reserved for maintenance", "queued", "maintenance"),
        ("ReqNodeNotAvail, UnavailableNodes:c[1-2]", "queued", "a node that it needs"),
        ("launch failed requeued held", "held", "scontrol release"),
        ("job_requeued_in_held_state", "held", "scontrol release"),
        ("SomethingNew", "queued", "Slurm says: SomethingNew"),
    ],
)
def test_reasons_are_put_in_plain_words(reason, standing, words):
    job = verdict(reason=reason)
    assert job["standing"] == standing
    assert words in job["words"]


@pytest.mark.parametrize("facts", [{"reason": "ask smithlab"}, {"constraint": "smithlab"}])
def test_the_public_is_told_no_name_that_a_site_chose(facts):
    job = verdict(**facts)
    assert "smithlab" in job["words"]
    assert "smithlab" not in job["public_words"]


@pytest.mark.parametrize(
    ("facts", "standing"),
    [
        ({}, "queued"),
        ({"reason": "None", "priority": 0}, "held"),
        ({"reason": "None", "dependency": "afterok:9(unfulfilled)"}, "dependency"),
        ({"reason": "None", "eligible": NOW + HOUR}, "begin time"),
        ({"reason": "BeginTime", "eligible": NOW - 1}, "queued"),
        ({"reason": "DependencyNeverSatisfied", "dependency": "afterok:9(failed)"}, "never"),
        ({"limit_s": 5 * HOUR}, "never"),
        ({"limit_s": 5 * HOUR, "estimate": NOW + 60}, "queued"),  # An administrator made an exception.
        ({"cpus": 9, "down": ["c1"]}, "stalled"),
        ({"nodes": 2, "reason": "PartitionNodeLimit", "down": ["c1"]}, "stalled"),
        ({"partitions": "unseen"}, "queued"),
    ],
)
def test_only_a_job_that_waits_for_its_turn_competes(facts, standing):
    job = verdict(**facts)
    assert (job["standing"], job["held"]) == (standing, standing != "queued")


def test_one_partitions_refusal_does_not_doom_a_job_that_fits_another():
    job = verdict(partitions="short,long", limit_s=9 * HOUR, reason="PartitionTimeLimit")
    assert (job["standing"], job["queue"]) == ("queued", "long")
    assert verdict(partitions="short,long", limit_s=99 * HOUR)["standing"] == "never"


def test_a_job_in_several_partitions_counts_in_the_least_crowded():
    assert verdict(pending("2", cpus=16), partitions="short,gpu")["queue"] == "gpu"
    assert verdict(pending("2", cpus=16, partitions="gpu"), partitions="gpu,short")["queue"] == "short"
