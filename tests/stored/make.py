"""Save synthetic examples of all that jobcast stores: `python -m tests.stored.make NEW_FOLDER`.

Run it once when a format changes, and never over a folder that an earlier release wrote.
"""

import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from jobcast.client.feed_reports import decode_report, encode_report
from jobcast.core.cluster import Association
from jobcast.karnak.glue2.archive import archive_messages, read_message
from jobcast.service.settings import WatchSettings
from jobcast.service.watched.jobs import WatchedJobs
from jobcast.service.web.app import ROUTES, describe
from tests.support import glue2
from tests.support.command import jobcast
from tests.support.events import as_lines, job_events
from tests.support.web import planted_service

T = 1_700_000_000
QUEUED = [{"job": "b", "submit": T + 2}, {"job": "a", "submit": T + 1}]
HEARD_OF_EARLY = {"job": "c", "submit": T + 20, "start": T + 30, "end": T + 40}


def main(folder):
    folder.mkdir()
    events = as_lines(job_events(slow={20: 8}))
    jobcast("watch", "-", "--caution", "0.3", "--record", folder / "recording", input=events).check_returncode()
    with tempfile.TemporaryDirectory() as scratch:
        with planted_service(Path(scratch)) as service:
            store, early = service.store, glue2.event(HEARD_OF_EARLY, T + 40, without=["SubmissionTime"])
            WatchedJobs(WatchSettings(), store.database).add("ada", "a run", events.encode())
            tell_of_fir(store, glue2.limits(), glue2.snapshot(QUEUED, T + 10), early)
            (folder / "agent.report").write_bytes(encode_report(_with_every_part(decode_report(service.report))))
        with closing(sqlite3.connect(Path(scratch, "planted.sqlite"))) as database:
            database.execute("VACUUM INTO ?", [f"{scratch}/jobcast.sqlite"])
        shutil.make_archive(str(folder / "database"), "xztar", scratch, "jobcast.sqlite")
    (folder / "routes.txt").write_text("".join(f"{line}\n" for line in sorted(route_fields())))


def tell_of_fir(store, *messages):
    for *_, body in messages:
        archive_messages(store, "fir", [read_message("fir", body, T + 100)])


def route_fields():
    """A line for each parameter of a public JSON route, and for each field of its body and its reply."""
    description = describe(ROUTES)

    def fields(place, schema):
        if "$ref" in schema:
            schema = description["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        parts = [(f"{place}.{name}", part) for name, part in schema.get("properties", {}).items()]
        parts += [(place, part) for part in schema.get("anyOf", ())]
        parts += [(f"{place}[]", schema[key]) for key in ("items", "additionalProperties") if schema.get(key)]
        if not parts and schema.get("type") != "null":
            yield f"{place}: {schema.get('type')}"
        for part in parts:
            yield from fields(*part)

    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            query = (one for one in operation.get("parameters", ()) if one["in"] == "query")
            schemas = {f"?{one['name']}": one["schema"] for one in query}
            for name, message in (("body", operation.get("requestBody")), ("reply", operation["responses"]["200"])):
                if message:
                    schemas[name] = next(iter(message["content"].values()))["schema"]
            for name, schema in schemas.items():
                yield from fields(f"{method.upper()} {path} {name}", schema)


def _with_every_part(report):
    policies = replace(report.cluster.policies, associations={("physics", "", ""): Association(parent="root")})
    return replace(report, cluster=replace(report.cluster, policies=policies))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
