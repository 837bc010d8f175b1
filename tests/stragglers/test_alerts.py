"""Failures, limits, suspensions and skew from upstream, through the events of `watch -`."""

import json

import pytest

import jobcast as api
from tests.support.command import assert_refused, jobcast
from tests.support.events import as_lines, job_events

GIB = 2**30


def event(kind, task, time, job="j", **more):
    return {"event": kind, "job": job, "task": str(task), "time": time, **more}


def watched(events, until, **options):
    watch = api.Watch(**options)
    in_order = sorted(events, key=lambda each: each.get("time", -1))
    return watch, [flag for each in in_order for flag in watch.observe(each)] + watch.advance(until)


def wave(run_s, size=None, **metrics):
    """Tasks that start together, and end after these times. One with None goes on."""
    return [
        {"event": "job", "job": "j", "tasks": size or len(run_s)},
        *(event("start", task, 0, machine=f"n{task % 4}", metrics=metrics) for task in range(len(run_s))),
        *(event("end", task, seconds) for task, seconds in enumerate(run_s) if seconds),
    ]


def test_a_task_is_warned_of_before_its_time_limit_with_the_waiting_tasks_that_will_follow():
    watch, _ = watched(wave([100, 102, 104, 106, 108, 110, None, None], size=48, time_limit_s=600), 599)
    alerts = watch.alerts()
    assert sorted((alert.event, alert.task, alert.kind, alert.waiting) for alert in alerts) == [
        ("limit", task, "time_limit", 10) for task in "67"
    ]
    assert all(200 < alert.time < 500 and alert.needed >= 1200 for alert in alerts)


def test_a_lone_task_is_warned_of_and_again_once_it_nears_a_raised_limit():
    watch, _ = watched([*wave([None], time_limit_s=100), event("sample", 0, 95, metrics={"time_limit_s": 1000})], 999)
    assert [alert.time / alert.limit for alert in watch.alerts()] == pytest.approx([0.81, 0.81], abs=0.015)


def test_tasks_that_are_known_to_fit_are_not_warned_of():
    limits = {"time_limit_s": 120, "memory_limit_bytes": GIB}
    later = [event("start", f"b{task}", 200, metrics=limits) for task in range(8)]
    later += [event("end", f"b{task}", 299 + task / 4) for task in range(8)]
    peaks = [event("sample", task, at, metrics={"memory_bytes": 0.93 * GIB}) for task, at in (("0", 50), ("b0", 250))]
    watch, _ = watched([*wave([99 + task / 10 for task in range(20)], **limits), *later, *peaks], 400)
    assert [alert for alert in watch.alerts() if alert.time > 200] == []


def test_memory_that_keeps_growing_is_warned_of_and_one_step_up_is_not():
    samples = [event("sample", 0, 10 * step, metrics={"memory_bytes": step * GIB / 10}) for step in range(1, 10)]
    samples += [
        event("sample", 1, 10 * step, metrics={"memory_bytes": (0.8 if step > 3 else 0.1) * GIB})
        for step in range(1, 10)
    ]
    watch, _ = watched([*wave([None, None], memory_limit_bytes=GIB), *samples], 100)
    (alert,) = watch.alerts()
    assert (alert.task, alert.kind, alert.time) == ("0", "memory", 70)
    assert alert.evidence.endswith("hits it in 30 s")


def test_suspended_time_is_not_run_time_in_a_watch_or_in_its_recording(tmp_path):
    events = wave([*range(100, 110), 5105], time_limit_s=600)
    events += [event("sample", 10, time, metrics={"suspended": state}) for time, state in ((50, 1), (5050, 0))]
    watch, flags = watched([each for each in events if each.get("time", 0) < 5000], 5000)
    status = watch.status("j")
    assert (flags, watch.alerts(), status.running, status.suspended, status.finish) == ([], [], 0, 1, None)

    lines = as_lines(sorted(events, key=lambda each: each.get("time", -1)))
    assert "job j: 11 of 11 done\n" in jobcast("watch", "-", "--record", tmp_path, input=lines).stdout
    assert api.replay(tmp_path).flags.is_empty()
    assert api.read_tasks(tmp_path).tasks["duration"].max() == 109


def test_skew_is_flagged_where_it_first_shows_and_later_only_if_it_gets_worse():
    events = []
    for step, job in enumerate(("align", "sort", "call")):
        for each in job_events(job, slow={20: 5}, begin=2000 * step):
            hangs = (job, each["event"], each.get("task")) == ("call", "end", "t20")
            events += [] if hangs else [each | {"item": each.get("task")}]
    _, flags = watched(events, 9000)
    assert [(flag.job, flag.task, flag.age_s > 400) for flag in flags] == [("align", "t20", 0), ("call", "t20", 1)]


