import json
import math
import os
import pty
import re
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jobcast as api
from jobcast.core.task_events import TaskEnd, TaskSample, TaskStart
from jobcast.core.task_feeds import Poll
from jobcast.core.tasks import TaskState
from jobcast.io.events.event_lines import events_of, line_of
from jobcast.io.events.lines import Lines
from jobcast.stragglers.settings import MonitorOptions, MonitorSettings
from jobcast.stragglers.watching.recorder import WatchRecorder
from jobcast.stragglers.watching.session import WatchSession
from tests.support.command import assert_refused, jobcast
from tests.support.events import as_lines, job_events
from tests.support.slurm_cluster import wait_until
from tests.support.watching import Watching

SKEWED = job_events(slow={20: 8})


def flags_in(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_skewed_task_is_flagged_at_its_start_and_the_recording_replays_to_the_same_flags(tmp_path):
    # A clock near 40,000 could pass for a spreadsheet's days, and each job has its own.
    events = [*job_events("a", slow={20: 8}, begin=40_000.5), *job_events("b", slow={30: 6}, begin=40_000.5, seed=1)]
    flags = flags_in(jobcast("watch", "-", "--json", "--record", tmp_path / "run", input=as_lines(events)))
    assert [(flag["job"], flag["task"], flag["cause"]) for flag in flags] == [
        ("a", "t20", "data_skew"),
        ("b", "t30", "data_skew"),
    ]
    assert all(flag["age_s"] < 10 for flag in flags)
    replayed = api.replay(tmp_path / "run").flags
    assert replayed.select("job", "task", "time").rows() == [(f["job"], f["task"], f["time"]) for f in flags]


def test_a_recording_is_its_owners_alone_while_it_grows_and_after(tmp_path):
    def open_to_others():
        return [path.name for path in tmp_path.rglob("*") if path.stat().st_mode & 0o077]

    with Watching("-", "--record", tmp_path / "run", umask=0) as watching:
        watching.write(as_lines(SKEWED))
        wait_until((tmp_path / "run" / "events.jsonl").exists, "the recording", 90)
        assert not open_to_others()
        watching.process.stdin.close()
        assert watching.end() == 0
    assert (tmp_path / "run" / "tasks.parquet").exists()
    assert not open_to_others()


def test_a_recording_of_format_1_opens_whole_with_its_options(tmp_path):
    options = '{"version":1,"model":"timeout","threshold":200.0,"min_delay":"auto","caution":0.28,"causes":{},"seed":0}'
    (tmp_path / ".watch.json").write_text(options)
    (tmp_path / "events.jsonl").write_text(as_lines(SKEWED))
    replayed = api.replay(tmp_path)
    assert replayed.jobs.select("expected", "succeeded").row(0) == (40, 40)
    assert replayed.flags.select("model", "task").rows() == [("timeout", "t20")]


def test_a_job_that_is_run_again_is_another_job_and_a_retry_is_not():
    first = [event | {"state": "failed"} if event.get("task") == "t9" else event for event in job_events(tasks=10)]
    retry = [{"event": kind, "job": "j", "task": "t9", "time": time} for kind, time in (("start", 200), ("end", 260))]
    result = jobcast("watch", "-", input=as_lines([*first, *retry, *job_events(tasks=13, run_s=600)]))
    assert result.stdout.endswith("job j: 10 of 10 done\njob j#2: 13 of 13 done\n")


def test_plain_lines_name_the_task_its_cause_and_the_advice():
    result = jobcast("watch", "-", input=as_lines([*SKEWED, *job_events("tiny", tasks=3, begin=900)]))
    assert re.search(r"task t20 on n\d is flagged: .* data skew: reads [\d.]+ times .* split its input", result.stdout)
    assert (
        "job j: 40 of 40 done, 1 flagged\n  flagged: t20\njob tiny: 3 of 3 done; too small to compare" in result.stdout
    )


def test_a_watch_of_short_tasks_says_once_that_it_keeps_quiet():
    def remarks(run_s, **settings):
        session, events = WatchSession(MonitorSettings(**settings)), job_events(run_s=run_s)
        polls = [Poll(events=events_of(event), seen_until=event.get("time", 0)) for event in events]
        return [remark for poll in polls for remark in session.take(poll).remarks]

    (remark,) = remarks(2)
    assert "--min-delay" in remark
    assert remarks(60) == remarks(2, min_delay_s=1) == []


def test_a_terminal_gets_a_live_view_in_which_names_stay_text():
    events = [{**event, "job": "[bold]\x1b]0;x"} for event in SKEWED if event.get("time", 0) < 250]
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "jobcast", "watch", "-"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "160"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=terminal, env=environment) as process:
        os.close(terminal)
        process.stdin.write(as_lines(events).encode())
        process.stdin.flush()
        shown = b""
        while b"CAUSE AND ADVICE" not in shown:
            shown += os.read(screen, 2**16)
        process.kill()
    os.close(screen)
    assert re.search(rb"of 40 done, 8 running, 1 flagged +finish in \d+ \w+ \(", shown)
    assert b"[bold]\\x1b]0;x" in shown


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_task_that_hangs_in_silence_is_flagged_and_a_stopped_watch_leaves_a_recording(tmp_path, stop, status):
    events = [event for event in job_events(tasks=8, run_s=0.5) if (event["event"], event.get("task")) != ("end", "t3")]
    with Watching("-", "--json", "--min-delay", "1", "--record", tmp_path) as watching:
        watching.write(as_lines(events))
        wait_until(lambda: watching.write("a line of someone's log\n") or watching.output, "a flag amid the noise")
        assert watching.flags[0]["task"] == "t3"
        assert watching.end(stop) == status
    replayed = api.replay(tmp_path)
    assert replayed.jobs.select("succeeded", "running").row(0) == (7, 1)
    if stop is signal.SIGINT:
        assert replayed.flags.select("task", "time").rows() == [(f["task"], f["time"]) for f in watching.flags]


