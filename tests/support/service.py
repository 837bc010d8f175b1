"""The service for tests: a filled read model in this process, or a real `jobcast serve` on loopback."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx

from jobcast.service.background.feeds.synthetic import SyntheticFeed
from jobcast.service.background.refresher import Refresher
from jobcast.service.read_model.model import ReadModel
from jobcast.service.settings import ServiceSettings
from jobcast.store.store import Store
from tests.support.slurm_cluster import wait_until

PATIENCE_S = 300  # The first refresh compiles the hot loops.


def demo_read_model(folder, names=("alder",), **settings):
    """Synthetic systems with forecasts and a track record, in `folder/demo.sqlite`. Its clock stands still."""
    systems = {name: {"feed": "synthetic"} for name in names} | settings.pop("systems", {})
    settings = ServiceSettings(database=str(folder / "demo.sqlite"), systems=systems, **settings)
    store = Store(folder / "demo.sqlite")
    for name in set(names) - set(store.systems()):
        SyntheticFeed(name, settings, store, threading.Event()).collect()
        Refresher(store, name).refresh()
    now = time.time()
    return ReadModel(settings, store, lambda: now)


WATCH_TOKEN = "the-watch-token-of-a-test"


class Service:
    def __init__(self, process, url, log_path):
        self.process, self.url, self.log_path = process, url, log_path
        self.http = httpx.Client(timeout=PATIENCE_S, trust_env=False, headers={"Connection": "close"})

    def get(self, path, **query):
        """The JSON at a path under /api/v1, or None unless the status is 200."""
        reply = self.http.get(f"{self.url}/api/v1{path}", params=query)
        return reply.json() if reply.status_code == 200 else None

    def wait_for(self, condition, what):
        try:
            return wait_until(condition, what, PATIENCE_S)
        except TimeoutError as error:
            raise TimeoutError(f"{error}\n{self.log_path.read_text()[-3000:]}") from None

    def wait_for_counts(self, system, **counts):
        def matches():
            found = (self.get(f"/systems/{system}") or {}).get("counts")
            return found and found.items() >= counts.items()

        self.wait_for(matches, f"{system} to show {counts}")

    def alerts(self):
        """Of all the watched jobs."""
        self.http.headers["Authorization"] = f"Bearer {WATCH_TOKEN}"
        return [alert for job in self.get("/watched") for alert in self.get(f"/watched/{job['id']}/alerts")]

    def events(self):
        """The log so far."""
        lines = self.log_path.read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]


@contextmanager
def serving_watches(folder):
    """Gives the service, and the options that make a watch send its events there."""
    (folder / "token").write_text(WATCH_TOKEN)
    with serving(folder, toml=f"[watch.tokens]\ntest = '{WATCH_TOKEN}'") as service:
        yield service, ("--server", service.url, "--token-file", folder / "token")


@contextmanager
def serving(folder, *arguments, toml="", **variables):
    """Its working folder, and so by default its database, is `folder`. It takes a free port, and limits no rate."""
    name = f"service-{time.monotonic_ns()}"
    (folder / f"{name}.toml").write_text(f"port = 0\nrefresh_s = 0.5\n{toml}")
    command = [sys.executable, "-m", "jobcast", "serve", f"--config={name}.toml", *map(str, arguments)]
    environment = os.environ | {"JOBCAST_LIMITS__REQUESTS_PER_MINUTE": "0"} | variables
    with (
        (folder / f"{name}.log").open("w") as log,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process,
    ):
        try:
            url = None
            if "collector" not in arguments:
                line = process.stdout.readline()
                assert line.startswith("Serving on "), (folder / f"{name}.log").read_text()
                url = line.split()[-1].removesuffix("/")
            yield Service(process, url, folder / f"{name}.log")
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
