"""The speculative map on a real cluster. A task hangs until the test opens its gate, so no test depends on speed."""

import asyncio
import logging
import os
import re
import signal
import threading
import time
from concurrent.futures import CancelledError
from pathlib import Path

import pytest
from distributed import Client, as_completed, wait

from jobcast.core.errors import UsageError
from jobcast.dask import Speculative
from jobcast.stragglers.monitor import Monitor
from tests.support.dask_cluster import DaskCluster
from tests.support.dask_tasks import hang_if_large, hang_on_w0, wait_for
from tests.support.slurm_cluster import wait_until
from tests.support.watching import Watching

PATIENCE_S = 120
TASKS = 16


@pytest.fixture(scope="module")
def cluster():
    with DaskCluster(3, scheduler_env={"DASK_DISTRIBUTED__SCHEDULER__VALIDATE": "True"}) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster.address, timeout=PATIENCE_S) as client:
        client.run_on_scheduler(lambda dask_scheduler: dask_scheduler._broker.truncate("jobcast"))
        yield client


@pytest.fixture
def gate(cluster, client, tmp_path):
    """Afterwards the cluster must be as it was: every worker there and taking work, and no task left over."""
    yield str(tmp_path / "gate")
    (tmp_path / "gate").touch()
    client.run_on_scheduler(release_everything, client.id)
    wait_until(lambda: client.run_on_scheduler(leftovers) == (0, 3), "a clean cluster", PATIENCE_S)
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()), "idle workers")
    wait_until(lambda: not any(each.name == "jobcast-map" for each in threading.enumerate()), "the map's thread")
    assert "Traceback" not in cluster.log("scheduler")


def release_everything(client_id, dask_scheduler):
    keys = [task.key for task in dask_scheduler.clients[client_id].wants_what]
    dask_scheduler.stimulus_cancel(keys, client_id, force=False, reason="test", msg="over")


def leftovers(dask_scheduler):
    dask_scheduler.validate_state()
    return len(dask_scheduler.tasks), len(dask_scheduler.running)


def logged(client, action):
    return [entry for _, entry in client.get_events("jobcast") if entry["action"] == action]


def first_logged(client, action):
    return wait_until(lambda: logged(client, action), repr(action), PATIENCE_S)[0]


def hung_value(gate):
    return int(Path(f"{gate}.first").read_text())


@pytest.mark.parametrize("model", ["default", "spark3"])
def test_a_copy_gives_the_result_of_a_hung_task_to_everything_that_waits_for_it(client, gate, model):
    others = client.scatter(list(range(TASKS)), broadcast=True)
    futures = Speculative(client, model=model).map(hang_on_w0, range(TASKS), others, gate=gate, scale=3)
    dependent = client.submit(list, futures)

    assert sorted(future.key for future in as_completed(futures, timeout=PATIENCE_S)) == sorted(f.key for f in futures)
    results = client.gather(futures)
    assert [value for value, _ in results] == [6 * value for value in range(TASKS)]
    assert dependent.result(PATIENCE_S) == results
    assert results[hung_value(gate)][1] != "w0"


def test_a_watch_counts_a_task_whose_copy_won_as_done(cluster, client, gate):
    with Watching(f"dask:{cluster.address}", "--fail-on=failure") as watching:
        wait_until(lambda: "jobcast-watch" in cluster.log("scheduler"), "the watch", PATIENCE_S)
        wait(Speculative(client).map(hang_on_w0, range(TASKS), gate=gate), PATIENCE_S)
        time.sleep(2.5)
        watching.end(signal.SIGINT)
    assert logged(client, "copy won")
    assert re.fullmatch(rf"job hang_on_w0(#\d+)?: {TASKS} of {TASKS} done\n", watching.output[-1])
    assert "jobcast-copy" not in "".join(watching.output)


def test_the_hung_task_is_copied_once_and_its_worker_gets_no_work_until_it_is_free(client, gate):
    futures = Speculative(client).map(hang_on_w0, range(TASKS), gate=gate)
    wait(futures, PATIENCE_S)
    hung = futures[hung_value(gate)].key

    assert [entry["worker"] for entry in logged(client, "copy") if entry["task"] == hung] == ["w0"]
    assert hung in [entry["task"] for entry in logged(client, "copy won")]
    time.sleep(2.5)  # Past the lease of a rest, and a few heartbeats.
    later = client.map(hang_on_w0, range(100, 109), gate=gate)
    wait(later, PATIENCE_S)
    assert {name for _, name in client.gather(later)} <= {"w1", "w2"}


def test_exceptions_are_those_of_client_map_and_a_copy_that_fails_changes_nothing(client, gate):
    futures = Speculative(client).map(hang_on_w0, range(TASKS), gate=gate, fails=(TASKS - 1,), copy_fails=True)
    first_logged(client, "copy failed")
    hung = futures[hung_value(gate)]
    assert hung.status == "pending"
    Path(gate).touch()

    assert hung.result(PATIENCE_S) == (hung_value(gate), "w0")
    with pytest.raises(KeyError, match=str(TASKS - 1)):
        client.gather(futures)
    assert len(client.gather(futures, errors="skip")) == TASKS - 1


