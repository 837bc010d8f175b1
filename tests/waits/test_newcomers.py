"""The service's prepared forecasts for hypothetical jobs, against those that are worked out in full."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobcast.core.cluster import Limits, Policies, Qos, Reservation
from jobcast.core.jobs import job_table
from jobcast.core.requests import Request
from jobcast.service.what_ifs import SavedOutlook, WhatIfs
from jobcast.waits.answers.offers import place_everywhere
from jobcast.waits.answers.outlook import Outlook
from jobcast.waits.cluster.fit import Placement
from jobcast.waits.cluster.state import ClusterState
from jobcast.waits.features.default import NAMES
from jobcast.waits.live import newcomer_forecaster, queue_forecaster
from jobcast.waits.live.forecaster import Forecaster
from jobcast.waits.queue.backfill import Demand, plan_waits_s
from jobcast.waits.queue.bookings import Bookings
from jobcast.waits.queue.playout import playout_waits_s
from jobcast.waits.queue.recorded_playout import RecordedPlayout
from tests.support.clusters import HOUR, NOW, cluster, pending, running

REQUESTS = [
    Request(cpus=3, limit_s=2048),
    Request(cpus=1, limit_s=HOUR, user="ada", account="physics", name="run7"),
    Request(cpus=2, limit_s=HOUR, user="bob", account="physics", name="other"),
    Request(cpus=2, limit_s=600, user="stranger", memory_per_cpu_mb=7000),
    Request(gpus=2, gpu_type="a100", limit_s=HOUR, user="bob"),
    Request(gpus=1),
    Request(cpus=2, exclusive=True, constraint="amd"),
    Request(cpus=2, reservation="course", user="ada"),
]


def outlook_of(pending_count):
    draw = np.random.default_rng(pending_count)

    def facts():
        partition, user = str(draw.choice(["short", "long", "gpu"])), str(draw.choice(["ada", "bob", "cy"]))
        sizes = {"cpus": int(draw.choice([1, 2, 4])), "limit_s": int(draw.choice([600, HOUR]))}
        return sizes | {"partitions": partition, "user": user, "gpus": int(partition == "gpu")}

    queue = [running("1", "c1", cpus=6), running("2", "c2", cpus=8, user="bob")]
    queue += [running("3", "g1", partitions="gpu", gpus=3, gpu_type="a100", user="cy")]
    queue += [pending(str(10 + job), priority=int(draw.integers(1, 50)), **facts()) for job in range(pending_count)]
    ended = [
        pending(str(9000 + job), **facts())
        | {"submit": (start := NOW - 1e5 + 100 * job), "eligible": start, "start": start + 50, "end": start + 550}
        for job in range(200)
    ]
    site = cluster(
        *queue,
        policies=Policies(qos={"normal": Qos(limits=Limits(per_user={"cpus": 9}))}),
        reservations=(Reservation("course", NOW + HOUR, NOW + 2 * HOUR, frozenset({"c1"})),),
    )
    history = job_table(pl.DataFrame(ended).with_columns(state=pl.lit("completed")))
    return Outlook(ClusterState(site, history), Forecaster.untrained(NOW))


@pytest.mark.parametrize("pending_count", [0, 40, 400])
@pytest.mark.slow
def test_prepared_forecasts_rest_on_the_same_features_and_plans(pending_count, monkeypatch):
    seen, forecast_waits = [], queue_forecaster.forecast_waits

    def spy(trained, features, moments, plan, *, is_new):
        seen.append((features, moments, np.array(plan)))
        return forecast_waits(trained, features, moments, plan, is_new=is_new)

    for module in (queue_forecaster, newcomer_forecaster):
        monkeypatch.setattr(module, "forecast_waits", spy)
    outlook = outlook_of(pending_count)
    prepared = WhatIfs(outlook.index, SavedOutlook.of(outlook))
    # In a long queue the playouts are estimated.
    exact = [name for name in NAMES if pending_count < 200 or not name.endswith("playout_s")]
    for request in REQUESTS:
        placements = [one for one in place_everywhere(outlook.index, request) if isinstance(one, Placement)]
        for placement in placements:
            runs = [source.run_time(request, placement).quantiles_s for source in (outlook, prepared)]
            assert runs[1] == pytest.approx(runs[0])
            for source in (outlook, prepared):
                source.what_ifs(request, [placement])
            (features, moments, plan), (own_features, own_moments, own_plan) = seen[-2:]
            found, wanted = (dict(zip(NAMES, one[0].tolist(), strict=True)) for one in (own_features, features))
            assert {name: found[name] for name in exact} == pytest.approx(
                {name: wanted[name] for name in exact}, rel=1e-5, abs=1e-6, nan_ok=True
            )
            assert own_moments == moments
            assert own_plan == pytest.approx(plan)
    assert len(seen) > 4 * len(REQUESTS)


@pytest.mark.parametrize("running_count", [0, 300])
def test_with_nothing_pending_a_job_waits_only_for_what_runs(running_count):
    jobs = (running(str(job), "c2", partitions="long", cpus=8 / 300, memory_mb=1) for job in range(running_count))
    outlook = Outlook(ClusterState(cluster(*jobs), job_table(pl.DataFrame())), Forecaster.untrained(NOW))
    request = Request(cpus=8, limit_s=600, partitions=("long", "gpu"))
    placements = [one for one in place_everywhere(outlook.index, request) if isinstance(one, Placement)]
    waits, _ = WhatIfs(outlook.index, SavedOutlook.of(outlook)).what_ifs(request, placements)
    assert (waits.remaining.median() > 60).tolist() == [running_count > 0, False]


@st.composite
def queues(draw):
    """Two running jobs and some pending ones, each with a claim on the machine and on one of its two halves."""
    jobs = draw(st.lists(st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(1, 9)), min_size=3, max_size=14))
    halves, cpus, limits_s = np.array(jobs).T
    pools = np.column_stack([halves * 0, halves])
    demand = Demand(pools, np.column_stack([cpus, cpus]) * 1.0, np.array([12.0, 8, 8]), np.empty((0, 4)))
    return demand, limits_s * 1.0


def without_last(demand):
    return demand._replace(pools=demand.pools[:-1], amounts=demand.amounts[:-1])


@given(queues(), st.integers(0, 11), st.booleans())
def test_a_newcomer_gets_the_start_that_a_new_plan_would_give_it(queue, turn, is_closed):
    demand, limits_s = queue
    demand = demand._replace(closures=np.array([[1.0, 3, 7, 6]] * is_closed).reshape(-1, 4))
    order, last = np.arange(2, len(limits_s) - 1), len(limits_s) - 1
    planned_s = plan_waits_s(demand, limits_s, 2, np.append(order[:turn], last))[-1]
    bookings = Bookings(without_last(demand), limits_s[:-1], 2, order)
    assert bookings.wait_s(demand.pools[-1], demand.amounts[-1], limits_s[-1], turn) == planned_s


@given(queues())
def test_the_last_in_line_gets_the_start_that_a_new_playout_would_give_it(queue):
    demand, limits_s = queue
    order, runs_s = np.arange(2, len(limits_s)), np.ceil(limits_s / 2)
    played_s = playout_waits_s(demand, limits_s, runs_s[None], 2, order, order[-1:]).item()
    record = RecordedPlayout(without_last(demand), limits_s[:-1], runs_s[:-1], 2)
    assert record.wait_s(demand.pools[-1], demand.amounts[-1], limits_s[-1], len(order) - 1) == played_s
