"""A real PostgreSQL on loopback, with a scratch data folder."""

import atexit
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

from tests.support.requirements import require

# Debian keeps the server's programs off the path.
_PATH = os.pathsep.join([*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ.get("PATH", os.defpath)])


@cache
def shared():
    """One server for all the tests of this process. Whoever stops it starts it again."""
    require(shutil.which("initdb", path=_PATH), "PostgreSQL")
    server = Postgres().__enter__()
    atexit.register(server.__exit__)
    return server


class Postgres:
    """Runs for the length of a `with` block."""

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="postgres-", dir="/tmp")
        self._numbers = count()
        self._owner = {}
        if os.geteuid() == 0:  # It refuses to run as root.
            self._owner = {"user": "nobody", "group": pwd.getpwnam("nobody").pw_gid}
            shutil.chown(self._folder.name, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run("initdb", "--no-sync", "--auth=trust", "--username=jobcast", "--encoding=UTF8", "--no-locale", "data")
        self.start()
        return self

    def __exit__(self, *failure):
        self.stop()
        self._folder.cleanup()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off"
        self._run("pg_ctl", "start", "--pgdata=data", "--log=log", "--wait", f"--options={options}")

    def stop(self):
        self._run("pg_ctl", "stop", "--pgdata=data", "--mode=fast", "--wait")

    def new_database(self, *options):
        """The URL of an empty database."""
        name = f"test{next(self._numbers)}"
        self._run("createdb", "--host=127.0.0.1", f"--port={self.port}", "--username=jobcast", *options, name)
        return f"postgresql://jobcast@127.0.0.1:{self.port}/{name}"

    def _run(self, *command):
        options = {"cwd": self._folder.name, "env": {"PATH": _PATH}, "timeout": 120, **self._owner}
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == 0, done.stdout + done.stderr