@pytest.mark.slow
def test_bad_lines_are_reported_by_number_and_cost_no_other_event():
    lines = as_lines(SKEWED).splitlines(keepends=True)
    lines[5] = '{"event": "sta' + lines[5]
    lines[9:9] = ['{"event": "start", "job": "j", "task": "x"}\r\n', "\n", "[" * 50_000 + "\n", "x" * 2**21 + "\n"]
    result = jobcast("watch", "-", input="\ufeff" + "".join(lines) + '{"event": "en')
    assert "40 of 40 done, 1 flagged" in result.stdout
    assert re.findall(r"line (\d+): (?:the )?(\w+)", result.stderr) == [
        *[("6", "JSON"), ("10", "time"), ("12", "JSON"), ("13", "line"), ("86", "JSON")]
    ]
    strict = jobcast("watch", "-", "--strict", "--json", input="".join(lines))
    assert_refused(strict, "standard input, line 6")


@pytest.mark.parametrize(
    ("arguments", "words", "exit_code"),
    [
        (["-"], "holds no task events", 1),
        (["yarn:7"], "slurm:JOBID", 2),
        ([__file__], "jobcast explain", 2),
        (["slurm:7;reboot"], "number of a job array", 2),
        (["-", "--threshold", "p90"], "only once a job has finished", 2),
        (["-", "--on-flag", "no-such-program"], "names no program", 2),
        (["-", "--webhook", "file:///etc/hostname"], "http://", 2),
        (["-", "--record", Path(__file__).parent], "not a new or empty folder", 2),
        (["-", "--mitigate"], "--on-flag", 2),
    ],
)
def test_refusals(arguments, words, exit_code):
    assert_refused(jobcast("watch", *arguments, input=""), words, exit_code=exit_code)


@pytest.mark.slow
def test_hooks_get_flags_as_data_and_a_failing_one_is_tried_again(tmp_path):
    name = f"$(touch {tmp_path}/run); `id` 'x\""
    events = [{**event, "job": name} for event in SKEWED]
    posts = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(503 if len(posts) == 1 else 204)
            self.end_headers()

    script = tmp_path / "keep flag.py"
    script.write_text(
        "import os, sys\nprint(os.environ['JOBCAST_JOB'], input(), sep='\\n', file=open(sys.argv[1], 'w'))"
    )
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hooks = ("--on-flag", f"{sys.executable} '{script}' {tmp_path}/kept")
        hooks += ("--webhook", f"http://127.0.0.1:{server.server_port}/in?key=secret")
        (flag,) = flags_in(jobcast("watch", "-", "--json", *hooks, input=as_lines(events)))
        server.shutdown()
    assert (tmp_path / "kept").read_text().splitlines() == [name, json.dumps(flag)]
    assert posts == [("/in?key=secret", flag)] * 2
    assert not (tmp_path / "run").exists()

    hooks = ("--on-flag", "false", *hooks[2:])
    result = jobcast("watch", "-", "--json", *hooks, input=as_lines(events))
    assert flags_in(result) == [flag]
    assert "--on-flag missed 1 of 1 flag\n" in result.stderr
    assert "--webhook failed for task t20: it does not answer" in result.stderr
    assert "secret" not in result.stderr


