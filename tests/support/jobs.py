"""Small job tables and logs for tests."""

import polars as pl

from jobcast.core.jobs import job_table
from jobcast.waits.queue.timeline import Timeline

HOUR = 3600.0


def jobs_of(*rows):
    """Each row is a dict of job columns. Ids count from 0 unless given."""
    filled = [{"job": str(number), "cpus": 1, "limit_s": HOUR} | row for number, row in enumerate(rows)]
    return job_table(pl.DataFrame(filled, infer_schema_length=None))


def state_at(jobs, now):
    """Its rows count from 1, in the order of submission."""
    timeline = Timeline()
    timeline.state.advance(timeline.news(jobs, now), now)
    return timeline.state


def cut_at(jobs, time):
    """The table as a scheduler would have reported it at that time."""
    start, end = (pl.when(pl.col(name) < time).then(name) for name in ("start", "end"))
    state = pl.when(end.is_not_null()).then("state").when(start.is_null()).then(pl.lit("pending"))
    return jobs.filter(pl.col("submit") < time).with_columns(start, end, state=state.otherwise(pl.lit("running")))


def write_swf(jobs, path):
    lines = ["; A synthetic log"]
    for job in jobs.iter_rows(named=True):
        ran = job["start"] is not None
        wait = (job["start"] if ran else job["end"]) - job["submit"]
        run, given, status = (job["end"] - job["start"], job["cpus"], 1) if ran else (-1, -1, 5)
        fields = [job["job"], job["submit"], wait, run, given, -1, -1, job["cpus"], job["limit_s"], -1, status]
        fields += [job["user"][4:], job["account"][7:], -1, 1 + (job["queue"] == "gpu"), -1, -1, -1]
        lines.append(" ".join(str(int(field)) for field in fields))
    path.write_text("\n".join(lines) + "\n")
    return path
