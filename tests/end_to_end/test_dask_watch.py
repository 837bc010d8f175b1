"""Watching a real Dask cluster from outside."""

import os
import socket
import socketserver
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import distributed
import pytest
from distributed import Client, wait

import jobcast.dask
from jobcast.backends.dask.feed import DaskFeed
from jobcast.backends.dask.remedies import DaskRemedies
from jobcast.core.errors import JobcastError
from jobcast.core.flags import Cause, Flag, Interval, JobStatus
from jobcast.core.task_events import JobSize, TaskEnd, TaskSample, TaskStart
from jobcast.core.task_feeds import FeedOptions
from jobcast.core.tasks import TaskState
from jobcast.stragglers.diagnosis.advice import advise
from tests.support.dask_cluster import DaskCluster
from tests.support.dask_tasks import TASK_S, fail_once, fill_memory, hang_if_large, hang_on_w0, spin_and_read, wait_for
from tests.support.service import serving_watches
from tests.support.slurm_cluster import wait_until
from tests.support.watching import Watching

PATIENCE_S = 120


class Listener:
    def __init__(self, address):
        self.feed = DaskFeed(address, FeedOptions(interval_s=0.1))
        self.polls = self.feed.polls()
        self.events, self.flags, self.remarks = [], [], []
        self.poll()

    def close(self):
        self.polls.close()

    def poll(self):
        poll = next(self.polls)
        self.events += poll.events
        self.flags += poll.flags
        self.remarks += poll.remarks
        return poll

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, (self.events[-9:], self.flags, self.remarks)
            self.poll()

    def until_remark(self, words):
        self.until(lambda: any(words in remark for remark in self.remarks))

    def of(self, kind, task):
        return [event for event in self.events if isinstance(event, kind) and event.task == task]


@pytest.fixture(scope="module")
def cluster():
    with DaskCluster(2, worker_arguments=["--memory-limit=1GB"]) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster.address, timeout=PATIENCE_S) as client:
        yield client


@pytest.fixture
def listener(cluster, client):
    with closing(Listener(cluster.address)) as listener:
        listener.until(lambda: len(listener.feed.workers) == 2)
        yield listener


@pytest.fixture
def gate(tmp_path):
    yield str(tmp_path / "gate")
    (tmp_path / "gate").touch()


def test_the_command_names_skew_on_a_cluster_without_the_plug_in_and_ends_with_the_work(cluster, client, gate):
    blocks = [os.urandom(500_000 if place == 1 else 10_000) for place in range(30)]
    with Watching(f"dask:{cluster.folder / 'scheduler.json'}", "--json", "--min-delay", "2") as watching:
        wait_until(lambda: "jobcast-watch" in cluster.log("scheduler"), "the watch", PATIENCE_S)
        futures = client.map(hang_if_large, blocks, gate=gate)
        watching.wait_for(futures[1].key)
        Path(gate).touch()
        wait(futures, PATIENCE_S)
        client.close()
        assert watching.end() == 0

    (flag,) = [flag for flag in watching.flags if flag["task"] == futures[1].key]
    assert (flag["job"], flag["cause"]) == ("hang_if_large", "data_skew")
    assert "split that item" in flag["command"]


def test_each_task_has_its_own_cpu_io_input_and_memory(client, listener, tmp_path):
    (tmp_path / "file").write_bytes(bytes(3_000_000))
    (tmp_path / "empty").touch()
    block = client.scatter(bytes(200_000))
    busy = client.submit(spin_and_read, block, 0.3, tmp_path / "file", workers="w0", key=("spin", 0))
    wait(busy, PATIENCE_S)
    idle = client.submit(spin_and_read, bytes(50_000), 0.0, tmp_path / "empty", workers="w0", key=("spin", 1))
    listener.until(lambda: listener.of(TaskEnd, str(idle.key)))

    def totals(future):
        (start,), (end,) = (listener.of(kind, str(future.key)) for kind in (TaskStart, TaskEnd))
        assert (start.job, start.machine, end.state) == ("spin", "w0", TaskState.SUCCEEDED)
        metrics = {**start.metrics, **listener.of(TaskSample, start.task)[-1].metrics}
        return metrics | {"cpu_s": metrics["cpu_share"] * (end.time - start.time)}

    assert totals(busy)["cpu_s"] == pytest.approx(0.3, abs=0.08)
    assert totals(idle)["cpu_s"] < 0.05
    assert totals(busy)["read_bytes"] >= 3_000_000 > 100 * totals(idle)["read_bytes"]
    assert [totals(each)["input_bytes"] for each in (busy, idle)] == pytest.approx([200_000, 50_000], abs=100)
    assert 1e7 < totals(idle)["worker_memory_bytes"] < 1e9
    assert JobSize("spin", 2) in listener.events


