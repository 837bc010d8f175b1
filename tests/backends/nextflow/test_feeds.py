"""Nextflow itself is not run. The trace and the messages are written here, in the forms that its manual gives."""

import os
import signal
import time

import httpx
import pytest

from jobcast.backends.nextflow.weblog import WebLogFeed
from jobcast.core.errors import UsageError
from jobcast.core.task_feeds import FeedOptions
from tests.support.command import assert_refused, jobcast
from tests.support.watching import Watching

HEADER = "task_id\thash\tname\tstatus\texit\tsubmit\tduration\trealtime\t%cpu\tpeak_rss\trchar\n"


def row(task, realtime="1m 2s", rchar="1 GB", status="COMPLETED"):
    fields = (task, f"ab/{task:06}", f"ALIGN (s{task})", status, 0, "2026-01-05 10:00:00.000", realtime, realtime)
    return "\t".join(map(str, (*fields, "99.0%", "2 GB", rchar))) + "\n"


def test_a_growing_trace_names_a_straggler_once_it_has_ended(tmp_path):
    trace = tmp_path / "trace.txt"
    with Watching(f"nextflow:{trace}", "--json", "--interval", "0.1") as watching:
        watching.wait_for("running tasks cannot be seen")
        watching.wait_for("to appear")
        slow = row(9, "9m 30s", "9.2 GB")
        trace.write_text(HEADER + "".join(map(row, range(7))) + row(7, "soon") + row(8, status="CACHED") + slow[:40])
        assert "line 9" in watching.wait_for("left out")
        with trace.open("a") as file:
            file.write(slow[40:])
        watching.wait_for('"9"')
        trace.write_text(HEADER + row(20, "8m", "8 GB"))
        watching.wait_for("was replaced")
        watching.wait_for('"20"')
        assert watching.end(signal.SIGINT) == 130
    assert [(flag["job"], flag["age_s"], flag["cause"]) for flag in watching.flags] == [
        ("ALIGN", 570, "data_skew"),
        ("ALIGN", 480, "data_skew"),
    ]
    assert sum("left out" in line for line in watching.remarks) == 1


@pytest.mark.slow
def test_the_web_log_shows_a_task_that_hangs_and_the_watch_ends_with_the_run():
    secret = {"Authorization": "Basic bmY6c2VjcmV0"}
    environment = os.environ | {"JOBCAST_WATCH_AUTHORIZATION": secret["Authorization"]}
    with Watching("nextflow:http://127.0.0.1:0", env=environment) as watching:
        url = watching.wait_for("-with-weblog").split()[-1]
        began_ms = 1000 * time.time() - 300_000

        def post(event, task=None, run="one", **trace):
            trace = {"task_id": task, "process": "ALIGN", "name": f"ALIGN ({task})", **trace}
            message = {"runName": "tiny_curie", "runId": run, "event": event, "trace": trace}
            assert httpx.post(url, json=message, headers=secret).is_success

        post("started")
        for task in range(8):
            post("process_submitted", task, status="SUBMITTED", start=0)
            post("process_started", task, status="RUNNING", start=began_ms)
        for task in range(7):
            post("process_completed", task, status="COMPLETED", start=began_ms, complete=began_ms + 20_000 + 100 * task)
        post("process_started", 99, process="REPORT", status="RUNNING", start=began_ms + 300_000)
        assert "job ALIGN: task 7 is flagged" in watching.wait_for("flagged:")

        assert httpx.post(url, json={"event": "completed", "runId": "one"}).status_code == 401
        assert httpx.post(url, content=b'{"event": "pro', headers=secret).is_success
        post("completed", run="another")
        watching.wait_for("another run")
        post("process_completed", 7, status="FAILED", start=began_ms, complete=began_ms + 310_000)
        post("completed")
        assert watching.end() == 0
    assert "job ALIGN: 7 of 8 done, 1 failed, 1 flagged\n" in watching.output
    assert any("cut short" in line for line in watching.remarks)


@pytest.mark.parametrize("fixed", ["", "for-a_script"])
def test_only_a_post_to_the_printed_address_counts(fixed, monkeypatch):
    monkeypatch.setenv("JOBCAST_WATCH_SECRET", fixed)
    polls = WebLogFeed("http://127.0.0.1:0", FeedOptions()).polls()
    url = next(polls).remarks[0].split()[-1]
    server, _, secret = url.rpartition("/")
    assert secret == fixed or (not fixed and len(secret) == 32)
    for wrong in (server, url[:-1], f"{url}0"):
        assert httpx.post(wrong, json={"event": "started", "runId": "another"}).status_code == 401
    assert httpx.post(url, json={"event": "completed", "runId": "mine"}).is_success
    assert sum("refused" in remark for poll in polls for remark in poll.remarks) == 3


def test_refusals(tmp_path):
    with pytest.raises(UsageError, match="JOBCAST_WATCH_AUTHORIZATION"):
        WebLogFeed("http://0.0.0.0:8765", FeedOptions())
    assert_refused(jobcast("watch", f"nextflow:{tmp_path}/no/trace.txt"), "a folder that exists")
    (tmp_path / "notes.txt").write_text("these are notes\n")
    result = jobcast("watch", f"nextflow:{tmp_path}/notes.txt")
    assert result.returncode == 1
    assert "notes.txt, line 1: this is not the header of a Nextflow trace" in result.stderr
