"""Running PBS's read-only commands, and reading their JSON, which older releases write badly."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from jobcast.backends.commands import CommandError, run_program
from jobcast.core.scheduler import SchedulerOptions

Reply = TypeVar("Reply")

_ENVIRONMENT = re.compile(rb'^([ \t]+)"Variable_List":\s*\{\n.*?^\1\}', re.MULTILINE | re.DOTALL)
_SOUND = rb'(?:"(?:[ !#-\[\]-~]|\\["\\/bfnrt])*+"|-?(?:0|[1-9]\d*)(?:\.\d+)?|true|false|null),?$'
# Every release writes one value to a line, so a bad one reaches to the next name or bracket.
_BAD_VALUE = re.compile(
    rb'^([ \t]*"[^\n]+?":[ \t]*+)(?![{\[]|%s)((?s:.*?))(?=,?\n[ \t]*(?:"[^\n]+?":|\},?$))' % _SOUND, re.MULTILINE
)


class NoSuchJobError(CommandError):
    """PBS does not know the job, or no longer does."""


class Commands:
    def __init__(self, options: SchedulerOptions) -> None:
        chosen = {"PBS_CONF_FILE": options.config_file, "PBS_DEFAULT": options.cluster}
        environment = os.environ | {name: str(value) for name, value in chosen.items() if value}
        stated: dict[str, str] = {}
        with suppress(OSError):
            text = Path(environment.get("PBS_CONF_FILE", "/etc/pbs.conf")).read_text(errors="replace")
            stated = dict(re.findall(r"^(PBS_\w+)=(\S+)", text, re.MULTILINE))
        self.configuration = stated | environment
        # Under cron and systemd, PBS is seldom on the PATH.
        own = [f"{self.configuration['PBS_EXEC']}/bin"] if "PBS_EXEC" in self.configuration else []
        self.path = os.pathsep.join([environment.get("PATH", os.defpath), *own])
        # Times come as text in the caller's zone. In UTC, a change of the clocks does no harm.
        self._environment = environment | {"PATH": self.path, "TZ": "UTC0", "LC_ALL": "C"}

    def output(self, *command: str) -> bytes:
        """qstat prints the same JSON for an empty queue and for a dead server, and may complain and exit with 0."""
        status, output, complaints = run_program("PBS", command, self._environment, reads_history="-x" in command)
        if status or re.search("cannot connect|Connection refused|not configured|Unauthorized|Failure", complaints):
            cause = complaints.splitlines()[-1].removeprefix(f"{command[0]}: ") if complaints else f"status {status}"
            kind = NoSuchJobError if re.search("Unknown Job Id|Job has finished", complaints) else CommandError
            raise kind(f"{command[0]} failed: {cause.strip()}")
        return output

    def json(self, shape: type[Reply], *command: str) -> Reply:
        """Numbers with a fraction stay text, since PBS writes whatever looks like a number as one."""
        output, decoder = self.output(*command), msgspec.json.Decoder(shape, float_hook=str)
        with suppress(msgspec.DecodeError, UnicodeError):
            return decoder.decode(output)
        output = _ENVIRONMENT.sub(rb'\1"Variable_List":0', output)
        try:
            return decoder.decode(_BAD_VALUE.sub(_quoted, output))
        except (msgspec.DecodeError, UnicodeError) as error:
            cause = str(error)[:100] if output.strip() else "it is empty"
            raise CommandError(f"cannot read the output of {' '.join(command)}: {cause}") from None

    def objects(self, kind: str, *command: str) -> dict[str, dict[str, Any]]:
        """The attributes of each server, queue or node."""
        if not isinstance(found := self.json(dict[str, Any], *command).get(kind), dict) or not found:
            raise CommandError(f"the output of {' '.join(command)} has no {kind}")
        return found


def _quoted(line: re.Match[bytes]) -> bytes:
    value = line[2].decode(errors="replace").removeprefix('"').removesuffix('"').replace('\\"', '"')
    return line[1] + msgspec.json.encode(value)
