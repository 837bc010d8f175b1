"""The `jobcast` command: its table of commands, and the one place where errors become exit codes."""

import sys
from typing import Annotated

import typer

from jobcast.cli.commands.agent import agent
from jobcast.cli.commands.backtest import backtest
from jobcast.cli.commands.convert import convert
from jobcast.cli.commands.demo import demo
from jobcast.cli.commands.doctor import doctor
from jobcast.cli.commands.experiments import experiments
from jobcast.cli.commands.import_ import import_
from jobcast.cli.commands.replay import replay
from jobcast.cli.commands.serve import serve
from jobcast.cli.commands.stats import stats
from jobcast.cli.commands.wait import finish, wait
from jobcast.cli.commands.watch import watch
from jobcast.cli.commands.would import would
from jobcast.cli.help import epilog, summary
from jobcast.cli.terminal import say
from jobcast.errors import JobcastError, UsageError
from jobcast.runtime.libraries import explained_load_failures
from jobcast.runtime.threads import limit_threads

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Each command has examples in its own help, as in: jobcast would --help",
)

# In the order that help lists them.
_COMMANDS = (
    *(wait, would, finish, doctor, backtest, stats),
    *(watch, replay, experiments),
    *(convert, import_, serve, agent, demo),
)
for _command in _COMMANDS:
    _name = _command.__name__.removesuffix("_")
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
    limit_threads()


def main() -> None:
    try:
        with explained_load_failures():
            app(prog_name="jobcast")
    except JobcastError as error:
        say(f"jobcast: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
