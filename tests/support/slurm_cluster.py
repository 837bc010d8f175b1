"""A real Slurm on loopback, with accounting, fair-share and pretend GPUs. It needs root, but no systemd or cgroups.

To try jobcast by hand, this opens a shell whose Slurm commands reach a fresh cluster, and stops it when the shell ends:

    python -m tests.support.slurm_cluster [--newest] [--busy] [--set PrivateData=jobs] [--no-accounting] [COMMAND...]

| Partition       | Nodes  | Longest job | Hardware of each node                        |
|-----------------|--------|-------------|----------------------------------------------|
| short (default) | c1, c2 | 30 minutes  | 8 CPUs, 16,000 MB; c1 is `intel`, c2 `amd`   |
| long            | c2     | 2 days      |                                              |
| gpu             | g1, g2 | 4 hours     | the same, with 4 a100 on g1 and 2 v100 on g2 |
"""

import argparse
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from jobcast.backends.slurm.commands import run_command
from jobcast.backends.slurm.slurmrestd import SlurmRest

# Logins that every Debian has, so that no account is ever added to the host.
ACCOUNT_OF_USER = {"games": "physics", "news": "physics", "mail": "biology"}
SHARES = {"physics": 30, "biology": 10}
NODES = {
    "c1": "Features=intel",
    "c2": "Features=amd",
    "g1": "Features=intel,nvlink Gres=gpu:a100:4",
    "g2": "Features=amd Gres=gpu:v100:2",
}
GPUS = {"g1": ("a100", 4), "g2": ("v100", 2)}
PARTITIONS = {
    "short": "Nodes=c[1-2] MaxTime=30 DefaultTime=10 Default=YES",
    "long": "Nodes=c2 MaxTime=2-0 DefaultTime=60",
    "gpu": "Nodes=g[1-2] MaxTime=4:00:00 DefaultTime=10",
}
LIMITED_QOS = ("limited", "MaxJobsPerUser=1", "MaxTRESPerJob=cpu=4", "MaxWall=20")

RELEASES = ("installed", "newest")
"""The host's own Slurm, and the one that .ci/install-newest-slurm unpacks."""

_NEWEST = Path(os.environ.get("NEWEST_SLURM", "/opt/slurm-newest"))
_PROGRAMS = ("munged", "mariadbd", "mariadb-install-db", "slurmdbd", "slurmctld", "slurmd", "sbatch")
_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin"
_PATIENCE_S = 90


def can_start(release="installed"):
    if release == "newest" and not (_NEWEST / "complete").exists():
        return False
    # Slurm listens on the address of the host's name, whatever address it is given.
    on_loopback = socket.gethostbyname(socket.gethostname()).startswith("127.")
    return os.geteuid() == 0 and on_loopback and all(shutil.which(program, path=_PATH) for program in _PROGRAMS)


def can_serve_rest(release="installed"):
    has_tokens = any(Path("/usr/lib").glob("*/slurm*/auth_jwt.so"))
    return can_start(release) and has_tokens and shutil.which("slurmrestd", path=_PATH) is not None


