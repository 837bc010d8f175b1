"""`jobcast explain` on real runs: its simulator, the machines that it blames, its causes, requests and speed."""

import argparse
import gzip
import tempfile
import zlib
from dataclasses import replace
from pathlib import Path

import polars as pl
from polars import col

import jobcast
from benchmarks.processes import JOBCAST, measure
from benchmarks.tables import print_table
from jobcast.io.read import Reading
from jobcast.runs.attempts import attempt_table
from jobcast.runs.stragglers import machine_scores, slow_machines, with_stragglers
from jobcast.stragglers.metrics import Glossary
from jobcast.synthetic.pipeline import synthetic_pipeline

SHUFFLES = 20
FIGURES = ("killed", "timed_out", "memory", "cores", "slower", "limits")


def runs_in(data):
    folders = ("runs/nextflow", "runs/spark", "formats/spark")
    return [*(path for each in folders for path in sorted((data / each).iterdir())), *data.glob("formats/*/*failures*")]


def blamed(run, **changes):
    """The machines that `explain` names. This leaves out the rest of its work."""
    attempts = with_stragglers(attempt_table(replace(run, **changes)), Glossary({}))
    return slow_machines(machine_scores(attempts))["machine"].to_list()


def slowed(run, host):
    """The host's tasks run 1.5 times as long, on the same CPU time."""
    ratio = pl.lit(1 + 0.5 * (run.attempts["machine"] == host).fill_null(False))
    attempts = run.attempts.with_columns(end=col("start") + ratio * col("duration"))
    metrics = run.metrics.with_columns(col("cpu_pct") / ratio)
    return blamed(run, attempts=attempts, metrics=metrics, stages=run.stages.clear())


def run_row(path):
    found, (run,) = jobcast.explain(path), Reading(path).traces()
    row = [
        path.name.partition(".")[0],
        f"{found.wall_s:,.0f} s",
        f"{found.simulated_s['as_run'] / found.wall_s - 1:+.1%}",
    ]
    if found.slow_machines is None:
        return [*row, *"---"]
    shuffled = (run.attempts.with_columns(col("machine").shuffle(seed)) for seed in range(SHUFFLES))
    false = sum(bool(blamed(run, attempts=each)) for each in shuffled)
    hosts = run.attempts["machine"].drop_nulls().unique()
    caught = sum(host in slowed(run, host) for host in hosts)
    return [*row, len(found.slow_machines), f"{false} of {SHUFFLES}", f"{caught} of {len(hosts)}"]


def cause_rows(folder):
    """A fault counts if it made its task run over 1.5 times as long as the job's median untouched task."""
    found = jobcast.replay(folder, model="timeout").post_mortem.stragglers.select("job", "task", "cause", listed=True)
    tasks = pl.read_parquet(folder / "tasks.parquet").join(
        pl.read_parquet(f"{folder}-injected.parquet"), on=["job", "task"]
    )
    ran_s, untouched = col("end") - col("start"), col("injected").is_null()
    tasks = tasks.filter(untouched | (ran_s > 1.5 * ran_s.filter(untouched).median().over("job")))
    tasks = tasks.join(found, on=["job", "task"], how="left").sort("injected", nulls_last=True)
    shares = col("listed").fill_null(False).mean(), (col("cause") == col("injected")).fill_null(False).mean()
    for fault, count, listed, right in tasks.group_by("injected", maintain_order=True).agg(pl.len(), *shares).rows():
        yield [fault or "none", f"{count:,}", f"{listed:.3f}", f"{right:.3f}" if fault else "-"]


def half(path, side):
    trace = pl.read_csv(path, infer_schema=False)
    return trace.filter(pl.Series([zlib.crc32(name.encode()) % 2 == side for name in trace["name"]]))


