"""`jobcast import`."""

from dataclasses import replace
from typing import Annotated

import typer

from jobcast.cli.commands.serve import Config, DatabaseUrl, import_settings
from jobcast.cli.options import reads_job_logs
from jobcast.cli.terminal import progress_bars, say, show
from jobcast.core.reading import ReadOptions
from jobcast.core.systems import check_system_name
from jobcast.core.text import counted


@reads_job_logs
def import_(
    files: Annotated[list[str], typer.Argument(metavar="FILE", help="Job logs or folders; - is standard input.")],
    system: Annotated[str, typer.Option(metavar="NAME", help="The system that ran these jobs.")],
    db: DatabaseUrl = None,
    config: Config = None,
    *,
    reading: ReadOptions,
) -> None:
    """Load history into the service's database: all of it or nothing, and no job twice."""
    check_system_name(system)
    database, zone = (db, None) if db and not config else import_settings(config, system)
    reading = replace(reading, timezone=reading.timezone or zone)
    from jobcast.store.importing import import_jobs
    from jobcast.store.store import Store

    with Store(db or database) as store, progress_bars() as progress:
        result = import_jobs(store, system, files, reading, progress)
    for line in result.notes.lines():
        say(line)
    show(
        f"Read {counted(result.read, 'job')}: {result.added:,} new, {result.read - result.added:,} already known. "
        f"{system} now has {result.stored:,} in {store.database.name}."
    )