def test_the_python_api_takes_the_same_events():
    watch = api.Watch()
    flags = [flag for event in SKEWED[:50] for flag in watch.observe(event)] + watch.advance()
    assert [(flag.task, flag.cause) for flag in flags] == [("t20", "data_skew")]
    low, _, high = watch.status("j").finish
    assert low < SKEWED[-1]["time"] < high
    with pytest.raises(api.UsageError, match="time is missing"):
        watch.observe({"event": "end", "job": "j", "task": "t1"})
    with pytest.raises(api.UsageError, match="must be in seconds"):
        watch.observe({"event": "end", "job": "j", "task": "t20", "time": 1.8e12})


def test_the_sizes_of_many_jobs_are_kept_until_they_start():
    watch = api.Watch()
    for job in range(300):
        watch.observe({"event": "job", "job": job, "tasks": 7})
    watch.observe({"event": "start", "job": 0, "task": "t", "time": 0})
    watch.advance()
    assert watch.status("0").expected == 7


_HAPPENINGS = st.tuples(
    st.sampled_from(["start", "start", "sample", "end", "end", "fail"]),
    st.sampled_from("ab"),
    st.integers(0, 7),
    st.sampled_from([0, 0, 0.25, 1, 7]),
    st.dictionaries(st.sampled_from(["input_bytes", "cpu", "duration"]), st.sampled_from([None, 1.0, 9.0, math.nan])),
)


@settings(max_examples=15)
@given(st.lists(_HAPPENINGS, min_size=20, max_size=60), st.integers(1, 9))
def test_any_events_in_any_polls_replay_to_the_same_flags(tmp_path_factory, happenings, poll_size):
    events, time = [TaskStart(job, str(task), 0.0) for job in "ab" for task in range(8)], 0.0
    for kind, job, task, step_s, metrics in happenings:
        time += step_s
        about = (job, str(task), time)
        made = {"start": TaskStart(*about, f"n{task % 2}", metrics), "sample": TaskSample(*about, metrics)}
        events.append(made.get(kind, TaskEnd(*about, TaskState.FAILED if kind == "fail" else TaskState.SUCCEEDED)))
    folder, chosen = tmp_path_factory.mktemp("run"), MonitorOptions(min_delay=0.5, caution=0.1)
    session = WatchSession(chosen.settings(), recorder=WatchRecorder(folder, chosen))
    polls = [events[first : first + poll_size] for first in range(0, len(events), poll_size)]
    updates = [session.take(Poll(events=poll, seen_until=poll[-1].time)) for poll in polls]
    updates += [session.take(Poll(seen_until=time + 30)), session.finish()]
    live = [(row["job"], row["task"], row["time"]) for update in updates for row in update.rows(None)]
    assert sorted(api.replay(folder).flags.select("job", "task", "time").rows()) == sorted(live)


_JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text() | st.sampled_from(["start", "end", "job"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@given(
    st.sampled_from(SKEWED[:12]), st.dictionaries(st.sampled_from([*SKEWED[1], "state", "tasks"]), _JSON, max_size=2)
)
def test_an_object_is_refused_with_a_cause_or_survives_being_written(sound, changes):
    try:
        events = events_of(sound | changes)
    except ValueError as error:
        assert "\n" not in str(error)  # noqa: PT017
        return
    lines = [json.loads(json.dumps(line_of(event), allow_nan=False)) for event in events]
    assert [line_of(event) for line in lines for event in events_of(line)] == lines


@given(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.integers(1, 9))
def test_lines_do_not_depend_on_how_the_bytes_arrive(encoding, size):
    data, lines = "é1\r\n\n二\nrest".encode(encoding), Lines()
    whole = [line for first in range(0, len(data), size) for line in lines.add(data[first : first + size])]
    assert whole + lines.last() == [(1, "é1"), (3, "二"), (4, "rest")]
