"""The accounting log of a real OpenPBS."""

import polars as pl
import pytest

from tests.support.pbs_site import LOG, PbsSite


def by_id(log):
    return {job["job"].removesuffix(".pbs1"): job for job in log.jobs.to_dicts()}


@pytest.mark.parametrize("batch_rows", [20, 1000])
def test_every_job_has_its_fate(log_of, batch_rows):
    log = log_of(LOG, batch_rows=batch_rows)
    jobs = by_id(log)
    assert (log.jobs.height, log.jobs["end"].null_count(), log.notes.left_out) == (53, 0, [])
    assert {job for job in jobs if jobs[job]["start"] is None} == {"2", "14", "17", "18", "22", "39[14]"}
    assert {job for job in jobs if jobs[job]["held"]} == {"2", "17", "22"}
    assert [jobs[job]["state"] for job in ("15", "16", "10[4]", "37")] == ["timeout", "failed", "failed", "cancelled"]
    assert [jobs["39[14]"][name] for name in ("user", "cpus", "submit", "end")] == ["ada", 4, 1798535253, 1798535273]
    assert jobs["20"]["eligible"] == jobs["20"]["start"] == 1798535333
    assert jobs["19"]["account"] == 'lab "x" 7'
    assert "25" not in jobs
    assert "routing queue refused" in log.notes.remarks[0]


def test_the_log_agrees_with_qstat(log_of, tmp_path):
    logged = by_id(log_of(LOG))
    remembered = PbsSite(tmp_path / "site", "drained").ask("finish", *(logged.keys() - {"1", "2"}))["jobs"]
    for job in remembered:
        own = logged[job["job"].removesuffix(".pbs1")]
        assert (job["status"], job["started"], job["queue"]) == (own["state"], own["start"], own["queue"])


def test_subjobs_wait_until_their_array_is_deleted(log_of):
    early = LOG[: LOG.index("12/29/2026 03:02:12")]
    subjobs = pl.col("job").str.starts_with("10[")
    assert log_of(early).jobs.filter(subjobs)["state"].sort().to_list() == ["pending"] * 8 + ["running"] * 2
    jobs = log_of(f"{early}12/29/2026 03:02:10;D;10[].pbs1;requestor=bob@pbs1\n").jobs
    assert jobs.filter(subjobs, state="cancelled")["end"].to_list() == [1798534930] * 8
    assert by_id(log_of(early))["20"]["held"]


def test_an_account_cannot_pose_as_other_fields(log_of):
    job = by_id(log_of(LOG.replace('lab "x" 7', 'a" queue=gpu end=1 "')))["19"]
    assert (job["account"], job["queue"], job["end"]) == ('a" queue=gpu end=1 "', "short", 1798534979)


def test_arrays_are_tasks(tasks_of):
    tasks = tasks_of(LOG).tasks
    assert dict(tasks["job"].value_counts().rows()) == {"10": 10, "39": 7}
    assert tasks.filter(job="10", task="4").select("state", "machine", "duration").row(0) == ("failed", "n3", 34)
