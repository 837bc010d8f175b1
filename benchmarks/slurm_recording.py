"""Running a stretch of a job log on a real Slurm, and recording what its commands reply to an ordinary user.

A recording is a folder: fixed.json has the replies that do not change, snapshots.jsonl the queue and the nodes every
few seconds, and sacct.txt the accounting records. Replies are kept raw, so that later code can parse them again.
"""

import json
import math
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path

import polars as pl

from jobcast.backends.slurm.sacctmgr import sacctmgr_commands
from jobcast.backends.slurm.scheduler import Slurm
from jobcast.backends.slurm.squeue import FIELDS, SEPARATOR
from jobcast.core.cluster import Cluster
from tests.support.slurm_cluster import SlurmCluster

SPEED_UP = 150
POLL_S = 5
ACCOUNTS = 6
# Logins that every Debian has. The log's users are dealt to them in their order of appearance.
LOGINS = ("daemon", "bin", "sys", "man", "lp", "uucp", "proxy", "www-data", "backup", "list", "irc", "sync")
WEEK_MINUTES = 7 * 24 * 60 // SPEED_UP
SETTINGS = (
    "SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=2,bf_resolution=2,bf_window=600",
    "PriorityWeightFairshare=10000",
    "PriorityWeightAge=1000",
    "PriorityWeightJobSize=1000",
    f"PriorityDecayHalfLife={WEEK_MINUTES}",
    f"PriorityMaxAge={WEEK_MINUTES}",
    "PriorityCalcPeriod=1",
    "MinJobAge=90",
    "DefMemPerCPU=100",
    "JobAcctGatherType=jobacct_gather/none",
)
SHOW = ("scontrol", "--all", "--oneliner", "show")
SACCT = ("sacct", "--allusers", "--allocations", "--duplicates", "--parsable2", "--noconvert", "--format=ALL")


def record(jobs: pl.DataFrame, folder: Path, node_count: int, node_cpus: int, minutes: float, release: str) -> None:
    """After `minutes`, jobs go on arriving until all that were submitted before have started."""
    nodes = {f"n{number + 1}": f"CPUs={node_cpus} RealMemory={1000 * node_cpus}" for number in range(node_count)}
    partitions = {"batch": "Nodes=ALL MaxTime=60 Default=YES"}
    with SlurmCluster(*SETTINGS, release=release, machine=(nodes, partitions)) as cluster:
        add = ("sacctmgr", "--immediate", "add")
        for account in range(ACCOUNTS):
            cluster.run(*add, "account", f"project{account}")
            cluster.run(*add, "user", ",".join(LOGINS[account::ACCOUNTS]), f"Account=project{account}")
        onlooker = cluster.as_user("games", TZ="UTC0", SLURM_TIME_FORMAT="%s", SLURM_BITSTR_LEN="0", LC_ALL="C")

        def ask(*command: str) -> str:
            return subprocess.run(command, capture_output=True, text=True, check=True, **onlooker).stdout

        columns = ["Exclusive"] * cluster.is_newest + list(FIELDS)
        fixed = {name: ask(*SHOW, name) for name in ("partition", "reservation")}
        fixed |= {"config": ask("scontrol", "show", "config"), "columns": columns}
        fixed["sacctmgr"] = {table: [call, ask(*call)] for table, call in sacctmgr_commands("loopback").items()}
        layout = ",".join(f"{name}:{SEPARATOR}" for name in columns)
        began, stop = time.time(), threading.Event()
        folder.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(1) as pool, (folder / "snapshots.jsonl").open("w") as snapshots:
            submitting = pool.submit(_submit, cluster, jobs, began, stop)
            try:
                for poll in count(1):
                    time.sleep(max(began + poll * POLL_S - time.time(), 0))
                    queue, now = ask("squeue", "--all", "--noheader", "--states=all", f"--Format={layout}"), time.time()
                    print(json.dumps({"now": now, "squeue": queue, "node": ask(*SHOW, "node")}), file=snapshots)
                    waiting = (job for job in _rows(columns, queue) if job["State"] == "PENDING")
                    oldest_at = min((int(job["SubmitTime"]) for job in waiting), default=now)
                    if oldest_at > began + 60 * minutes or submitting.done():
                        break
            finally:
                stop.set()
        submitting.result()
        time.sleep(POLL_S)  # For the last starts to reach the accounting database.
        (folder / "sacct.txt").write_text(ask(*SACCT, f"--delimiter={SEPARATOR}", "--starttime=now-1days"))
        (folder / "fixed.json").write_text(json.dumps(fixed | {"began": began}))


