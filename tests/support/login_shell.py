"""Running jobcast against a `SlurmCluster` as one of its ordinary users."""

import gc
import io
import json
import os
import pwd
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout

import pytest

from jobcast.cli.main import main

_COMMANDS = ("sacct", "sacctmgr", "scontrol", "squeue")


class LoginShell:
    """Slurm's commands really run as the user. jobcast runs in this process, which spares its imports each time."""

    def __init__(self, cluster, user, folder):
        self._uid, group = pwd.getpwnam(user)[2:4]
        self._log = folder / "calls"
        self._log.touch()
        as_user = f"setpriv --reuid={self._uid} --regid={group} --clear-groups"
        for command in _COMMANDS:
            program = shutil.which(command, path=cluster.path)
            script = f'#!/bin/sh\necho {command} >>{self._log}\nexec {as_user} {program} "$@"\n'
            (folder / command).write_text(script)
            (folder / command).chmod(0o755)
        self.variables = {
            "PATH": f"{folder}:{os.environ['PATH']}",
            "SLURM_CONF": cluster.environment()["SLURM_CONF"],
            "JOBCAST_CACHE": str(folder / "cache"),
            # What users set for their own comfort must change nothing.
            "SQUEUE_USERS": "nobody",
            "SACCT_FORMAT": "JobID",
            "SLURM_TIME_FORMAT": "relative",
        }

    def run(self, *arguments, **variables):
        output, errors = io.StringIO(), io.StringIO()
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(output), redirect_stderr(errors):
            for name, value in (self.variables | variables).items():
                patch.setenv(name, value)
            patch.setattr(os, "geteuid", lambda: self._uid)
            patch.setattr(gc, "set_threshold", lambda _: None)  # This process is not short-lived.
            patch.setattr(sys, "argv", ["jobcast", *map(str, arguments)])
            with pytest.raises(SystemExit) as stop:
                main()
        return subprocess.CompletedProcess(arguments, stop.value.code, output.getvalue(), errors.getvalue())

    def ask(self, *arguments, **variables):
        result = self.run(*arguments, "--json", **variables)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def finding(self, subject, **variables):
        findings = json.loads(self.run("doctor", "--json", **variables).stdout)["findings"]
        return next(finding for finding in findings if finding["subject"] == subject)

    def take_calls(self):
        """The Slurm commands that have run since this was last called."""
        calls = self._log.read_text().split()
        self._log.write_text("")
        return calls
