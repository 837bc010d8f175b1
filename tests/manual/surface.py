"""Everything that is public, as docs/reference.md lists it. `python -m tests.manual.surface` rewrites that list."""

import dataclasses
import enum
import inspect
import re
from pathlib import Path

import typer.main

import jobcast
import jobcast.dask
import jobcast.replies
from jobcast.cli.main import app
from jobcast.core import explanations, flags, reading, replays
from jobcast.service.web.app import ROUTES

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
LIST = re.compile(r"(?<=<!-- public -->\n\n).*(?=<!-- end of public -->)", re.DOTALL)
PARTS = {
    "`Flag.left_s`, `JobStatus.finish`": flags.Interval,
    "Each of `Flag.causes`": flags.Finding,
    "A `cause`": flags.Cause,
    "`Flag.action`": flags.Action,
    "`Replay.post_mortem`": replays.PostMortem,
    "Each of `Explanation.findings`": explanations.RunFinding,
    "A finding's `kind`": explanations.FindingKind,
    "Each of `Explanation.requests`": explanations.SizedRequest,
    "`Explanation.comparison`": explanations.Comparison,
    "`JobLog.notes`, `TaskSet.notes`": reading.ReadingNotes,
    "Each of their `left_out`": reading.LeftOut,
}
# What the login node, the service and the backtest call. They take private records.
INTERNAL = {
    "Forecaster": {"models", "observe", "forecast", "forecast_request", "to_bytes", "from_bytes", "replay"},
}


def call(name, function):
    parameters = inspect.signature(function).parameters.values()
    words, starred = [], False
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY and not starred:
            words.append("*")
        starred |= each.kind in (each.KEYWORD_ONLY, each.VAR_POSITIONAL)
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        is_plain = isinstance(each.default, str | int | float | None)
        default = repr(each.default.value if hasattr(each.default, "value") else each.default) if is_plain else "..."
        words += [] if each.name == "self" else [stars + each.name + (each.default is not each.empty) * f"={default}"]
    return f"`{name}({', '.join(words)})`"


def python_row(name, thing):
    if not inspect.isclass(thing):
        return f"| {call(name, thing)} | |"
    if issubclass(thing, Exception):
        return f"| `{name}` | A kind of `{thing.__base__.__name__}` |"
    return f"| {f'`{name}`' if dataclasses.is_dataclass(thing) else call(name, thing)} | {members_of(thing)} |"


def members_of(thing):
    if issubclass(thing, enum.StrEnum):
        return "One of the strings " + ", ".join(f"`{each}`" for each in thing)
    hidden = INTERNAL.get(thing.__name__, ())
    members = {key: value for key, value in vars(thing).items() if not key.startswith("_") and key not in hidden}
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    fields += getattr(thing, "_fields", ())
    properties = [key for key, value in members.items() if isinstance(value, property)]
    parts = [f"`{key}`" for key in (*fields, *properties) if not key.startswith("_")]
    parts += [call(key, value) for key, value in members.items() if inspect.isfunction(value)]
    parts += [call(key, getattr(thing, key)) for key, value in members.items() if isinstance(value, classmethod)]
    return ", ".join(parts)


def command_row(name, command):
    arguments = [
        (each.metavar if each.required else f"[{each.metavar}]") + "..." * (each.nargs != 1)
        for each in command.params
        if each.param_type_name == "argument"
    ]
    options = [flag for each in command.params if each.param_type_name == "option" for flag in each.opts]
    return f"| `{' '.join([name, *arguments])}` | {', '.join(f'`{flag}`' for flag in options)} |"


def listing():
    names = {name: getattr(jobcast, name) for name in jobcast.__all__}
    del names["ranks"]
    names |= {f"ranks.{name}": getattr(jobcast.ranks, name) for name in jobcast.ranks.__all__}
    names |= {f"dask.{name}": getattr(jobcast.dask, name) for name in jobcast.dask.__all__}
    names |= {f"replies.{name}": getattr(jobcast.replies, name) for name in jobcast.replies.__all__}
    methods = {}
    for route in (route for route in ROUTES if not route.path.startswith(("/static", "/watched/session"))):
        methods.setdefault(re.sub(r":\w+}", "}", route.path), set()).update(route.methods - {"HEAD"})
    lines = [
        *("## Python", "", "| `jobcast.` | Has |", "|---|---|"),
        *(python_row(name, thing) for name, thing in names.items()),
        *("", "| Part of a result | Has |", "|---|---|"),
        *(f"| {place} | {members_of(thing)} |" for place, thing in PARTS.items()),
        *("", "## Commands", "", "| `jobcast` | Options |", "|---|---|"),
        *(command_row(name, command) for name, command in typer.main.get_command(app).commands.items()),
        *("", "## Routes", "", "| Path | Methods |", "|---|---|"),
        *(f"| `{path}` | {', '.join(sorted(methods[path]))} |" for path in sorted(methods)),
    ]
    return "\n".join(lines) + "\n\n"


if __name__ == "__main__":
    PAGE.write_text(LIST.sub(lambda _: listing(), PAGE.read_text()))
