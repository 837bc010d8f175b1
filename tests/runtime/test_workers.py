import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pytest

from jobcast.core.errors import InputError, UnavailableError, UsageError
from jobcast.runtime.dask_workers import connected
from jobcast.runtime.workers import LocalWorkers, open_workers
from tests.support.calls import meet, refuse
from tests.support.dask_cluster import DaskCluster
from tests.support.slurm_cluster import wait_until

ROOT = Path(__file__).parents[2]
SCRIPT_WITHOUT_GUARD = """
import sys
from functools import partial
sys.modules["distributed"] = sys.modules["dask"] = None
sys.path.append(sys.argv[2])
from jobcast.runtime.workers import LocalWorkers
from contextlib import closing
from tests.support.calls import meet
print("began", flush=True)
with closing(LocalWorkers(2, alone_s=0)) as workers:
    list(workers.results([partial(meet, sys.argv[1], 3)] * 2))
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_calls_run_in_several_processes_which_then_end(tmp_path):
    with closing(LocalWorkers(3, alone_s=0.1)) as workers:
        pids = set(workers.results([partial(meet, tmp_path, 3)] * 3))
        assert list(workers.results([partial(abs, -number) for number in range(50)])) == list(range(50))
    assert len(pids) == 3
    assert os.getpid() in pids
    assert all(map(is_gone, pids - {os.getpid()}))


def test_short_work_stays_in_this_process():
    with closing(LocalWorkers(4)) as workers:
        assert list(workers.results([os.getpid] * 8)) == [os.getpid()] * 8


def test_the_work_of_a_worker_that_dies_is_made_up(tmp_path):
    with closing(LocalWorkers(2, alone_s=0)) as workers:
        assert list(workers.results([partial(meet, tmp_path, 2, survivor=os.getpid())] * 2)) == [os.getpid()] * 2
    assert len(list(tmp_path.iterdir())) > 2


def test_the_first_error_is_raised_whoever_met_it(tmp_path):
    with closing(LocalWorkers(2, alone_s=0)) as workers, pytest.raises(InputError) as raised:
        list(workers.results([partial(meet, tmp_path, 2), partial(refuse, tmp_path, 7), partial(refuse, tmp_path, 8)]))
    assert str(raised.value) == "trace, line 7: refused"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_script_needs_neither_guard_nor_dask_and_leaves_no_worker(tmp_path, ending):
    script, folder = tmp_path / "script.py", tmp_path / "met"
    script.write_text(SCRIPT_WITHOUT_GUARD)
    folder.mkdir()
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "process_group": 0}
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([sys.executable, script, folder, ROOT], preexec_fn=interruptible, **options) as parent:
        try:
            wait_until(lambda: len(list(folder.iterdir())) == 2, "the worker to start")
        finally:
            os.killpg(parent.pid, ending)
        output, errors = parent.communicate(timeout=60)
    assert output == "began\n"
    assert errors.count("Traceback") <= 1
    wait_until(lambda: all(is_gone(int(file.name)) for file in folder.iterdir()), "the worker to end")


@pytest.mark.parametrize("options", [{"jobs": 0}, {"jobs": 1.5}, {"scheduler": ""}, {"scheduler": "tcp://127.0.0.1:x"}])
def test_wrong_choices_are_refused(options):
    with pytest.raises(UsageError), open_workers(**options):
        pass


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, connected.__module__)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with (
        pytest.raises(UnavailableError, match=r"needs the dask extra.* install .*distributed"),
        open_workers(scheduler="127.0.0.1:1"),
    ):
        pass


def test_an_unreachable_scheduler_is_told_in_one_line(capfd):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=f"^cannot reach .*{address}.*$"), connected(address, connect_s=0.5):
            pass
    assert capfd.readouterr() == ("", "")


@pytest.mark.server
def test_each_fault_of_a_cluster_is_named(tmp_path):
    other_release, no_jobcast = tmp_path / "other", tmp_path / "none"
    (other_release / "jobcast-9.9.dist-info").mkdir(parents=True)
    (other_release / "jobcast-9.9.dist-info" / "METADATA").write_text("Name: jobcast\nVersion: 9.9\n")
    no_jobcast.mkdir()
    (no_jobcast / "sitecustomize.py").write_text("import sys; sys.modules['jobcast'] = None")
    with (
        DaskCluster(0, scheduler_env={"PYTHONPATH": str(no_jobcast)}) as cluster,
        connected(cluster.address, connect_s=5, without_workers_s=1) as workers,
    ):

        def assert_fails(words):
            with pytest.raises(UnavailableError, match=words) as raised:
                list(workers.results([os.getpid]))
            assert "\n" not in str(raised.value)

        assert_fails("has had no workers")
        for path, words in ((other_release, r"has jobcast 9\.9; install"), (no_jobcast, "cannot load jobcast")):
            (name,) = cluster.add_workers(env={"PYTHONPATH": str(path)})
            assert_fails(words)
            cluster.kill_worker(name)
        (name,) = cluster.add_workers()
        assert list(workers.results([os.getpid])) == [cluster.workers[name].pid]
        with pytest.raises(InputError, match="line 7"):
            list(workers.results([partial(refuse, other_release, 7)]))
        workers.check_visible(tmp_path)
        with pytest.raises(UnavailableError, match=r"worker on .*unshared .*set TMPDIR"):
            workers.check_visible(tmp_path / "unshared")
        cluster.scheduler.kill()
        assert_fails("lost the Dask scheduler")