def test_a_watch_that_begins_late_sees_what_runs_and_counts_only_what_is_left(cluster, client, gate):
    jobcast.dask.install(client)
    done = client.map(abs, range(5), key="late")
    wait(done, PATIENCE_S)
    running = client.submit(wait_for, gate, key="late-9")
    wait_until(lambda: any(client.call_stack().values()), "the task", PATIENCE_S)
    began_by = time.time()
    time.sleep(0.5)

    with closing(Listener(cluster.address)) as listener:
        listener.until(lambda: listener.of(TaskStart, running.key))
    assert listener.of(TaskStart, running.key)[0].time < began_by + 0.4
    assert [event for event in listener.events if isinstance(event, JobSize)] == [JobSize("late#2", 1)]
    client.unregister_scheduler_plugin("jobcast-lease-installed")


def test_a_task_stuck_on_a_paused_worker_is_flagged_and_mitigate_moves_it(cluster, client, listener, gate):
    def set_pause(fraction, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = fraction

    async def set_stealing(is_on, dask_scheduler):
        stealing = dask_scheduler.extensions["stealing"]
        await (stealing.start() if is_on else stealing.stop())

    client.run_on_scheduler(set_stealing, False)  # Or Dask may move the task before its worker has paused.
    w0 = [listener.feed.workers["w0"]]
    ahead = client.submit(wait_for, gate, workers="w0")
    data = client.scatter(os.urandom(2_000), workers=w0)
    listener.until(lambda: listener.of(TaskStart, ahead.key))
    behind = client.submit(len, data)
    wait_until(lambda: behind.key in client.processing()[w0[0]], "the task's place")
    client.run(set_pause, 0.001, workers=w0)
    try:
        wait_until(lambda: client.run(lambda dask_worker: dask_worker.status.name)[w0[0]] == "paused", "the pause")
        Path(gate).touch()
        with Watching(f"dask:{cluster.address}", "--json", "--mitigate") as watching:
            watching.wait_for(f"ran: move {behind.key} to an idle worker")
            assert behind.result(PATIENCE_S) == 2_000
            (flag,) = wait_until(lambda: watching.flags, "the flag")
        assert (flag["task"], flag["machine"], flag["cause"]) == (behind.key, "w0", "memory")
    finally:
        client.run(set_pause, 0.8, workers=w0)
        client.run_on_scheduler(set_stealing, True)


def test_a_task_that_no_worker_may_run_is_flagged_and_left_alone(client, listener):
    future = client.submit(abs, -1, resources={"GPU": 1})
    listener.until(lambda: listener.flags)

    (flag,) = listener.flags
    assert (flag.task, flag.cause) == (future.key, Cause.SCHEDULING)
    assert "meets its restrictions" in flag.evidence
    assert DaskRemedies(listener.feed).for_flag(flag, None).act is None


def test_each_map_of_one_function_is_a_job_and_single_submissions_share_one(gate):
    with DaskCluster(1) as cluster, Client(cluster.address, timeout=PATIENCE_S) as client:
        held = [client.map(wait_for, [gate] * size, pure=False) for size in (4, 3)]
        wait_until(
            lambda: len(client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))) >= 7, "tasks"
        )
        with closing(Listener(cluster.address)) as listener:
            held += [client.map(wait_for, [gate] * 5, pure=False)]
            held += [[client.submit(wait_for, gate, pure=False) for _ in range(6)]]
            listener.until(lambda: JobSize("wait_for#4", 6) in listener.events)
            Path(gate).touch()
            listener.until(lambda: all(listener.of(TaskEnd, future.key) for futures in held for future in futures))
    jobs = [{listener.of(TaskEnd, future.key)[0].job for future in futures} for futures in held]
    assert jobs == [{"wait_for"}, {"wait_for#2"}, {"wait_for#3"}, {"wait_for#4"}]
    sizes = {event.job: event.tasks for event in listener.events if isinstance(event, JobSize)}
    assert list(map(sizes.get, sorted(sizes))) == [4, 3, 5, 6]


