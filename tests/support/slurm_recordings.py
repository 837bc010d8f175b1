"""What real Slurm releases replied about one scene, through the commands and through each version of slurmrestd's API.

When jobcast's calls change, record each release again:

    python -m tests.support.slurm_recordings installed|newest
"""

import json
import lzma
import re
import socket
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import httpx

from jobcast.backends.slurm.scheduler import Slurm
from jobcast.backends.slurm.slurmrestd import VERSIONS, SlurmRest
from tests.support.slurm_cluster import SlurmCluster, wait_until

FOLDER = Path(__file__).parents[1] / "backends" / "slurm" / "recordings"
SETTINGS = (
    "PreemptType=preempt/partition_prio",
    "PreemptMode=REQUEUE",
    "PartitionName=urgent Nodes=c1 PriorityTier=9 MaxMemPerCPU=2000 DenyAccounts=biology AllowQos=normal",
    "PartitionName=whole Nodes=g1 OverSubscribe=EXCLUSIVE DefMemPerGPU=3000 DefCpuPerGPU=3 QOS=limited",
)
_QOS = "MaxWall=1-02:00 MaxTRESPerJob=cpu=9,mem=2G MinTRESPerJob=cpu=2 MaxTRESPerUser=node=3,gres/gpu:v100=0"
_QOS += " MaxJobsPerUser=4 MaxTRESPerAccount=cpu=11 MaxJobsPerAccount=5 GrpTRES=cpu=12 GrpJobs=6"
_QOS += " MaxSubmitJobsPerUser=15 MaxSubmitJobsPerAccount=16 Flags=OverPartQOS,PartitionTimeLimit,PartitionMaxNodes"
_ACCOUNT = "MaxWall=90 MaxTRESPerJob=cpu=7 MaxJobs=8 GrpTRES=cpu=13 GrpJobs=14 MaxSubmitJobs=17 GrpSubmitJobs=18"
_TERMINATOR = re.compile("\x1e[0-9a-f]{16}")


def stage(cluster):
    """Job 1 is over, job 2 has all of `short` for 20 minutes, and job 3 waits for it. The rest go by their names."""
    cluster.wait_for_state(cluster.submit(run_s=1), "COMPLETED")
    cluster.wait_for_state(cluster.submit("--nodes=2", "--exclusive", "--time=20", run_s=1200), "RUNNING")
    cluster.submit("--time=5", "--constraint=amd", "--job-name=a|b\nc")
    array = ("--array=1-5%2", "--partition=gpu", "--gpus=a100:2", "--dependency=afterok:2")
    cluster.submit("--job-name=array", *array, user="mail")
    cluster.submit("--job-name=held", "--hold", "--exclusive")
    cluster.submit("--job-name=parts", "--hint=nomultithread", ":", "--job-name=parts", "--partition=gpu", user="mail")
    cluster.submit("--job-name=deadline", "--deadline=now+2hours", "--time=30", "--time-min=10", user="mail")
    suspended = cluster.submit("--job-name=suspended", "--partition=gpu", "--gres=shard:2", user="mail")
    cluster.wait_for_state(suspended, "RUNNING")
    cluster.run("scontrol", "suspend", suspended)
    cluster.run("scontrol", "update", "NodeName=g2", "State=DRAIN", "Reason=test")
    cluster.run("scontrol", "create", "reservation", "StartTime=now+3days", "Duration=60", "Nodes=c1", "Users=root")
    add = ("sacctmgr", "--immediate", "add")
    cluster.run(*add, "qos", "strict", *_QOS.split())
    cluster.run(*add, "account", "limited", *_ACCOUNT.split(), "QOS=strict,normal", "DefaultQOS=strict")
    cluster.run(*add, "user", "nobody", "account=limited")
    wait_until(lambda: "COMPLETED" in cluster.run("sacct", "--allocations", "--jobs=1"), "job 1 to be accounted")
    wait_until(lambda: cluster.field(3, "Reason") != "None" != cluster.field(4, "Reason"), "Slurm's reasons")


def ask(slurm):
    """A snapshot, and the jobs that ended in the last hour."""
    settings, now = slurm.settings(), time.time()
    ended = slurm.history(settings, now - 3600, now).jobs.drop_nulls("end")
    return slurm.snapshot(settings, slurm.policies(settings)), ended


def recorded_ways():
    """Each release with None, for its commands, and with each version of the API that it offers."""
    return [
        (path.name.removesuffix(".json.xz"), way)
        for path in sorted(FOLDER.iterdir())
        for way in (None, *(way for way in VERSIONS if f"/slurm/v0.0.{way}/ping" in _load(path)))
    ]


def recorded_slurm(release):
    replies = _load(FOLDER / f"{release}.json.xz")

    def run(command):
        terminator = _TERMINATOR.search(" ".join(command))
        return _TERMINATOR.sub(terminator[0] if terminator else "", replies[_key(" ".join(command))])

    return Slurm(run)


def replay(release, version):
    replies = _load(FOLDER / f"{release}.json.xz")

    def get(url, **_):
        reply = replies.get(_key(httpx.URL(url).raw_path.decode()))
        return httpx.Response(404) if reply is None else httpx.Response(200, text=reply)

    if version is None:
        return ask(recorded_slurm(release))
    with _offering(version, get):
        return ask(SlurmRest("http://127.0.0.1:1", lambda: "a.b.c"))


def record(release):
    replies, real_get = {}, httpx.get
    with SlurmCluster(*SETTINGS, rest=True, release=release, fine_grained=True) as cluster:
        stage(cluster)

        def run(command):
            output = replies[_key(" ".join(command))] = cluster.run_for_jobcast(command)
            return output

        def get(url, **options):
            if (reply := real_get(url, **options)).is_success:
                replies[_key(httpx.URL(url).raw_path.decode())] = reply.text
            return reply

        name = ".".join(ask(Slurm(run))[0].settings.version.split(".")[:2])
        for version in VERSIONS:
            with _offering(version, get), suppress(LookupError):
                ask(cluster.rest_client())
    text = json.dumps(replies, indent=0).replace(str(cluster.folder), "/var/slurm")
    text = text.replace(cluster.path.partition("/bin:")[0], "/usr") if cluster.is_newest else text
    text = re.sub(rf"\b{re.escape(socket.gethostname())}\b", "head", text)
    (FOLDER / f"{name}.json.xz").write_bytes(lzma.compress(text.encode()))


def _load(path):
    return json.loads(lzma.decompress(path.read_bytes()))


def _key(call):
    return re.sub(r"(start|end)_?time=[^ &]+", r"\1", _TERMINATOR.sub("", call))


@contextmanager
def _offering(version, get):
    """As a slurmrestd whose newest version is this one."""

    def limited(url, **options):
        asked = int(re.search(r"/v0\.0\.(\d+)/", url)[1])
        reply = httpx.Response(404) if asked > version else get(url, **options)
        if url.endswith(f"{version}/ping") and reply.status_code == httpx.codes.NOT_FOUND:
            raise LookupError(version)
        return reply

    with patch.object(httpx, "get", limited):
        yield


if __name__ == "__main__":
    record(sys.argv[1])
