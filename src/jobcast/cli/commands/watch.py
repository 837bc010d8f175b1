"""`jobcast watch`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from jobcast.cli import straggler_options
from jobcast.cli.options import Seed
from jobcast.cli.polling import TokenFile, parse_interval_s, read_token
from jobcast.cli.terminal import say
from jobcast.core.alerts import Topic
from jobcast.core.errors import UsageError
from jobcast.core.reading import ReadOptions
from jobcast.stragglers.settings import DEFAULT_CAUTION, DEFAULT_MODEL, MonitorOptions
from jobcast.stragglers.watching.budget import DEFAULT_BUDGET

_TROUBLE_STATUS = 3


def watch(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A job array's id, spark:URL, dask:ADDRESS, nextflow:TRACE, nextflow:URL for its web log, "
            "ranks:DIR for a training job, or - for JSON Lines.",
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each flag.")] = False,
    events: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND,...",
            help=f"What --json, --on-flag and --webhook get: {', '.join(Topic)}, or all.  [default: flag]",
        ),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="failure,straggler", help=f"Exit with {_TROUBLE_STATUS} if a task failed, or was flagged."
        ),
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save a task set that replays to the same flags.")
    ] = None,
    on_flag: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Run this for each flag, with its JSON on standard input. No shell."),
    ] = None,
    webhook: Annotated[
        str | None, typer.Option(metavar="URL", envvar="JOBCAST_WEBHOOK", help="Post each flag's JSON here.")
    ] = None,
    server: Annotated[str | None, typer.Option(metavar="URL", help="Show the jobs on this service too.")] = None,
    token_file: TokenFile = None,
    mitigate: Annotated[bool, typer.Option("--mitigate", help="Act on flags, where that is known to help.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only tell what --mitigate would do.")] = False,
    budget: Annotated[
        float, typer.Option(metavar="SHARE", help="The extra work that --mitigate may cause, as a share of the job's.")
    ] = DEFAULT_BUDGET,
    interval: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Between polls.  [default: what suits the engine]")
    ] = None,
    model: Annotated[
        str, typer.Option(metavar="NAME", help="default, agatha, spark3, spark4, or another that needs no hindsight.")
    ] = DEFAULT_MODEL,
    threshold: Annotated[
        str,
        typer.Option(
            metavar="auto|DURATION", help="The run time that makes a straggler. auto is 1.5 times the median."
        ),
    ] = "auto",
    min_delay: Annotated[str, straggler_options.min_delay_option()] = "auto",
    caution: Annotated[float, straggler_options.caution_option()] = DEFAULT_CAUTION,
    causes: straggler_options.Causes = None,
    earlier: straggler_options.Earlier = None,
    seed: Seed = 0,
    timezone: Annotated[
        str | None, typer.Option(metavar="NAME", help="The zone of a trace's times that have none.  [default: UTC]")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Stop at the first bad line.")] = False,
) -> None:
    """Warn of the stragglers, failures and limits of a running job, and forecast its finish.

    JOBCAST_WATCH_AUTHORIZATION holds the header to send to Spark, or to demand of Nextflow.
    JOBCAST_WATCH_SECRET fixes the secret in the address to which Nextflow posts.
    """
    from jobcast.cli.watch_sources import full_source, open_engine
    from jobcast.client.event_sender import EventSender
    from jobcast.core.task_feeds import FeedOptions
    from jobcast.stragglers.watching.hooks import command_hook, web_hook
    from jobcast.stragglers.watching.mitigator import Mitigator

    source = full_source(source)
    asked, fatal = _chosen("--events", events, list(Topic)), _chosen("--fail-on", fail_on, ["failure", "straggler"])
    topics = set(map(Topic, asked)) or None
    chosen = MonitorOptions(
        model=model,
        threshold=threshold,
        min_delay=min_delay,
        caution=caution,
        causes=straggler_options.parse_causes(causes),
        seed=seed,
    )
    settings = chosen.settings()
    reading = ReadOptions(timezone=timezone, strict=strict)
    options = FeedOptions(
        interval_s=parse_interval_s(interval) if interval else None,
        authorization=os.environ.get("JOBCAST_WATCH_AUTHORIZATION") or None,
        reading=reading,
    )
    hooks = [make(target) for make, target in ((command_hook, on_flag), (web_hook, webhook)) if target is not None]
    sender = EventSender(server, read_token(token_file), _run_label(source)) if server else None
    if source.startswith("ranks:") and (record or server):
        raise UsageError("ranks have no task events for --record or --server; their folder is their recording")
    feed, remedies = open_engine(source, options)
    if (mitigate or dry_run) and remedies is None:
        raise UsageError("--mitigate cannot act on this source; use --on-flag to act yourself")
    if (mitigate or dry_run) and remedies and not remedies.can_act:
        say("--mitigate does nothing on this engine; each flag comes with the setting to change")

    # These take a second or two, which wrong usage need not wait for.
    from jobcast.cli.watch_loop import run_watch
    from jobcast.cli.watch_views import choose_view
    from jobcast.io.read import read_tasks
    from jobcast.stragglers.run_times.earlier import earlier_runs
    from jobcast.stragglers.watching.recorder import WatchRecorder
    from jobcast.stragglers.watching.session import WatchSession

    session = WatchSession(
        settings,
        earlier=earlier_runs(read_tasks(earlier, reading)) if earlier else None,
        remedies=remedies,
        recorder=WatchRecorder(record, chosen) if record else None,
        mitigator=Mitigator(budget, dry_run=dry_run) if mitigate or dry_run else None,
    )
    if stopped_by := run_watch(feed, session, choose_view(session, topics, as_json=as_json), hooks, sender, topics):
        raise typer.Exit(128 + stopped_by)
    if ("failure" in fatal and session.has_failures) or ("straggler" in fatal and session.has_flags):
        raise typer.Exit(_TROUBLE_STATUS)


def _chosen(option: str, values: list[str] | None, choices: list[str]) -> list[str]:
    words = [word.strip().lower().removesuffix("s") for value in values or () for word in value.split(",")]
    if unknown := [word for word in words if word not in (*choices, "all")]:
        raise UsageError(f"{option} takes {', '.join(choices)} or all, not {unknown[0]!r}")
    return choices if "all" in words else words


def _run_label(source: str) -> str:
    """An address may hold a login, so only a job id is named in full."""
    from datetime import datetime

    engine = source if source.partition(":")[2].isdecimal() else source.partition(":")[0].replace("-", "events")
    return f"{engine[:100]}, {datetime.now().astimezone():%Y-%m-%d %H:%M:%S}"
