"""A real OpenPBS 23.06, replayed: commands that print what it printed at one moment, and refuse all other calls.

Twelve minutes of `sleep` jobs were recorded in America/Chicago. n1 to n3 have 8 CPUs, and g1 has 8 and 2 GPUs.
`submit` routes to `gpu` (ada only), `short` (3 minutes, 3 running jobs a user) or `long` (up to an hour, n1 to n3). The
reservation R3 has n1 for two minutes. The recording also holds the site's settings, and `events.tsv`: what was done.
"""

import json
import lzma
import os
import pwd
import re
from pathlib import Path

from tests.support.login_shell import LoginShell

RECORDING = json.loads(lzma.decompress((Path(__file__).parents[1] / "backends/pbs/openpbs-23.06.json.xz").read_bytes()))
LOG = RECORDING["accounting/20261229"]
ME = pwd.getpwuid(os.geteuid()).pw_name

JOBS, HISTORY = "qstat -f -t -F json", "qstat -x -f -t -F json"
SERVER, QUEUES, NODES = "qstat -Bf -F json", "qstat -Qf -F json", "pbsnodes -av -F json"
_FILES = {
    JOBS: "qstat-f-t.json",
    HISTORY: "qstat-x-f-t.json",
    SERVER: "qstat-Bf.json",
    QUEUES: "qstat-Qf.json",
    NODES: "pbsnodes-av.json",
    "qstat -f -F json": "qstat-f.json",
    "pbs_rstat -f": "pbs_rstat-f.txt",
}
_PROGRAM = """#!/bin/sh
folder=${0%/*} call="${0##*/} $*"
echo "$call" >>"$folder/calls"
if [ ! -e "$folder/replies/$call" ]; then echo "qstat: Unknown Job Id ${call##* }" >&2; exit 153; fi
/bin/cat "$folder/replies/$call"
/bin/cat "$folder/replies/$call.errors" >&2
exit $(/bin/cat "$folder/replies/$call.status")
"""


def recorded_reply(name, command):
    return next(reply for reply in json.loads(RECORDING[f"replies/{name}.json"]) if reply["command"] == command)


class PbsSite(LoginShell):
    """Whoever runs the tests takes the place of `user`."""

    def __init__(self, folder, moment, user="ada"):
        self.folder, self._user, self._uid, self._log = folder, user, os.geteuid(), folder / "calls"
        (folder / "replies").mkdir(parents=True)
        self._log.touch()
        for program in ("qstat", "pbsnodes", "pbs_rstat"):
            (folder / program).write_text(_PROGRAM)
            (folder / program).chmod(0o755)
        self.variables = {
            "PATH": str(folder),
            "PBS_CONF_FILE": str(folder / "pbs.conf"),
            "JOBCAST_CACHE": str(folder / "cache"),
            "JOBCAST_SERVER": "",
        }
        self.move_to(moment)

    def move_to(self, moment):
        for path in (self.folder / "replies").iterdir():
            path.unlink()
        for command, name in _FILES.items():
            self.answer(command, re.sub(rf"\b{self._user}\b", ME, RECORDING[f"{moment}/{name}"]))
        for command in (JOBS, HISTORY):
            whole = json.loads(self.text(command))
            for name in (name for name in whole.get("Jobs", ()) if not re.search(r"\[\d", name)):
                own = {job: value for job, value in whole["Jobs"].items() if re.sub(r"\[\d+\]", "[]", job) == name}
                for spelled in (name, name.removesuffix(".pbs1")):
                    self.answer(f"{command} {spelled}", json.dumps(whole | {"Jobs": own}, indent=4))

    def text(self, command):
        return (self.folder / "replies" / command).read_text()

    def answer(self, command, stdout, stderr="", status=0):
        for ending, text in (("", stdout), (".errors", stderr), (".status", str(status))):
            (self.folder / "replies" / f"{command}{ending}").write_bytes(text.encode(errors="surrogateescape"))

    def answer_as(self, command, reply):
        self.answer(command, reply["stdout"], reply["stderr"], reply["exit"])

    def change(self, command, name, **attributes):
        """Set attributes of one job, queue, node or server. None unsets one."""
        whole = json.loads(self.text(command))
        (objects,) = (value for value in whole.values() if isinstance(value, dict))
        objects[name] = {key: value for key, value in (objects.get(name, {}) | attributes).items() if value is not None}
        self.answer(command, json.dumps(whole, indent=4))

    def turn_history_off(self):
        self.change(SERVER, "pbs1", job_history_enable=None)
        for path in list((self.folder / "replies").glob(f"{HISTORY}*")):
            if path.suffix not in (".errors", ".status"):
                self.answer_as(path.name, recorded_reply("history-off", HISTORY))

    def stop_server(self):
        for command in _FILES:
            self.answer_as(command, recorded_reply("server-down", NODES if command == NODES else "qstat -f -F json"))

    def script(self, name, text=None):
        (path := self.folder / name).write_text(text or RECORDING[f"scripts/{name}"])
        return path

    def take_calls(self):
        calls = self._log.read_text().splitlines()
        self._log.write_text("")
        return calls
