"""Karnak's eight commands, with their old flags, variables and exit codes. They print what the service sends.

Unlike jobcast's own commands they write everything to standard output, and `-h` asks for HTML.
"""

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

from jobcast.client.site import login_headers, site_setting
from jobcast.client.transport import Transport, segment
from jobcast.core.errors import JobcastError
from jobcast.core.text import printable
from jobcast.runtime.full_disk import full_disk_reported

_LOOPBACK = "127.0.0.1"
_SERVICE_PORT = "8080"
_FORMS = {"text": "txt", "xml": "xml", "html": "html", "json": "json"}
_VARIABLES = (
    "KARNAK_HOST and KARNAK_PORT name the service. Without them it is the site's jobcast server, or else "
    f"{_LOOPBACK}:{_SERVICE_PORT}."
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, command: str, arguments: str, purpose: str) -> None:
        usage = f"{command} [options] {arguments}".rstrip()
        super().__init__(command, usage, purpose, _VARIABLES, add_help=False)
        self.add_argument("words", nargs="*", help=argparse.SUPPRESS)
        self.add_argument("--help", action="help", help="show this help and exit")
        for name, suffix in _FORMS.items():
            means = f"print {'plain text (default)' if name == 'text' else name.upper()}"
            self.add_argument(f"-{name[0]}", f"--{name}", dest="form", action="store_const", const=suffix, help=means)
        self.set_defaults(form="txt")

    def read(self, min_words: int, max_words: int) -> argparse.Namespace:
        given = self.parse_intermixed_args()
        if not min_words <= len(given.words) <= max_words:
            self.print_usage()
            sys.exit(1)
        return given

    def error(self, message: str) -> NoReturn:
        self.print_usage()
        _stop(f"{self.prog}: error: {message}", 2)


def ksystems() -> None:
    given = _Parser("ksystems", "", "Show how busy each system is.").read(0, 0)
    _get(f"system/status.{given.form}")


def ksystem() -> None:
    given = _Parser("ksystem", "SYSTEM", "Show how busy each queue of a system is.").read(1, 1)
    _get(f"system/{segment(given.words[0])}/status.{given.form}")


def kqueue() -> None:
    given = _Parser("kqueue", "[QUEUE@]SYSTEM", "Show the present and recent jobs of a queue.").read(1, 1)
    queue, system = _location(given.words[0]) if "@" in given.words[0] else ("all_jobs", given.words[0])
    _get(f"system/{segment(system)}/queue/{segment(queue)}/summary.{given.form}")


def kjobs() -> None:
    given = _Parser("kjobs", "SYSTEM", "List the waiting jobs of a system, in queue order.").read(1, 1)
    _get(f"system/{segment(given.words[0])}/job/waiting.{given.form}")


def _queued(command: str, kind: str, question: str) -> None:
    given = _Parser(command, "SYSTEM JOB", f"Forecast {question}.").read(2, 2)
    system, job = map(segment, given.words)
    _get(f"v2/{kind}/system/{system}/job/{job}/prediction/{kind}.{given.form}")


def _hypothetical(command: str, kind: str, question: str) -> None:
    parser = _Parser(command, "CORES H:M:S QUEUE@SYSTEM [QUEUE@SYSTEM ...]", f"Forecast {question}.")
    parser.add_argument("-c", "--confidence", type=int, default=90, metavar="PERCENT", help="10 to 95 (default 90)")
    parser.add_argument("-g", "--group", type=int, metavar="N", help="rank the queues in N numbered groups")
    parser.add_argument("-l", "--labels", metavar="A,B,C", help="rank the queues in groups with these names")
    given = parser.read(3, sys.maxsize)
    cores, wall_time, *places = given.words
    if given.form == "html":
        _stop("HTML is not offered for a hypothetical job; use --text, --xml or --json")
    if not re.fullmatch(r"[0-9]{1,9}", cores):
        _stop(f"the number of cores must be a whole number, not {cores!r}")
    if not re.fullmatch(r"[0-9]{1,6}(:[0-9]{1,6}){2}", wall_time):
        _stop(f"the wall time must be written hours:minutes:seconds, not {wall_time!r}")
    if not 10 <= given.confidence <= 95:
        _stop(f"the confidence must be from 10 to 95 percent, not {given.confidence}")
    form = "LabeledGroup" if given.labels else "Raw" if given.group is None else "Group"
    items = [f"processors {cores}", f"requestedWallTime {wall_time}", f"confidence {given.confidence}"]
    items += [f"location {system} {queue}" for queue, system in map(_location, places)]
    items += [f"Format {form}", f"NumGroups {given.group or 3}", f"Labels {given.labels or ''}"]
    body = "".join(f"{printable(item)}\n" for item in items).encode()

    def ask(server: Transport) -> str:
        result = _fetch(server, f"{server.prefix}/karnak/v2/{kind}/prediction/", body)
        return _fetch(server, f"{result.rpartition('.')[0]}.{given.form}")

    _print_reply(ask)


kwait = partial(_queued, "kwait", "waittime", "how long a queued job will wait")
kstart = partial(_queued, "kstart", "starttime", "when a queued job will start")
kwouldwait = partial(_hypothetical, "kwouldwait", "waittime", "how long a job would wait in each of these queues")
kwouldstart = partial(_hypothetical, "kwouldstart", "starttime", "when a job would start in each of these queues")


def _location(text: str) -> Sequence[str]:
    if not re.fullmatch(r"[^@\s]+@[^@\s]+", text):
        _stop(f"a location must be written queue@system, not {text!r}")
    return text.split("@")


def _get(path: str) -> None:
    _print_reply(lambda server: _fetch(server, f"{server.prefix}/karnak/{path}"))


def _print_reply(ask: Callable[[Transport], str]) -> None:
    try:
        text = printable(ask(Transport(_address())), keep="\n")
    except JobcastError as error:
        _stop(f"request failed: {error}")
    with full_disk_reported():
        sys.stdout.buffer.write(f"{text}\n".encode())  # The locale may be ASCII, and the reply may hold a plus-minus.


def _address() -> str:
    host, port = os.environ.get("KARNAK_HOST"), os.environ.get("KARNAK_PORT")
    if host:
        return f"http://{f'[{host}]' if host.count(':') > 1 else host}:{port or 80}"
    if not port and (server := site_setting().server):
        return server
    return f"http://{_LOOPBACK}:{port or _SERVICE_PORT}"


def _fetch(server: Transport, path: str, body: bytes | None = None) -> str:
    # The old variables know only plain HTTP, which is no place for a login.
    headers = {} if os.environ.get("KARNAK_HOST") else login_headers()
    reply = server.send(path, body, headers | ({} if body is None else {"Content-Type": "text/plain"}))
    if reply.status != 200:
        _stop(f"request failed: {reply.reason} ({reply.status})")
    return reply.body.decode(errors="replace")


def _stop(complaint: str, exit_code: int = 1) -> NoReturn:
    with full_disk_reported():
        print(printable(complaint))
    sys.exit(exit_code)
