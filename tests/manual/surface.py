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
    "Forecaster": {
        "models",
        "observe",
        "ended_count",
        "forecast",
        "forecast_request",
        "to_bytes",
        "from_bytes",
        "replay",
    },
}
# Options that several commands share are listed once.
SHARED_OPTIONS = {
    "forecasting": "--by --confidence --why --timezone --server --system --model --refresh --json",
    "choosing jobs": "--user -u --account -A --partition --queue -p",
    "reading": "--timezone --strict --columns --map --unit --date-order --decimal-mark --delimiter --cluster",
    "reporting": "--report --force --json",
    "computing": "--seed --jobs --scheduler",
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


def meaning(thing):
    """The first sentence of its docstring. A dataclass without one has its signature there."""
    text = " ".join((thing.__doc__ or "").split())
    assert text, f"{thing} needs a docstring"
    assert not text.startswith(f"{thing.__name__}("), f"{thing} needs a docstring"
    return re.split(r"(?<=\.) ", text)[0]


def python_entry(name, thing):
    if not inspect.isclass(thing):
        return f"- {call(name, thing)}: {meaning(thing)}"
    if issubclass(thing, Exception):
        return f"- `{name}({thing.__base__.__name__})`: {meaning(thing)}"
    title = f"`{name}`" if dataclasses.is_dataclass(thing) else call(name, thing)
    return f"- {title}: {meaning(thing)} {members_of(thing)}".replace(" \n", "\n").rstrip()


def members_of(thing):
    if issubclass(thing, enum.StrEnum):
        return f"One of `{', '.join(thing)}`."
    hidden = INTERNAL.get(thing.__name__, ())
    members = {key: value for key, value in vars(thing).items() if not key.startswith("_") and key not in hidden}
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    fields += getattr(thing, "_fields", ())
    properties = [key for key, value in members.items() if isinstance(value, property)]
    attributes = ", ".join(key for key in (*fields, *properties) if not key.startswith("_"))
    methods = [key for key, value in members.items() if inspect.isfunction(value) or isinstance(value, classmethod)]
    lines = [f"Has `{attributes}`." if attributes else ""]
    lines += [f"    - {call(key, getattr(thing, key))}: {meaning(getattr(thing, key))}" for key in methods]
    return "\n".join(lines)


def command_row(name, command):
    arguments = [
        (each.metavar if each.required else f"[{each.metavar}]") + "..." * (each.nargs != 1)
        for each in command.params
        if each.param_type_name == "argument"
    ]
    options = [flag for each in command.params if each.param_type_name == "option" for flag in each.opts]
    shared = [group for group, flags in SHARED_OPTIONS.items() if set(flags.split()) <= set(options)]
    own = [flag for flag in options if not any(flag in SHARED_OPTIONS[group].split() for group in shared)]
    cells = [f"`{' '.join(own)}`"] * bool(own) + [f"*{group}*" for group in shared]
    return f"| `{' '.join([name, *arguments])}` | {', '.join(cells)} |"


def listing():
    names = {name: getattr(jobcast, name) for name in jobcast.__all__}
    del names["ranks"]
    names |= {f"ranks.{name}": getattr(jobcast.ranks, name) for name in jobcast.ranks.__all__}
    names |= {f"dask.{name}": getattr(jobcast.dask, name) for name in jobcast.dask.__all__}
    methods = {}
    for route in (route for route in ROUTES if not route.path.startswith(("/static", "/watched/session"))):
        methods.setdefault(re.sub(r":\w+}", "}", route.path), set()).update(route.methods - {"HEAD"})
    paths = {}
    for path in sorted(methods):
        paths.setdefault(", ".join(sorted(methods[path])), []).append(f"`{path}`")
    lines = [
        *("## Python", "", "In `jobcast`, each with its fields and methods. `help()` tells more.", ""),
        *(python_entry(name, thing) for name, thing in sorted(names.items(), key=lambda pair: pair[0][0].isupper())),
        *("", "Parts of results:", ""),
        *(f"- {place}: {meaning(thing)} {members_of(thing)}" for place, thing in PARTS.items()),
        *("", "The answers of the commands and the service:", ""),
        *(python_entry(f"replies.{name}", getattr(jobcast.replies, name)) for name in jobcast.replies.__all__),
        *("", "## Commands", "", "| `jobcast` | Options |", "|---|---|"),
        *(command_row(name, command) for name, command in typer.main.get_command(app).commands.items()),
        *(f"| *{group}* | `{flags}` |" for group, flags in SHARED_OPTIONS.items()),
        *("", "## Routes", ""),
        *(f"- {method}: {', '.join(each)}" for method, each in paths.items()),
    ]
    return "\n".join(lines) + "\n\n"


if __name__ == "__main__":
    PAGE.write_text(LIST.sub(lambda _: listing(), PAGE.read_text()))
