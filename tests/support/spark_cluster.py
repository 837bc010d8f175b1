"""A real standalone Spark on loopback: a master, workers on addresses of their own, applications and a history server.

Spark never copies a task onto the host that runs the original, so each worker has its own address.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

BUILD = Path(__file__).parents[2] / "build"
SLOTS_PER_WORKER = 2
_QUICK_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Djava.net.preferIPv4Stack=true "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
_PATIENCE_S = 240
_TURN_S = 0.03


def spark_home(major):
    """Where `pip install --target build/spark-MAJOR pyspark` puts it, or None if that or Java is missing."""
    home = BUILD / f"spark-{major}" / "pyspark"
    return home if (home / "bin" / "spark-class").exists() and shutil.which("java") else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, what):
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        with suppress(httpx.HTTPError, ValueError):
            if found := condition():
                return found
        time.sleep(0.2)
    raise TimeoutError(f"waited {_PATIENCE_S} s for {what}")


def get(url):
    return httpx.get(url, trust_env=False, timeout=60).raise_for_status().json()


class SparkCluster:
    """Runs for the length of a `with` block. With no workers there is no master, and applications run locally."""

    def __init__(self, home, workers):
        self.home = home
        self.hosts = [f"127.0.0.{2 + number}" for number in range(workers)]
        self.master = f"spark://127.0.0.1:{free_port()}" if workers else "local[4]"
        self._master_ui_port = free_port()
        self._processes = []
        self._workers = {}

    def __enter__(self):
        self._scratch = tempfile.TemporaryDirectory(prefix="spark-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        self.event_logs = self.folder / "events"
        self.event_logs.mkdir()
        if self.hosts:
            port, ui = self.master.rpartition(":")[2], str(self._master_ui_port)
            self._daemon("master.Master", "127.0.0.1", "--host", "127.0.0.1", "--port", port, "--webui-port", ui)
        for host in self.hosts:
            # Room for two applications at once.
            size = ("--cores", str(2 * SLOTS_PER_WORKER), "--memory", "16g", "--work-dir", str(self.folder / host))
            place = ("--host", host, "--webui-port", "0")
            self._workers[host] = self._daemon("worker.Worker", host, *place, *size, self.master)
        return self

    def __exit__(self, *failure):
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self._scratch.cleanup()

    @contextmanager
    def application(self, settings=()):
        if self.hosts:  # Otherwise an early worker would get the executor of a late one.
            status = f"http://127.0.0.1:{self._master_ui_port}/json/"
            wait_for(lambda: get(status)["aliveworkers"] == len(self.hosts), "the workers")
        port = free_port()
        settings = {
            "spark.master": self.master,
            "spark.ui.port": port,
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.extraJavaOptions": _QUICK_JVM,
            "spark.executor.extraJavaOptions": _QUICK_JVM,
            "spark.executor.memory": "512m",
            "spark.executor.cores": SLOTS_PER_WORKER,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.scheduler.maxRegisteredResourcesWaitingTime": f"{_PATIENCE_S}s",
            "spark.cores.max": max(SLOTS_PER_WORKER * len(self.hosts), 1),
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": self.event_logs.as_uri(),
        } | dict(settings)
        command = [sys.executable, str(Path(__file__).with_name("spark_driver.py")), json.dumps(settings)]
        driver = self._start("driver", "127.0.0.1", command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        with driver:
            yield Application(driver, f"http://127.0.0.1:{port}", self)

    def history_server(self):
        """Starts one, and gives a function that waits for its address."""
        port = free_port()
        options = f"-Dspark.history.fs.logDirectory={self.event_logs} -Dspark.history.ui.port={port}"
        self._daemon("history.HistoryServer", "127.0.0.1", options=f"{options} -Dspark.history.fs.update.interval=1s")
        url = f"http://127.0.0.1:{port}"
        return lambda: wait_for(lambda: get(f"{url}/api/v1/applications") and url, "the history server")

    @contextmanager
    def taking_turns(self, application, shares=()):
        """Run the executors one at a time, so that each is like a machine of its own and an idle one helps no other.

        `shares` slows hosts down, by giving them only a share of their turns.
        """
        executors = {host: _executor_of(worker, application) for host, worker in self._workers.items()}
        shares, over = dict.fromkeys(self.hosts, 1.0) | dict(shares), threading.Event()

        def take_turns():
            for executor in executors.values():
                os.kill(executor, signal.SIGSTOP)
            while not over.is_set():
                for host, executor in executors.items():
                    os.kill(executor, signal.SIGCONT)
                    time.sleep(_TURN_S * shares[host])
                    os.kill(executor, signal.SIGSTOP)
                    time.sleep(_TURN_S * (1 - shares[host]))

        thread = threading.Thread(target=take_turns)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            for executor in executors.values():
                os.kill(executor, signal.SIGCONT)

    def _daemon(self, name, address, *arguments, options=""):
        command = ["bash", str(self.home / "bin" / "spark-class"), f"org.apache.spark.deploy.{name}", *arguments]
        return self._start(name, address, command, f"{options} -Dspark.master.rest.enabled=false")

    def _start(self, name, address, command, options="", **pipes):
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "SPARK_HOME": str(self.home),
            "SPARK_LOCAL_IP": address,
            "SPARK_LOCAL_HOSTNAME": address,
            "SPARK_LOCAL_DIRS": str(self.folder),
            "SPARK_SCALA_VERSION": next(self.home.glob("jars/spark-core_*")).name.removeprefix("spark-core_")[:4],
            "SPARK_DAEMON_JAVA_OPTS": f"{_QUICK_JVM} {options}",
            "SPARK_LAUNCHER_OPTS": _QUICK_JVM,
            "JAVA_TOOL_OPTIONS": f"-Djava.io.tmpdir={self.folder}",
            "PYTHONPATH": str(self.home.parent),
            "PYSPARK_PYTHON": sys.executable,
        }
        with (self.folder / f"{name}.log").open("a") as log:
            streams = {"stdout": log, "stderr": log} | pipes
            process = subprocess.Popen(command, cwd=self.folder, env=environment, process_group=0, **streams)
        self._processes.append(process)
        return process


class Application:
    """A driver that runs the workloads of `spark_driver` on request."""

    def __init__(self, driver, url, cluster):
        self.url = url
        self._driver, self._cluster = driver, cluster
        self.id = self._reply()
        wait_for(lambda: get(f"{url}/api/v1/applications"), "the REST API, which loads at the first request")

    @property
    def event_log(self):
        return next(self._cluster.event_logs.glob(f"*{self.id}*"))

    def run(self, workload, **arguments):
        """Wait for it, and return the seconds that it took."""
        print(json.dumps({"workload": workload, **arguments}), file=self._driver.stdin, flush=True)
        return self._reply()

    def stop(self):
        self._driver.stdin.close()
        self._driver.wait(_PATIENCE_S)

    def _reply(self):
        line = self._driver.stdout.readline()
        assert line, (self._cluster.folder / "driver.log").read_text()[:5000]
        return json.loads(line)


def _executor_of(worker, application):
    search = ["pgrep", "--parent", str(worker.pid), "--full", f"ExecutorBackend.*{application.id}"]
    return wait_for(lambda: int(subprocess.run(search, capture_output=True, check=False).stdout), "an executor")
