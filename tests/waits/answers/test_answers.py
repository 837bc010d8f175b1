"""How answers are put together, with a forecaster whose forecasts are known exactly."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from jobcast.backends.slurm.scheduler import Slurm
from jobcast.core.cluster import Access, Limits, Partition, Policies, Qos
from jobcast.core.errors import JobcastError, UsageError
from jobcast.core.forecasts import LEVELS, Distributions
from jobcast.core.jobs import job_table
from jobcast.core.requests import Request
from jobcast.waits.answers.context import ForecastContext
from jobcast.waits.answers.groups import cut_into_groups, group_names
from jobcast.waits.answers.job_answers import answer_finishes, answer_starts, select_ids
from jobcast.waits.answers.offers import answer_request
from jobcast.waits.answers.options import ForecastOptions
from jobcast.waits.cluster.state import ClusterState
from jobcast.waits.forecaster import JobDistributions
from tests.support.clusters import HOUR, NODES, NOW, cluster, pending, running

FRESH_S = 360


def certain(seconds):
    return Distributions(np.outer(np.asarray(seconds, dtype=float), np.ones(len(LEVELS))))


class Certain:
    """The nth job in line waits n hours, a released one `FRESH_S`, and a new one a tenth of its limit."""

    def __init__(self, site, run_s=1000):
        self._jobs, self._run_s = site.jobs, run_s

    def forecast(self, ids, *, supposing=None, explained=True):
        line = self._jobs.filter(state="pending", held=False)["job"].to_list()

        def wait_s(job):
            if supposing:
                return FRESH_S * (1 + sum(one.startswith(job.partition("_")[0] + "_") for one in ids[: ids.index(job)]))
            return HOUR * (line.index(job) + 1) if job in line else 0

        return self._forecasts(list(map(wait_s, ids)))

    def forecast_request(self, request, placements):
        return self._forecasts([one.limit_s / 10 for one in placements])

    def _forecasts(self, waits_s):
        count, waits = len(waits_s), certain(waits_s)
        runs = certain([self._run_s] * count)
        return JobDistributions(waits, runs, waits.shifted(self._run_s), np.zeros(count, bool), [["So."]] * count)


def context(*jobs, history=(), run_s=1000):
    site = ClusterState(cluster(*jobs), job_table(pl.DataFrame(history)))
    return ForecastContext(site, Certain(site, run_s))


def after(job, dependency, **facts):
    return pending(job, dependency=dependency, reason="Dependency", eligible=None, held=True, **facts)


def from_now(moment):
    return moment and moment.time - NOW


AHEAD = (running("1", "c1"), pending("2"), pending("3", reason="JobHeldUser"), pending("4_1"), pending("4_2"))


@pytest.mark.parametrize(
    ("dependency", "release_s"),
    [
        ("afterok:1(unfulfilled)", 1000),
        ("afterany:2(unfulfilled)", HOUR + 1000),
        ("after:2+10(unfulfilled)", HOUR + 600),
        ("after:1+10(unfulfilled)", 570),
        ("afterok:1(unfulfilled),afterok:2(unfulfilled)", HOUR + 1000),
        ("afterok:1(unfulfilled)?afterok:3(unfulfilled)", 1000),
        ("afterok:4_*(unfulfilled)", 3 * HOUR + 1000),
        ("afterok:4_1(unfulfilled)", 2 * HOUR + 1000),
        ("afterok:3(unfulfilled)", None),
        ("afterok:99(unfulfilled)", None),
        ("afterok:9(unfulfilled)", None),
        ("afternotok:1(unfulfilled)", None),
    ],
)
def test_a_dependent_job_is_forecast_only_where_that_is_meaningful(dependency, release_s):
    (answer,) = answer_starts(context(*AHEAD, after("9", dependency)), ["9"], ForecastOptions()).jobs
    assert answer.status == "dependency"
    assert from_now(answer.start) == (release_s and release_s + FRESH_S)


def test_a_chain_adds_up():
    chain = [after(str(job), "singleton(unfulfilled)") for job in range(2, 12)]
    (answer,) = answer_starts(context(running("1", "c1"), *chain), ["11"], ForecastOptions()).jobs
    assert from_now(answer.start) == 10 * (1000 + FRESH_S)


def test_corresponding_tasks_wait_for_each_other():
    tasks = [after(f"9_{task}", "aftercorr:4_*(unfulfilled)") for task in (1, 2)]
    (answer,) = answer_starts(context(*AHEAD, *tasks), ["9"], ForecastOptions()).jobs
    assert [from_now(answer.start), from_now(answer.last_start)] == [n * HOUR + 1000 + FRESH_S for n in (2, 3)]


def test_a_job_waits_for_the_last_task_of_an_array_that_is_itself_waiting():
    tasks = [after(f"8_{task}", "afterok:1(unfulfilled)") for task in (1, 2, 3)]
    chain = context(running("1", "c1"), *tasks, after("9", "afterok:8_*(unfulfilled)"))
    (array,), (job,) = (answer_starts(chain, [asked], ForecastOptions()).jobs for asked in "89")
    assert [from_now(array.start), from_now(array.last_start)] == [1000 + FRESH_S, 1000 + 3 * FRESH_S]
    assert from_now(job.start) == from_now(array.last_start) + 1000 + FRESH_S


def test_a_job_does_not_start_before_its_begin_time():
    (answer,) = answer_starts(
        context(pending("1", eligible=NOW + 5000, reason="BeginTime")), ["1"], ForecastOptions()
    ).jobs
    assert (answer.status, from_now(answer.start)) == ("begin time", 5000 + FRESH_S)


def test_an_array_is_one_answer_from_its_first_pending_task_to_its_last():
    tasks = context(running("4_1", "c1"), *(pending(f"4_{task}") for task in (2, 3, 4)), pending("5", user="bob"))
    assert select_ids(tasks.snapshot.cluster, ["ada"]) == ["4"]
    whole, one = answer_starts(
        tasks, Slurm().parse_ids(["4_[2-4%2]", "4_3"]), ForecastOptions(by=NOW + 1.5 * HOUR)
    ).jobs
    assert (whole.job, whole.tasks, from_now(whole.start), from_now(whole.last_start)) == ("4", 3, HOUR, 3 * HOUR)
    assert whole.start.chance_by > 0.9 > 0.1 > whole.last_start.chance_by
    assert (one.job, from_now(one.start), one.last_start) == ("4_3", 2 * HOUR, None)
    (finish,) = answer_finishes(tasks, ["4"], ForecastOptions()).jobs
    assert (finish.tasks, from_now(finish.finish)) == (4, 3 * HOUR + 1000)


def test_finishes_cover_running_pending_held_and_ended_jobs():
    history = [{"job": "7", "submit": NOW - 90, "start": NOW - 80, "end": NOW - 70, "state": "failed"}]
    answers = answer_finishes(context(*AHEAD, history=history), ["1", "2", "3", "7"], ForecastOptions()).jobs
    assert [from_now(answer.finish) for answer in answers] == [1000, HOUR + 1000, None, None]
    assert (answers[3].status, answers[3].ended) == ("failed", NOW - 70)


def test_a_requeued_job_is_answered_as_it_is_now():
    history = [{"job": "2", "submit": NOW - 900, "start": NOW - 800, "end": NOW - 70, "state": "requeued"}]
    requeued = context(pending("2"), history=history)
    assert requeued.snapshot.jobs["state"].to_list() == ["requeued", "pending"]
    assert answer_starts(requeued, ["2"], ForecastOptions()).jobs[0].status == "queued"


def test_unknown_and_malformed_ids_are_refused():
    with pytest.raises(JobcastError, match="no job 77 in"):
        answer_starts(context(*AHEAD), ["2", "77"], ForecastOptions())
    with pytest.raises(UsageError, match="not a job id"):
        Slurm().parse_ids(["12;ls"])


def test_partitions_are_ranked_and_the_rest_say_why_not():
    offers = answer_request(context(), Request(cpus=12), ForecastOptions(), group_names("labels")).offers
    assert [(offer.partition, offer.group) for offer in offers] == [
        ("short", "Fast"),
        ("gpu", "Medium"),
        ("long", None),
    ]
    assert "only 8 CPUs" in offers[2].unavailable


def test_a_tie_leaves_gpu_nodes_to_gpu_jobs():
    offers = answer_request(
        context(), Request(limit_s=600, partitions=("gpu", "long", "short")), ForecastOptions()
    ).offers
    assert [offer.partition for offer in offers] == ["short", "long", "gpu"]


@pytest.mark.parametrize("qos", ["smith", "normal"])
def test_the_public_is_told_no_name_of_a_qos(qos):
    policies = Policies({"smith": Qos(Limits(per_job={"cpus": 1})), "normal": Qos()})
    state = cluster(partitions=[Partition("short", job_qos=Access(frozenset({"smith"})))], policies=policies)
    prospects = ForecastContext(ClusterState(state), Certain(ClusterState(state)))
    own, public = (
        answer_request(prospects, Request(cpus=2, qos=qos), ForecastOptions(), public=public).offers[0].unavailable
        for public in (False, True)
    )
    assert "smith" in own
    assert "smith" not in public
    assert "its QOS" in public


@pytest.mark.parametrize("request_", [{"partitions": ("nope",)}, {"gpu_type": "nope"}, {"reservation": "nope"}])
def test_unknown_names_are_refused_with_the_known_ones(request_):
    with pytest.raises(UsageError, match="'nope'; this cluster has"):
        answer_request(context(), Request(**request_), ForecastOptions())


def test_advice_needs_the_users_past_and_the_models_consent():
    done = {"submit": 0, "start": 0, "end": 4200, "state": "completed", "user": "ada", "name": "md", "cpus": 1}
    history = [done | {"job": str(job)} for job in range(20)]
    request = Request(limit_s=12 * HOUR, name="md", user="ada")
    assert answer_request(context(history=history), request, ForecastOptions()).advice.words == (
        "Ask for 1 h 30 instead of 12 h, in partition short, and start about 1 h 03 sooner; "
        "your last 20 such jobs took at most 1 h 10."
    )
    assert answer_request(context(history=history, run_s=2 * HOUR), request, ForecastOptions()).advice is None
    assert answer_request(context(history=history), replace(request, user=None), ForecastOptions()).advice is None


@pytest.mark.parametrize(
    ("waits_s", "groups"),
    [
        ([0, 0, 1], "111"),
        ([6240, 6300, 7000], "111"),
        ([1, 6240, 6300, 7000, 90_000, 95_000], "122233"),
        ([0, 1, 2, 3, 4, 6240], "111112"),
        ([30, 2, 9000], "112"),
        ([], ""),
    ],
)
def test_like_waits_share_a_group(waits_s, groups):
    assert "".join(cut_into_groups(waits_s, group_names("group"))) == groups


def test_a_long_chain_of_like_waits_is_cut_all_the_same():
    groups = cut_into_groups(range(0, 36_000, 200), group_names("color"))
    assert list(dict.fromkeys(groups)) == ["Blue", "Yellow", "Red"]


def test_labels_go_only_with_their_format():
    with pytest.raises(UsageError, match="only with"):
        group_names("raw", labels=["a"])


def test_hidden_jobs_get_stand_ins_that_fill_the_nodes_but_teach_nothing():
    nodes = [replace(node, busy_cpus=8) for node in NODES[:2]]
    site = ClusterState(
        cluster(running("1", "c1", cpus=3), pending("2"), nodes=nodes, hides_jobs=True), job_table(pl.DataFrame())
    )
    assert (
        site.claims.constraints.claims.filter(pl.col("job") != "2", pool="CPUs in partition short")["amount"].sum()
        == 16
    )
    assert (site.jobs.height, site.real_jobs["job"].to_list()) == (4, ["1", "2"])
