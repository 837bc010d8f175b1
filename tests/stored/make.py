"""Save synthetic examples of all that jobcast stores: `python -m tests.stored.make NEW_FOLDER`.

Run it once when a format changes, and never over a folder that an earlier release wrote.
"""

import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from jobcast.service.settings import Watch
from jobcast.service.watched.jobs import WatchedJobs
from tests.support.command import jobcast
from tests.support.events import as_lines, job_events
from tests.support.web import planted_service


def main(folder):
    folder.mkdir()
    events = as_lines(job_events(slow={20: 8}))
    jobcast("watch", "-", "--caution", "0.3", "--record", folder / "recording", input=events).check_returncode()
    with tempfile.TemporaryDirectory() as scratch:
        with planted_service(Path(scratch)) as service:
            store = service.catalog.store
            WatchedJobs(Watch(), store.database).add("ada", "a run", events.encode())
            (folder / "model.bin").write_bytes(store.blob("oak", "forecaster").data)
            (folder / "agent.report").write_bytes(service.report)
        with closing(sqlite3.connect(Path(scratch, "planted.sqlite"))) as database:
            database.execute("VACUUM INTO ?", [f"{scratch}/jobcast.sqlite"])
        shutil.make_archive(str(folder / "database"), "xztar", scratch, "jobcast.sqlite")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
