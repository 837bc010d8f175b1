"""Invented GLUE2 messages about a table of jobs, with the publisher's habits."""

import json
from datetime import UTC, datetime


def instant(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def activity(job, at, system="oak"):
    """`job` has the job table's columns, and is shown as it stood at a time."""
    start, end = job.get("start"), job.get("end")
    cpus, limit_s = job.get("cpus", 4), job.get("limit_s", 3600)
    record = {
        "LocalIDFromManager": job["job"],
        "ID": f"urn:glue2:ComputingActivity:{job['job']}.{system}",
        "CreationTime": instant(at),
        "SubmissionTime": instant(job["submit"]),
        "Queue": job.get("queue", "batch"),
        "LocalOwner": job.get("user", "unknown"),
        "RequestedSlots": cpus,
        "RequestedTotalWallTime": cpus * limit_s,
    }
    if end is not None and end <= at:
        state = "ipf:terminated" if start is None else "ipf:finished"
        return record | {"State": [state], "StartTime": instant(start or end), "EndTime": instant(end)}
    if start is not None and start <= at:
        return record | {"State": ["ipf:running"], "StartTime": instant(start), "EndTime": instant(start + limit_s)}
    return record | {"State": ["ipf:held" if job.get("held") else "ipf:pending"]}


def event(job, at, system="oak", without=()):
    record = {key: value for key, value in activity(job, at, system).items() if key not in without}
    return "glue2.computing_activity", f"{job['job']}.a.user.{system}", json.dumps(record, indent=2).encode()


def snapshot(jobs, at, system="oak"):
    listed = [activity(job, at, system) for job in jobs if job["submit"] <= at < (job.get("end") or at + 1)]
    body = {"ComputingActivity": listed} if listed else {}
    return (
        "glue2.computing_activities",
        system,
        json.dumps(body | {"PublisherInfo": [{"CreationTime": instant(at)}]}).encode(),
    )


def limits(system="oak"):
    """A Slurm of ten nodes with 16 cores, whose queue `batch` allows four nodes for a day."""
    body = {
        "ComputingShare": [{"Name": "batch", "MaxWallTime": 86400, "MaxSlotsPerJob": 4}],
        "ComputingManager": [{"Name": "SLURM"}],
        "ExecutionEnvironment": [{"TotalInstances": 10, "LogicalCPUs": 16}],
    }
    return "glue2.compute", system, json.dumps(body).encode()


def all_events(jobs, until, system="oak"):
    """The submission, start and end of each job, in the order of time."""
    moments = [(job[name], job) for job in jobs for name in ("submit", "start", "end") if job.get(name) is not None]
    return [event(job, at, system) for at, job in sorted(moments, key=lambda moment: moment[0]) if at <= until]
