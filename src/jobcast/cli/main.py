"""The `jobcast` command: its table of commands, and the one place where errors become exit codes."""

import sys
from typing import Annotated

import typer

from jobcast.cli.commands.agent import agent
from jobcast.cli.commands.backtest import backtest
from jobcast.cli.commands.compile import compile_
from jobcast.cli.commands.convert import convert
from jobcast.cli.commands.demo import demo
from jobcast.cli.commands.doctor import doctor
from jobcast.cli.commands.experiments import experiments
from jobcast.cli.commands.explain import explain
from jobcast.cli.commands.import_ import import_
from jobcast.cli.commands.replay import replay
from jobcast.cli.commands.serve import serve
from jobcast.cli.commands.stats import stats
from jobcast.cli.commands.wait import finish, wait
from jobcast.cli.commands.watch import watch
from jobcast.cli.commands.would import would
from jobcast.cli.help import epilog, summary
from jobcast.cli.terminal import say
from jobcast.core.errors import JobcastError, UsageError
from jobcast.runtime.full_disk import full_disk_reported
from jobcast.runtime.libraries import IS_COMMAND, explained_load_failures
from jobcast.runtime.threads import limit_threads
from jobcast.runtime.ulimits import within_limits

_STYLE = {"help_option_names": ["-h", "--help"], "max_content_width": 120}

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings=_STYLE,
    epilog="Each command has examples in its own help, as in: jobcast would --help",
)

# In the order that help lists them.
_COMMANDS = {
    command.__name__.removesuffix("_"): command
    for command in (
        *(wait, would, finish, doctor, backtest, stats),
        *(watch, explain, replay, experiments),
        *(convert, import_, serve, agent, compile_, demo),
    )
}
for _name, _command in _COMMANDS.items():
    app.command(_name, short_help=summary(_name), epilog=epilog(_name))(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"jobcast {version('jobcast')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Forecast when batch jobs will start, which of their tasks will straggle, and when they will finish."""


def _run(arguments: list[str]) -> None:
    """A command is entered directly: to read the options before it, Typer would load pydantic even for help."""
    if command := _COMMANDS.get(name := "".join(arguments[:1])):
        alone = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
        alone.command(epilog=epilog(name), context_settings=_STYLE)(command)
        alone(arguments[1:], prog_name=f"jobcast {name}")
    else:
        app(arguments, prog_name="jobcast")


def main() -> None:
    limit_threads()
    IS_COMMAND.set()
    try:
        with within_limits(), full_disk_reported(), explained_load_failures():
            _run(sys.argv[1:])
    except JobcastError as error:
        say(f"jobcast: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