def request_row(folder, pipeline, earlier, later, scratch):
    """Learn from half of one run's tasks, and score on the other half in another run."""
    half(folder / f"{pipeline}-ceph-{earlier}.csv.gz", 0).write_csv(scratch / "half.csv")
    advice = pl.DataFrame(jobcast.explain(scratch / "half.csv").requests).rename({"stage": "process", "cpus": "given"})
    tasks = half(folder / f"{pipeline}-ceph-{later}.csv.gz", 1)
    tasks = tasks.select(
        "process", col("cpus", "memory", "time", "realtime", "%cpu", "peak_rss").cast(float, strict=False)
    )
    tasks = tasks.join(advice, on="process", how="left")
    cpus, memory = pl.coalesce("given", "cpus"), pl.coalesce("memory_bytes", "memory")
    was_s, limit_s = col("realtime") / 1e3, pl.coalesce("limit_s", col("time") / 1e3)
    ran_s = was_s * pl.max_horizontal(1, pl.min_horizontal(col("%cpu") / 100, "cpus") / cpus)
    figures = tasks.select(
        risk=col("risk").mean(),
        killed=(col("peak_rss") > memory).mean(),
        timed_out=(ran_s > limit_s).mean(),
        memory=(memory * ran_s).sum() / (col("peak_rss") * was_s).sum(),
        cores=(cpus * ran_s).sum() / (col("cpus") * was_s).sum(),
        slower=ran_s.sum() / was_s.sum(),
        limits=limit_s.sum() / ran_s.sum(),
    )
    return [f"{pipeline}, run {earlier} to {later}", *(f"{each:.3f}" for each in figures.row(0))]


def storage_row(folder, pipeline):
    slow, quick = (folder / f"{pipeline}-{each}-1.csv.gz" for each in ("nfs", "ceph"))
    compared, alone = jobcast.explain(slow, baseline=quick), jobcast.explain(slow)
    gains = (next(each.saves_s for each in found.findings if each.kind == "io") for found in (compared, alone))
    told = (f"{median / 3600:.1f} h ({low / 3600:.1f} to {high / 3600:.1f})" for low, median, high in gains)
    repeats = [jobcast.explain(folder / f"{pipeline}-ceph-{n}.csv.gz", baseline=quick).comparison.alike for n in (2, 3)]
    return [
        pipeline,
        f"{(compared.wall_s - compared.comparison.baseline_wall_s) / 3600:.1f} h",
        *told,
        f"{sum(repeats)} of 2",
    ]


def speed_rows(data, scratch):
    files = [data / "runs/nextflow/chipseq-ceph-1.csv.gz", data / "runs/spark/tpcds-q72-dataproc.zstd"]
    for samples in (2_500, 25_000):
        files.append(scratch / f"synthetic-{4 * samples}-tasks.gz")
        files[-1].write_bytes(gzip.compress(synthetic_pipeline(samples, slots=600).encode(), 1))
    for path in files:
        commands = ("convert", path, scratch / "tasks.csv", "--force"), ("explain", path)
        turns = [[measure(*JOBCAST, *command).cpu_s for command in commands] for _ in range(2)]
        convert_s, explain_s = map(min, zip(*turns, strict=True))
        yield [path.name.partition(".")[0], f"{convert_s:.2f} s", f"{explain_s:.2f} s", f"{explain_s / convert_s:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("runs", "storage", "causes", "requests", "speed"))
    parser.add_argument("data", type=Path)
    table, data = vars(parser.parse_args()).values()
    folder, pipelines = data / "runs/nextflow", ("rnaseq", "chipseq")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if table == "runs":
            headings = ("Run", "Length", "Simulated", "Machines named", "With hosts shuffled", "Slowed hosts found")
            print_table(headings, map(run_row, runs_in(data)))
        elif table == "storage":
            headings = (
                "On NFS",
                "Real gain on Ceph",
                "Promised, with that baseline",
                "Without",
                "Repeats called alike",
            )
            print_table(headings, (storage_row(folder, each) for each in pipelines))
        elif table == "causes":
            print_table(("Injected fault", "Tasks", "Listed", "With that cause"), cause_rows(data / "tasks/flowbench"))
        elif table == "requests":
            rows = (request_row(folder, each, *pair, scratch) for pair in ((1, 2), (2, 3)) for each in pipelines)
            print_table(("Learned from and scored on", "Stated risk", *(f"`{each}`" for each in FIGURES)), rows)
        else:
            print_table(("File", "`convert`", "`explain`", "Ratio"), speed_rows(data, scratch))


if __name__ == "__main__":
    main()