def wait_until(condition, what, patience_s=_PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not (outcome := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.1)
    return outcome


class SlurmCluster:
    """Runs for the length of a `with` block. `settings` are extra lines of slurm.conf. `rest` adds slurmrestd.

    With `fine_grained`, c2 has two threads to a core, and the GPUs of g2 can be shared as 8 shards.
    `machine` replaces the nodes and the partitions: for each, its settings by name.
    """

    def __init__(self, *settings, accounting=True, rest=False, release="installed", fine_grained=False, machine=None):
        usual = {node: f"CPUs=8 RealMemory=16000 {extras}" for node, extras in NODES.items()}, PARTITIONS
        self._nodes, self._partitions = machine or usual
        self._fine_grained = fine_grained
        self.is_newest = release == "newest"
        self.path = f"{_NEWEST}/bin:{_PATH}" if self.is_newest else _PATH
        self._settings = settings
        self._rest = rest
        self._accounting = accounting
        self._daemons = {}

    def __enter__(self):
        with ExitStack() as undo:
            # Sockets need a short path, and ordinary users must be able to reach them.
            self.folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp")))
            self.folder.chmod(0o755)
            undo.callback(self._stop_daemons)
            self._write_configuration()
            self._start_munge()
            if self._accounting:
                self._start_accounting()
            self._start_scheduler()
            undo.callback(self.cancel_all)
            if self._rest:
                self._start_rest()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *failure):
        self._undo.close()

    def environment(self, user="root"):
        """What a login shell of this user would have."""
        home = self.folder / "home" / user
        if not home.exists():
            home.mkdir(parents=True)
            shutil.chown(home, user)
        kept = {name: value for name, value in os.environ.items() if name.endswith("_THREADS") or name == "NO_COLOR"}
        return kept | {"PATH": self.path, "HOME": str(home), "LANG": "C.UTF-8", "SLURM_CONF": str(self._slurm_conf)}

    def as_user(self, user, **variables):
        """Arguments for `subprocess` that run a command as this user, in their home folder."""
        environment = self.environment(user) | variables
        group = pwd.getpwnam(user).pw_gid
        return {"user": user, "group": group, "extra_groups": [], "env": environment, "cwd": environment["HOME"]}

    def run(self, *command, user="root"):
        done = self._attempt(*command, user=user)
        assert done.returncode == 0, f"{' '.join(command)}: {done.stdout}{done.stderr}"
        return done.stdout

    def run_for_jobcast(self, command):
        """The `Runner` of a `Slurm` that reaches this cluster."""
        return run_command([shutil.which(command[0], path=self.path), *command[1:]], self._slurm_conf)

    def rest_client(self):
        token = self.run("scontrol", "token", "lifespan=3600").strip().removeprefix("SLURM_JWT=")
        return SlurmRest(self.rest_url, lambda: token, "root")

    def succeeds(self, *command, user="root"):
        return self._attempt(*command, user=user).returncode == 0

    def submit(self, *options, user="games", run_s=600):
        """Submit a job that sleeps, and return its id."""
        command = ("sbatch", "--parsable", "--output=/dev/null", *options, f"--wrap=exec sleep {run_s}")
        return self.run(*command, user=user).strip()

    def field(self, job, name):
        """One of squeue's fields, for a job of any state."""
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}:").strip()

    def wait_for_state(self, job, *states):
        wait_until(lambda: self.field(job, "State") in states, f"job {job} to be {' or '.join(states)}")

    def cancel_all(self):
        """Empty the queue. The processes of a job would outlive its slurmd."""
        if "slurmctld" in self._daemons and (jobs := self.run("squeue", "--all", "--noheader", "--format=%F").split()):
            self._attempt("scancel", "--quiet", *set(jobs))
            wait_until(lambda: not self.run("squeue", "--all", "--noheader"), "the queue to empty")

    @contextmanager
    def frozen(self, daemon):
        """The daemon takes connections but never answers, like one that is overloaded."""
        self._daemons[daemon].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._daemons[daemon].send_signal(signal.SIGCONT)

    def stop(self, daemon):
        process = self._daemons.pop(daemon)
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    @property
    def _slurm_conf(self):
        return self.folder / "slurm.conf"

    def _attempt(self, *command, user="root"):
        return subprocess.run(
            command, capture_output=True, text=True, timeout=_PATIENCE_S, check=False, **self.as_user(user)
        )

    def _launch(self, name, *command, user="root", **variables):
        with (self.folder / f"{name}.log").open("w") as log:
            self._daemons[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.as_user(user, **variables),
            )

    def _await(self, name, is_ready):
        def ready_or_dead():
            for daemon, process in self._daemons.items():
                assert process.poll() is None, f"{daemon} stopped:\n{(self.folder / f'{daemon}.log').read_text()}"
            return is_ready()

        wait_until(ready_or_dead, f"{name} to start")

    def _stop_daemons(self):
        for node in self._nodes.keys() & self._daemons.keys():
            self._daemons[node].terminate()
        for daemon in reversed(list(self._daemons)):
            self.stop(daemon)

    def _start_munge(self):
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(secrets.token_bytes(128))
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._launch("munged", "munged", "--foreground", "--force", f"--socket={self.folder}/munge.socket", *files)
        self._await("munged", (self.folder / "munge.socket").exists)

    def _start_accounting(self):
        storage = ("--no-defaults", "--user=root", f"--datadir={self.folder}/mariadb", "--innodb-log-file-size=8M")
        throwaway = ("--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0", "--debug-no-sync")
        address = self.folder / "mariadb.socket"
        self.run("mariadb-install-db", *storage, *throwaway, "--skip-test-db")
        self._launch("mariadbd", "mariadbd", *storage, *throwaway, "--skip-networking", f"--socket={address}")
        ping = ("mariadb-admin", "--no-defaults", f"--socket={address}", "ping")
        self._await("mariadbd", lambda: self.succeeds(*ping))
        self._launch("slurmdbd", "slurmdbd", "-D", MYSQL_UNIX_PORT=str(address))
        self._await("slurmdbd", lambda: self.succeeds("sacctmgr", "list", "qos"))

        add = ("sacctmgr", "--immediate", "add")
        self.run(*add, "cluster", "loopback")
        self.run(*add, "qos", *LIMITED_QOS)
        for account, shares in SHARES.items():
            self.run(*add, "account", account, f"Fairshare={shares}")
        for user, account in ACCOUNT_OF_USER.items():
            self.run(*add, "user", user, f"Account={account}", "QOS=normal,limited", "DefaultQOS=normal")

    def _start_scheduler(self):
        self._launch("slurmctld", "slurmctld", "-D", "-i")
        self._await("slurmctld", lambda: _listens(self._address, self._controller_port))
        for node in self._nodes:
            self._launch(node, "slurmd", "-D", "-N", node, *["-d", f"{_NEWEST}/bin/slurmstepd"] * self.is_newest)
        idle = ("sinfo", "--noheader", "--Node", "--format=%N %t")
        self._await("slurmd", lambda: all(f"{node} idle\n" in self._attempt(*idle).stdout for node in self._nodes))

    def _start_rest(self):
        (port,) = _free_ports("127.0.0.1", 1)
        self.rest_url = f"http://127.0.0.1:{port}"
        command = ("slurmrestd", "-a", "rest_auth/jwt", f"127.0.0.1:{port}")
        # Containers do not allow it to unshare.
        security = "disable_unshare_sysv,disable_unshare_files"
        self._launch("slurmrestd", *command, user="daemon", SLURM_JWT="daemon", SLURMRESTD_SECURITY=security)
        self._await("slurmrestd", lambda: _listens("127.0.0.1", port))

    def _write_configuration(self):
        folder, host = self.folder, socket.gethostname().partition(".")[0]
        self._address = address = socket.gethostbyname(socket.gethostname())
        self._controller_port, database_port, *node_ports = _free_ports(address, 2 + len(self._nodes))
        shared = [
            "SlurmUser=root",
            "AuthType=auth/munge",
            f"AuthInfo=socket={folder}/munge.socket",
            *(setting for setting in self._settings if setting.startswith("PrivateData=")),
        ]
        if self.is_newest:
            shared.append(f"PluginDir={_NEWEST}/plugins")
        if self._rest:
            _write(folder / "jwt.key", secrets.token_hex(32), mode=0o600)
            shared += ["AuthAltTypes=auth/jwt", f"AuthAltParameters=jwt_key={folder}/jwt.key"]
        accounting = [
            "AccountingStorageType=accounting_storage/slurmdbd",
            f"AccountingStorageHost={address}",
            f"AccountingStoragePort={database_port}",
            f"AccountingStoragePass={folder}/munge.socket",
            "AccountingStorageEnforce=associations,limits,qos",
            "AccountingStorageTRES=gres/gpu,gres/gpu:a100,gres/gpu:v100",
            "PriorityType=priority/multifactor",
            "PriorityWeightFairshare=100000",
            "PriorityWeightAge=1000",
        ]
        scheduler = [
            "ClusterName=loopback",
            f"SlurmctldHost={host}({address})",
            f"SlurmctldPort={self._controller_port}",
            "CommunicationParameters=NoInAddrAny,NoCtldInAddrAny",
            f"SlurmctldPidFile={folder}/slurmctld.pid",
            f"StateSaveLocation={folder}/state",
            f"SlurmdPidFile={folder}/%n.pid",
            f"SlurmdSpoolDir={folder}/spool-%n",
            "SlurmdParameters=config_overrides",  # Believe the hardware below, not the host's.
            "ProctrackType=proctrack/linuxproc",
            "JobAcctGatherType=jobacct_gather/linux",
            "JobAcctGatherFrequency=task=1",
            "MailProg=/bin/true",
            "KillWait=1",
            "ReturnToService=2",
            "MaxJobCount=100000",
            "MaxArraySize=60001",
            "GresTypes=gpu,shard",
            "SelectType=select/cons_tres",
            f"SelectTypeParameters=CR_{'Core' if self._fine_grained else 'CPU'}_Memory",
            "DefMemPerCPU=1000",
            "SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1,bf_window=4320",
        ]
        finer = {"c2": " Sockets=1 CoresPerSocket=4 ThreadsPerCore=2", "g2": ",shard:8"} if self._fine_grained else {}
        nodes = [
            f"NodeName={node} NodeHostname={host} NodeAddr={address} Port={port} {extras}{finer.get(node, '')}"
            for (node, extras), port in zip(self._nodes.items(), node_ports, strict=True)
        ]
        partitions = [f"PartitionName={name} {settings}" for name, settings in self._partitions.items()]
        extras = [setting for setting in self._settings if setting not in shared]
        replaced = tuple(setting.partition("=")[0] + "=" for setting in extras)
        usual = [line for line in scheduler + accounting * self._accounting if not line.startswith(replaced)]
        _write(self._slurm_conf, *shared, *usual, *nodes, *partitions, *extras)
        _write(
            folder / "slurmdbd.conf",
            *shared,
            f"DbdHost={host}",
            f"DbdAddr={address}",
            f"DbdPort={database_port}",
            "CommunicationParameters=NoInAddrAny",
            f"PidFile={folder}/slurmdbd.pid",
            "StorageType=accounting_storage/mysql",
            "StorageHost=localhost",
            "StorageUser=root",
            mode=0o600,
        )
        # The default plug-in needs systemd. 22.05 cannot do without one, but never uses it here.
        _write(folder / "cgroup.conf", f"CgroupPlugin={'disabled' if self.is_newest else 'cgroup/v1'}")
        # Slurm ignores a GPU that has no device file, and is content with any file.
        devices = []
        for node, (model, count) in GPUS.items():
            for index in range(count):
                (folder / f"{model}-{index}").touch()
            devices.append(f"NodeName={node} Name=gpu Type={model} File={folder}/{model}-[0-{count - 1}]")
        _write(folder / "gres.conf", *devices, *["NodeName=g2 Name=shard Count=8"] * self._fine_grained)