def _submit(cluster: SlurmCluster, jobs: pl.DataFrame, began: float, stop: threading.Event) -> None:
    logins: dict[str, str] = {}
    for job in jobs.iter_rows(named=True):
        if stop.wait(began + (job["submit"] - jobs["submit"][0]) / SPEED_UP - time.time()):
            return
        login = logins.setdefault(job["user"], LOGINS[len(logins) % len(LOGINS)])
        limit_s = job["limit_s"] or job["end"] - job["start"]
        options = f"--ntasks={job['cpus']:.0f}", f"--time={max(math.ceil(limit_s / SPEED_UP / 60), 1)}"
        cluster.submit(*options, user=login, run_s=f"{min(job['end'] - job['start'], limit_s) / SPEED_UP:.2f}")


def _rows(columns: Sequence[str], text: str) -> list[dict[str, str]]:
    return [dict(zip(columns, line.split(SEPARATOR), strict=False)) for line in text.split("\n") if line]


class Recording:
    """Answers jobcast's own commands, so that a recorded moment takes the path of a live one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._fixed = json.loads((folder / "fixed.json").read_text())
        self.began = self._fixed["began"]
        heading, _, records = (folder / "sacct.txt").read_text().partition("\n")
        self._accounting = _rows(heading.split(SEPARATOR), records)
        self.starts = {job["JobID"]: int(job["Start"]) for job in self._accounting if job["Start"].isdecimal()}
        slurm = Slurm(partial(self._reply, {}, None))
        self.settings = slurm.settings()
        self._policies = slurm.policies(self.settings)

    def moments(self, minutes: float) -> Iterator[dict]:
        with (self.folder / "snapshots.jsonl").open() as lines:
            for moment in map(json.loads, lines):
                if moment["now"] <= self.began + 60 * minutes:
                    yield moment | {"jobs": _rows(self._fixed["columns"], moment["squeue"])}

    def snapshot(self, moment: dict, only_user: str | None = None) -> Cluster:
        """`only_user` sees it as under `PrivateData=jobs`: the same replies, without the jobs of others."""
        settings = replace(self.settings, private=frozenset({"jobs"})) if only_user else self.settings
        cluster = Slurm(partial(self._reply, moment, only_user)).snapshot(settings, self._policies)
        return replace(cluster, now=moment["now"], hides_jobs=bool(only_user))

    def history(self, now: float, only_user: str | None = None) -> pl.DataFrame:
        """Slurm drops fractions of a second, so a job that ended in this very second may not have ended yet."""
        ended = self._ended.filter(pl.col("end") + 1 <= now)
        return ended.filter(user=only_user) if only_user else ended

    @cached_property
    def _ended(self) -> pl.DataFrame:
        return Slurm(partial(self._reply, {}, None)).history(self.settings, self.began, time.time()).jobs

    def _reply(self, moment: dict, only_user: str | None, command: Sequence[str]) -> str:
        options = dict(word.split("=", 1) for word in command if "=" in word)
        if command[0] == "squeue":
            layout = [field.split(":", 1) for field in options["--Format"].split(",")]
            jobs = (job for job in moment["jobs"] if only_user in (None, job["UserName"]))
            return "".join("".join(job[name] + end for name, end in layout) + "\n" for job in jobs)
        if command[0] == "sacct":
            names = options["--format"].split(",")
            ended = ([job[name] for name in names] for job in self._accounting if job["End"].isdecimal())
            return "".join(SEPARATOR.join(row) + "\n" for row in (names, *ended))
        if command[0] == "sacctmgr":
            call, reply = self._fixed["sacctmgr"][command[4]]
            columns = call[5].removeprefix("format=").split(",")
            rows = (dict(zip(columns, line.split("|"), strict=True)) for line in reply.splitlines())
            return "".join("|".join(row[name] for name in options["format"].split(",")) + "\n" for row in rows)
        return (self._fixed | moment)[command[-1]]