def test_cancelling_a_task_cancels_its_copy(client, gate):
    def hang_if_first(value):
        wait_for(gate) if value == 0 else time.sleep(0.2)

    futures = Speculative(client).map(hang_if_first, range(TASKS))
    wait_until(lambda: any(entry["task"] == futures[0].key for entry in logged(client, "copy")), "a copy", PATIENCE_S)
    futures[0].cancel()

    with pytest.raises(CancelledError):
        futures[0].result()
    wait(futures[1:], PATIENCE_S)
    wait_until(lambda: client.run_on_scheduler(leftovers)[0] == TASKS - 1, "the copy to go")


def test_skew_is_named_and_not_copied(client, gate):
    blocks = [os.urandom(500_000 if place == 2 else 10_000) for place in range(TASKS)]
    futures = Speculative(client).map(hang_if_large, blocks, gate=gate)

    entry = first_logged(client, "no copy")
    assert (entry["task"], entry["cause"]) == (futures[2].key, "data_skew")
    assert "50 times the median input" in entry["reason"]
    wait(futures[:2] + futures[3:], PATIENCE_S)
    assert futures[2].key not in [entry["task"] for entry in logged(client, "copy")]


@pytest.mark.parametrize(("options", "action"), [({"dry_run": True}, "copy"), ({"budget": 0}, "over budget")])
def test_a_dry_run_and_an_empty_budget_start_no_copy(client, gate, options, action):
    futures = Speculative(client, **options).map(hang_on_w0, range(TASKS), gate=gate)

    assert first_logged(client, action)["dry_run"] == ("dry_run" in options)
    assert client.run_on_scheduler(leftovers)[0] == TASKS
    Path(gate).touch()
    assert futures[hung_value(gate)].result(PATIENCE_S)[1] == "w0"


def test_the_tasks_of_a_frozen_worker_are_copied(cluster, client, gate):
    Path(f"{gate}.first").write_text("-1")
    speculative = Speculative(client, budget=0.5)
    wait(speculative.map(hang_on_w0, range(-6, -1), gate=gate), PATIENCE_S)
    cluster.workers["w0"].send_signal(signal.SIGSTOP)
    try:
        futures = speculative.map(hang_on_w0, range(TASKS), gate=gate)
        wait(futures, PATIENCE_S)
        assert [value for value, _ in client.gather(futures)] == list(range(TASKS))
        assert any("does not answer" in entry["reason"] for entry in logged(client, "copy"))
    finally:
        cluster.workers["w0"].send_signal(signal.SIGCONT)


def test_a_fault_in_jobcast_leaves_the_map_alone(client, gate, monkeypatch, caplog):
    monkeypatch.setattr(Monitor, "advance", lambda *_: 1 / 0)
    Path(gate).touch()
    with caplog.at_level(logging.WARNING, "jobcast.dask"):
        results = client.gather(Speculative(client).map(hang_on_w0, range(6), gate=gate))
        wait_until(lambda: "goes on without copies" in caplog.text, "the warning")
    assert [value for value, _ in results] == list(range(6))


def test_an_asynchronous_client_gets_copies_too(cluster, gate):
    async def run():
        async with Client(cluster.address, asynchronous=True, set_as_default=False) as client:
            futures = Speculative(client).map(hang_on_w0, range(TASKS), gate=gate)
            return await asyncio.wait_for(client.gather(futures), PATIENCE_S)

    assert [value for value, _ in asyncio.run(run())] == list(range(TASKS))


def test_a_dependent_task_does_not_wait_for_the_loser_on_a_worker_with_a_free_thread(tmp_path):
    gate = str(tmp_path / "gate")
    with DaskCluster(2, worker_arguments=["--nthreads=2"]) as cluster, Client(cluster.address) as client:
        pulls_to_w0 = client.scatter(os.urandom(20_000_000), workers=["w0"])
        futures = Speculative(client).map(hang_on_w0, range(TASKS), gate=gate)
        assert client.submit(lambda results, _: len(results), futures, pulls_to_w0).result(PATIENCE_S) == TASKS


def test_what_cannot_work_is_refused_at_once(client):
    assert Speculative(client).map(abs, []) == []
    with pytest.raises(UsageError, match="no straggler model"):
        Speculative(client, model="spark5")
    with pytest.raises(UsageError, match="budget"):
        Speculative(client, budget=2)
    with pytest.raises(UsageError, match="actor"):
        Speculative(client).map(dict, [()], actor=True)
    with pytest.raises(TypeError, match="callable"):
        Speculative(client).map(None, [1])