def test_the_plug_ins_go_with_the_last_reader_even_one_that_is_killed_unless_they_were_installed():
    def left():
        names = client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.plugins, *dask_scheduler.handlers])
        (on_worker,) = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
        return "jobcast" in str(names), "jobcast" in str(on_worker)

    with DaskCluster(1) as cluster, Client(cluster.address, timeout=PATIENCE_S) as client:
        Listener(cluster.address).close()
        assert left() == (False, False)
        with Watching(f"dask:{cluster.address}") as watching:
            wait_until(lambda: all(left()), "the plug-ins", PATIENCE_S)
            Listener(cluster.address).close()
            assert all(left())
            watching.process.kill()
        wait_until(lambda: not any(left()), "their removal", PATIENCE_S)
        with closing(Listener(cluster.address)):
            jobcast.dask.install(client)
        wait_until(lambda: all(left()), "the plug-ins", PATIENCE_S)


def test_a_worker_is_retired_only_for_a_gain_and_while_the_task_runs(client, listener, gate, monkeypatch):
    def command(left_s):
        facts = (100.0, "w0", 100.0, 1.0, Interval(0, left_s, 900), (), "", *advise(Cause.SLOW_MACHINE, "w0"))
        status = JobStatus("wait_for", 100.0, 20, 1, 19, 0, 1, False, 10.0, 13.0, None)
        return DaskRemedies(listener.feed).for_flag(Flag("wait_for", future.key, *facts), status).command

    retired = []
    monkeypatch.setattr(client, "retire_workers", retired.extend)
    future = client.submit(wait_for, gate, workers="w0")
    listener.until(lambda: listener.of(TaskStart, future.key))
    assert "retire" not in command(12)
    exec(command(100), {"client": client})
    Path(gate).touch()
    wait(future, PATIENCE_S)
    exec(command(100), {"client": client})
    assert retired == [listener.feed.workers["w0"]]


def test_a_retry_is_reported(client, listener, tmp_path):
    future = client.submit(fail_once, tmp_path / "mark", retries=1)
    listener.until(lambda: len(listener.of(TaskEnd, future.key)) == 2)
    assert [end.state for end in listener.of(TaskEnd, future.key)] == [TaskState.FAILED, TaskState.SUCCEEDED]
    assert listener.of(TaskEnd, future.key)[0].message == "OSError('first attempt')"


