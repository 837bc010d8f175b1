"""Watching the recorded arrays. Each of the watch's pauses moves the site and the clock on to the next moment."""

import json
import re
import time

import pytest

from jobcast.backends.pbs.arrays import PbsArray
from tests.support.command import assert_refused
from tests.support.pbs_site import JOBS, RECORDING, PbsSite


@pytest.fixture
def watch(tmp_path, monkeypatch):
    def watch(moments, *arguments, history=True):
        site, left, now = PbsSite(tmp_path, "moment1"), list(moments), [0.0]

        def move_on(pause_s=2):
            if pause_s > 1:
                moment = left.pop(0)
                if moment == "down":
                    site.stop_server()
                    site.answer(f"{JOBS} 10[]", "", "qstat: cannot connect to server pbs1 (errno=15010)", 255)
                    return
                site.move_to(moment)
                now[0] = int(RECORDING[f"{moment}/epoch.txt"]) + 1.5
                if not history:
                    site.turn_history_off()

        move_on()
        monkeypatch.setattr(time, "sleep", move_on)
        monkeypatch.setattr(time, "time", lambda: now[0])
        return site.run("watch", *arguments, "--interval", "9")

    return watch


def test_an_array_is_followed_to_its_end_through_a_loss_of_contact(watch):
    result = watch(["moment1", "down", "moment2", "drained"], "10")
    text = result.stdout + result.stderr
    assert "lost contact" in text
    assert "exit code 1" in text
    assert "To submit again: qsub -v PBS_ARRAY_INDEX=4 ..." in text
    assert "jobcast explain pbs:10" in text
    assert not re.search("slurm|sbatch", text, re.IGNORECASE)


def test_without_history_the_last_subjobs_end_unknown(watch):
    result = watch(["moment4", "drained"], "pbs:39[].pbs1", "--json", "--events", "end", history=False)
    assert "not configured to maintain job history" in result.stdout + result.stderr
    assert json.loads(result.stdout.splitlines()[-1])["resubmit"] == "qsub -v PBS_ARRAY_INDEX=14 ..."


def test_cpu_time_that_was_reported_a_while_ago_is_carried_on(tmp_path, monkeypatch):
    site = PbsSite(tmp_path, "moment1")
    site.change(f"{JOBS} 10[]", "10[1].pbs1", resources_used={"cput": "00:00:05", "walltime": "00:00:10", "mem": "1mb"})
    monkeypatch.setenv("PATH", site.variables["PATH"])
    monkeypatch.setattr(time, "time", lambda: 1798534908 + 40)
    (array := PbsArray("10")).queued()
    assert array.usage(["10[1].pbs1"]) == {"10[1].pbs1": {"cpu_time_s": 20, "peak_memory_bytes": 2**20}}


@pytest.mark.parametrize(("job", "cause", "status"), [("5", "is no array", 2), ("999", "knows no such job array", 1)])
def test_what_is_no_array_is_refused(watch, job, cause, status):
    assert_refused(watch(["moment1"], f"pbs:{job}"), cause, exit_code=status)
