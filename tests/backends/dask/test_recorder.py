"""The recorder's bounds, with more reports than a real cluster could send within a test."""

import asyncio
import sys
import time
from types import SimpleNamespace

import pytest

from jobcast.backends.dask.probe import END, START, TOPIC
from jobcast.backends.dask.recorder import KEPT_RECORDS, Recorder


def started_recorder():
    scheduler = SimpleNamespace(
        workers={}, tasks={}, handlers={}, client_comms={}, running=[], unrunnable=[], extensions={}
    )
    recorder = Recorder()
    asyncio.run(recorder.start(scheduler))
    scheduler.workers["w"] = SimpleNamespace(address="w", name="w", nthreads=1, processing=[])
    return recorder


def report(recorder, records):
    message = {"worker": "w", "now": time.monotonic(), "status": "running", "busy_threads": 0, "records": records}
    recorder.log_event(TOPIC, message)


def run_tasks(recorder, numbers):
    for first in numbers[::1000]:
        keys = [f"task-{number}" for number in range(first, min(first + 1000, numbers.stop))]
        report(recorder, [(START, key, 0.0, ({}, key)) for key in keys])
        report(recorder, [(END, key, 1.0, ("failed" if key.endswith("7") else "succeeded", "")) for key in keys])


@pytest.mark.slow
def test_memory_is_flat_over_a_million_tasks_that_nobody_watches():
    recorder = started_recorder()
    run_tasks(recorder, range(100_000))
    blocks = sys.getallocatedblocks()
    run_tasks(recorder, range(100_000, 1_000_000))
    assert sys.getallocatedblocks() - blocks < 5_000


def test_a_reader_gets_each_record_once_and_in_order_however_the_replies_are_cut():
    recorder = started_recorder()
    reply = recorder.read()
    run_tasks(recorder, range(12_345))
    starts = []
    while (reply := recorder.read(reply["recorder"], reply["cursor"]))["entries"]:
        assert not reply["afresh"]
        starts += [key for kind, key, *_ in reply["entries"] if kind == START]
    assert starts == [f"task-{number}" for number in range(12_345)]


def test_a_reader_that_fell_behind_begins_afresh_with_what_still_runs():
    recorder = started_recorder()
    reply = recorder.read()
    report(recorder, [(START, "long-1", 0.0, ({}, "long-1"))])
    run_tasks(recorder, range(KEPT_RECORDS // 2))

    reply = recorder.read(reply["recorder"], reply["cursor"])
    assert reply["afresh"]
    assert [key for _, key, *_ in reply["entries"]] == ["long-1"]
