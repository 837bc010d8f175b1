"""jobcast beside `squeue --start`, on a real Slurm. It needs what the tests' Slurm needs, and over an hour.

Each log is run on a Slurm of its own and recorded, unless its recording is there already. Then each job is scored once,
at the first moment when it is pending and Slurm has an estimate of its start, however late it then starts.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import polars as pl

from benchmarks.slurm_recording import Recording, record
from benchmarks.tables import print_table
from jobcast.io.read import read_jobs
from jobcast.waits.answers.context import ForecastContext
from jobcast.waits.answers.job_answers import answer_starts
from jobcast.waits.answers.options import ForecastOptions
from jobcast.waits.cluster.state import ClusterState
from jobcast.waits.forecaster import Forecaster
from tests.support.slurm_cluster import RELEASES

NO_HISTORY, HISTORY, PRIVATE = VIEWS = ("no history", "with history", "`PrivateData`")
WARMUP_S = 10 * 60
FIRST_JOB = 9000


def questions(recording: Recording, minutes: float) -> Iterator[tuple[dict, list[dict]]]:
    """Each job is asked about when it is first seen pending, and again if Slurm has its estimate only later."""
    has_estimate: dict[str, bool] = {}
    for moment in recording.moments(minutes):
        pending = (
            job | {"estimated": job["StartTime"].isdecimal()} for job in moment["jobs"] if job["State"] == "PENDING"
        )
        if jobs := [job for job in pending if job["estimated"] > has_estimate.get(job["JobID"], -1)]:
            has_estimate.update((job["JobID"], job["estimated"]) for job in jobs)
            yield moment, jobs


def forecasts(recording: Recording, minutes: float, view: str) -> pl.DataFrame:
    """Seconds from each question. A forecaster sees the queue only when it is asked, as on a login node."""
    forecasters: dict[str | None, Forecaster] = defaultdict(Forecaster)
    rows = []
    for moment, jobs in questions(recording, minutes):
        now = moment["now"]
        for user in sorted({job["UserName"] for job in jobs}) if view == PRIVATE else [None]:
            cluster = recording.snapshot(moment, user)
            if view == NO_HISTORY:
                forecasters.clear()
                site = ClusterState(replace(cluster, queue=cluster.queue.filter(pl.col("end").is_null())))
            else:
                site = ClusterState(cluster, recording.history(now, user))
            forecasters[user].observe(site)
            if view == HISTORY and now < recording.began + WARMUP_S:
                continue
            ids = [job["JobID"] for job in jobs if user in (None, job["UserName"])]
            for answer in answer_starts(ForecastContext(site, forecasters[user]), ids, ForecastOptions(0.9, None)).jobs:
                ours = (answer.start.time, answer.start.low, answer.start.high) if answer.start else (None,) * 3
                times = (recording.starts[answer.job], answer.slurm_start, *ours)
                rows.append((answer.job, *(time and max(time - now, 0.0) for time in times)))
    schema = {"job": pl.String} | dict.fromkeys(("wait", "slurm", "jobcast", "low", "high"), pl.Float64)
    return pl.DataFrame(rows, schema, orient="row")


def scores(made: pl.DataFrame) -> dict[str, str]:
    """Slurm records a start to the second, so an interval holds if it reaches into that second."""
    wait, low, high = pl.col("wait"), pl.col("low"), pl.col("high")
    both, at_first_sight = made.drop_nulls(), made.unique("job", keep="first")
    slurm_s, jobcast_s = both.select((pl.col("slurm", "jobcast") - wait).abs().mean()).row(0)
    return {
        "Jobs": f"{both.height:,}",
        "Mean wait": f"{both['wait'].mean():.0f} s",
        "Slurm's error": f"{slurm_s:.0f} s",
        "jobcast's": f"{jobcast_s:.0f} s",
        "Over Slurm's": f"{jobcast_s / slurm_s:.2f}",
        "Over the mean wait": f"{jobcast_s / both['wait'].mean():.2f}",
        "Coverage": f"{both.select(((low <= wait + 1) & (wait <= high)).mean()).item():.2f}",
        "Median width": f"{(both['high'] - both['low']).median():.0f} s",
        "Answered: Slurm / jobcast": " / ".join(
            f"{at_first_sight[name].is_not_null().mean():.0%}" for name in ("slurm", "jobcast")
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--run",
        action="append",
        nargs=4,
        required=True,
        metavar=("LOG", "NODESxCPUS", "MINUTES", "RELEASE"),
        help=f"how long the log is scored for, and on which Slurm: {' or '.join(RELEASES)}",
    )
    parser.add_argument("--recordings", type=Path, default=Path("build/slurm-recordings"))
    options = parser.parse_args()

    def recorded(log: str, machine: str, minutes: str, release: str) -> Recording:
        folder = options.recordings / f"{Path(log).name.partition('.')[0]} {machine} {release}"
        if not (folder / "fixed.json").exists():
            jobs = read_jobs([Path(log)]).jobs.sort("submit", maintain_order=True)[FIRST_JOB - 1 :]
            record(jobs.drop_nulls(["start", "end"]), folder, *map(int, machine.split("x")), float(minutes), release)
        return Recording(folder)

    with ThreadPoolExecutor(len(options.run)) as pool:
        recordings = list(pool.map(lambda run: recorded(*run), options.run))
    rows = []
    for recording, (_, _, minutes, _) in zip(recordings, options.run, strict=True):
        log, machine, _ = recording.folder.name.rsplit(maxsplit=2)
        name = f"{log} on {machine}, {recording.settings.version.rpartition('.')[0]}"
        rows += [{"Run": name, "View": view} | scores(forecasts(recording, float(minutes), view)) for view in VIEWS]
    print_table(list(rows[0]), (list(row.values()) for row in rows), left=2)


if __name__ == "__main__":
    main()