def _write(path, *lines, mode=0o644):
    path.write_text("".join(f"{line}\n" for line in lines))
    path.chmod(mode)


def _free_ports(address, count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((address, 0))).getsockname()[1] for _ in range(count)]


def _listens(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def fill_queue(cluster):
    """More work than there is room for, from every user, for CPUs and for GPUs."""
    for user in ACCOUNT_OF_USER:
        cluster.submit("--array=1-6", "--cpus-per-task=4", "--time=3", user=user, run_s=100)
        cluster.submit("--array=1-3", "--partition=gpu", "--gpus=a100:2", "--time=5", user=user, run_s=200)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--set", action="append", default=[], metavar="LINE", help="a line to add to slurm.conf")
    parser.add_argument("--newest", action="store_true", help="the release that .ci/install-newest-slurm unpacks")
    parser.add_argument("--no-accounting", action="store_true")
    parser.add_argument("--busy", action="store_true", help="start with a full queue")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="what to run in place of a shell")
    arguments = parser.parse_args()
    release = "newest" if arguments.newest else "installed"
    if not can_start(release):
        sys.exit("this needs root, the packages in .ci/debian-packages.txt, and a host name that resolves to loopback")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with SlurmCluster(*arguments.set, accounting=not arguments.no_accounting, release=release) as cluster:
        if not arguments.no_accounting:
            cluster.run("sacctmgr", "--immediate", "modify", "user", "root", "set", "QOS=normal,limited")
        if arguments.busy:
            fill_queue(cluster)
        variables = {"SLURM_CONF": cluster.environment()["SLURM_CONF"], "XDG_CACHE_HOME": str(cluster.folder / "cache")}
        variables["PATH"] = cluster.path
        print(f"Slurm is up: SLURM_CONF={variables['SLURM_CONF']}", file=sys.stderr)
        return subprocess.call(arguments.command or [os.environ.get("SHELL", "sh")], env=os.environ | variables)


if __name__ == "__main__":
    sys.exit(main())