def test_a_lone_task_is_compared_with_earlier_runs_or_a_threshold(tmp_path):
    runs = [event(kind, 0, 1000 * run + at) for run in range(6) for kind, at in (("start", 0), ("end", 180 + run))]
    (tmp_path / "earlier.jsonl").write_text(as_lines(runs))
    lone = as_lines([*wave([None]), event("sample", 0, 7200, metrics={"cpu": 1})])
    (flag,) = jobcast("watch", "-", "--json", "--earlier", tmp_path / "earlier.jsonl", input=lone).stdout.splitlines()
    assert 180 < json.loads(flag)["age_s"] < 300
    (flag,) = watched(wave([None]), 7200, threshold="10m")[1]
    assert 300 < flag.age_s < 620


def test_the_time_left_follows_the_pace_of_a_task_that_shows_progress():
    events = wave([*range(100, 110), None], input_bytes=1e9)
    events += [event("sample", task, 100, metrics={"read_bytes": 1e9}) for task in range(10)]
    events += [event("sample", 10, time, metrics={"read_bytes": 2.5e6 * time}) for time in range(20, 400, 20)]
    (flag,) = watched(events, 399)[1]
    assert flag.left_s.median == pytest.approx(400 - flag.age_s, rel=0.1)


FAILING = [
    *wave([None if task % 4 == 3 or task == 4 else 100 + task for task in range(24)]),
    *(event("end", task, 20 + task, state="failed", message="java.lang.OutOfMemoryError") for task in range(3, 24, 4)),
    event("end", 4, 900, state="timeout"),
]
FAILING.sort(key=lambda each: each.get("time", -1))


def test_like_failures_are_one_message_and_the_summary_names_them():
    result = jobcast("watch", "-", "--fail-on", "failure", input=as_lines(FAILING))
    assert result.returncode == 3
    assert "job j: 6 tasks on n3 (3, 7, 11, 15, 19, 23) ran out of memory: java.lang.Out" in result.stdout
    assert "3 of the 3 failures are on n3; advice: exclude n3" in result.stdout
    assert "  ran out of memory: 3, 7, 11, 15, 19, 23\n  hit the time limit: 4\n  flagged: 4\n" in result.stdout


def test_programs_get_only_flags_unless_they_ask_for_more():
    def objects(*options):
        result = jobcast("watch", "-", "--json", *options, input=as_lines(FAILING))
        assert result.returncode == 0
        return [json.loads(line) for line in result.stdout.splitlines()]

    assert [(each["task"], "event" in each) for each in objects()] == [("4", False)]
    *failures, end = objects("--events", "failure,end")
    assert [(each["event"], each["kind"]) for each in failures] == [("failure", "memory")] * 6 + [
        ("failure", "time_limit")
    ]
    assert (end["event"], end["succeeded"], end["failed_tasks"]["4"]) == ("end", 17, "time_limit")
    assert_refused(jobcast("watch", "-", "--events", "flag,oom", input=""), "not 'oom'", exit_code=2)


def test_failures_on_every_machine_blame_none():
    failures = [event("end", task, 10 + task, state="failed") for task in range(16)]
    watch, _ = watched([*wave([None] * 16), *failures], 100)
    assert {alert.event for alert in watch.alerts()} == {"failure"}


def test_signal_9_is_put_down_to_a_limit_only_if_the_task_was_at_it():
    events = wave([None] * 5, time_limit_s=100, memory_limit_bytes=GIB)
    events += [
        event("sample", task, 5, metrics={"memory_bytes": share * GIB}) for task, share in enumerate([0.2, 0.97])
    ]
    messages = ["exit code 137"] * 3 + ["exit code 137(SIGKILL, possible container OOM)", "OOMKilled, exit code 137"]
    ends = enumerate(zip([10, 10, 100, 10, 10], messages, strict=True))
    events += [event("end", task, time, state="failed", message=message) for task, (time, message) in ends]
    kinds = {each.task: each.kind for each in watched(events, 200)[0].alerts() if each.event == "failure"}
    assert kinds == {"0": "killed", "1": "memory", "2": "time_limit", "3": "killed", "4": "memory"}
    lines = jobcast("watch", "-", input=as_lines(sorted(events, key=lambda each: each.get("time", -1)))).stdout
    assert "  were killed: 0, 3\n" in lines