def test_failures_and_a_worker_that_fills_up_are_told_also_by_a_service(tmp_path):
    nanny = ["--nanny", "--memory-limit=500MB"]
    with (
        DaskCluster(
            1, worker_arguments=nanny, scheduler_env={"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
        ) as one,
        serving_watches(tmp_path) as (service, to_service),
        Client(one.address, timeout=PATIENCE_S) as client,
        Watching(f"dask:{one.address}", "--fail-on=failure", *to_service) as watching,
    ):
        wait_until(lambda: all(client.run(lambda dask_worker: "jobcast" in dask_worker.plugins).values()), "the probe")
        time.sleep(1)
        wait(client.map(divmod, [1, 1], [1, 0], key=["ratio-1", "ratio-2"]), PATIENCE_S)
        watching.wait_for("task ratio-2 on w0 ended in an error: ZeroDivisionError")
        wait(client.submit(fill_memory, key="fill-1"), PATIENCE_S)
        watching.wait_for("task fill-1 on w0 ran out of memory")
        client.close()
        assert watching.end() == 3
        served = sorted((each["task"], each["event"], each["kind"]) for each in service.alerts())
    assert "task fill-1 on w0 may hit the memory limit" in "".join(watching.output)
    assert served == [("fill-1", "failure", "memory"), ("fill-1", "limit", "memory"), ("ratio-2", "failure", "error")]


def test_a_release_of_dask_that_lacks_what_the_plug_in_needs_is_refused():
    with DaskCluster(0) as empty, Client(empty.address, timeout=PATIENCE_S) as client:
        client.run_on_scheduler(lambda: delattr(distributed.scheduler.TaskState, "add_dependency"))
        with pytest.raises(JobcastError, match=r"which lacks TaskState\.add_dependency"):
            Listener(empty.address)


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the scheduler, except while it is cut."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.sockets, self.is_cut = port, [], False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, address):
        if not self.is_cut:
            with socket.create_connection(("127.0.0.1", self.port)) as scheduler:
                self.sockets += [request, scheduler]
                threading.Thread(target=self.pass_on, args=(scheduler, request), daemon=True).start()
                self.pass_on(request, scheduler)

    def pass_on(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def cut(self):
        self.is_cut = True
        for each in self.sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def test_a_lost_connection_is_reported_and_loses_no_event(cluster, client, gate):
    relay = Relay(int(cluster.address.rpartition(":")[2]))
    with relay, closing(Listener(f"127.0.0.1:{relay.server_address[1]}")) as listener:
        future = client.submit(wait_for, gate)
        listener.until(lambda: listener.of(TaskStart, future.key))
        relay.cut()
        listener.until_remark("lost contact")
        Path(gate).touch()
        wait(future, PATIENCE_S)
        relay.is_cut = False
        listener.until(lambda: listener.of(TaskEnd, future.key))
        relay.shutdown()
    assert "contact with Dask's scheduler is back" in listener.remarks
    assert [end.state for end in listener.of(TaskEnd, future.key)] == [TaskState.SUCCEEDED]


def test_by_preload_through_a_dead_worker_a_wrong_clock_and_a_worker_without_jobcast(gate, tmp_path):
    wrong_clock = "import time\nreal = time.monotonic\ntime.monotonic = lambda: real() + 86400\n"
    no_jobcast = "import sys\nsys.modules['jobcast'] = None\n"
    for name, text in (("clock", wrong_clock), ("bare", no_jobcast)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "sitecustomize.py").write_text(text)

    with (
        DaskCluster(1, scheduler_arguments=["--preload=jobcast.dask"]) as cluster,
        Client(cluster.address, timeout=PATIENCE_S) as client,
    ):
        assert client.run_on_scheduler(lambda dask_scheduler: "jobcast" in dask_scheduler.plugins)
        future = client.submit(hang_on_w0, 7, gate=gate)
        with closing(Listener(cluster.address)) as listener:
            listener.until(lambda: listener.of(TaskStart, future.key))
            cluster.add_workers(env={"PYTHONPATH": str(tmp_path / "clock")})
            listener.until(lambda: "w1" in listener.feed.workers)
            cluster.kill_worker("w0")
            listener.until(lambda: len(listener.of(TaskEnd, future.key)) == 2)

            assert future.result() == (7, "w1")
            (_, start), (killed, end) = listener.of(TaskStart, future.key), listener.of(TaskEnd, future.key)
            assert (killed.failure, end.state) == ("lost_node", TaskState.SUCCEEDED)
            assert killed.time < start.time < end.time - 0.9 * TASK_S < time.time()

            cluster.add_workers(env={"PYTHONPATH": str(tmp_path / "bare")})
            listener.until_remark("the tasks on worker w2 cannot be seen")
            assert client.submit(abs, -3, workers="w2").result(PATIENCE_S) == 3

            cluster.scheduler.kill()
            assert "is gone" in list(listener.polls)[-1].remarks[0]


def test_a_wrong_address_is_refused(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(JobcastError, match="no Dask scheduler answers"):
            Listener(f"127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(JobcastError, match="No such file"):
        Listener(f"{tmp_path}/scheduler.json")
