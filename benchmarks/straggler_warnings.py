"""What a person gets from a watch with no options: are its flags right and in time, and do its chances hold?"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from benchmarks.tables import print_table
from jobcast.runtime.threads import limit_threads

limit_threads(1)

import polars as pl  # noqa: E402

from jobcast.io.read import read_tasks  # noqa: E402
from jobcast.stragglers.evaluation.replay import play  # noqa: E402
from jobcast.stragglers.recording import Recording  # noqa: E402
from jobcast.stragglers.settings import MonitorSettings, Threshold  # noqa: E402

WATCH = MonitorSettings(explain=False)
GIVEN = replace(WATCH, threshold=Threshold(percentile=90), min_delay_s=0)
CHANCES = (0.5, 0.7, 0.85, 0.95)
RAN, FLAGGED = pl.col("end") - pl.col("start"), (pl.col("time") < pl.col("end")).fill_null(False)
MEDIAN = RAN.median().over("job")
LATE = (RAN > 1.5 * MEDIAN) & (RAN > MEDIAN + 30)


def with_flags(recording, settings):
    tasks = pl.concat(job.tasks.select("job", "task", "start", "end") for job in recording.jobs)
    return tasks.join(play(recording, settings).flags.select("job", "task", "time", "chance"), ["job", "task"], "left")


def scores(tasks):
    """Worth, precision and found."""
    tasks = tasks.with_columns(late=LATE, delay=RAN - MEDIAN)
    ahead = pl.when(FLAGGED).then(pl.min_horizontal("delay", pl.col("end") - pl.col("time"))).otherwise(0)
    late = tasks.filter("late")
    warned = late.group_by("job").agg(share=ahead.sum() / pl.sum("delay"))["share"].mean()
    precision = tasks.filter(FLAGGED)["late"].mean()
    return 2 * precision * warned / (precision + warned), precision, late.select(FLAGGED.mean()).item()


def reliability(tables, outcome):
    """A cell for each band of chance. Each set weighs the same, however many flags it has."""
    flags = pl.concat(
        each.with_columns(right=outcome).filter(FLAGGED).with_columns(weight=1 / pl.len()) for each in tables
    )
    for low, high in zip((0, *CHANCES), (*CHANCES, 1.01), strict=True):
        band = flags.filter(pl.col("chance").is_between(low, high, closed="left"))
        said, were = (
            band["weight"].dot(band[name].cast(float)) / (band["weight"].sum() or 1) for name in ("chance", "right")
        )
        yield f"{said:.2f}, {were:.2f} ({len(band):,})" if len(band) else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    recordings = {path.name: Recording.of(read_tasks(path)) for path in parser.parse_args().sets}
    flagged = {
        model: [with_flags(each, replace(WATCH, model=model)) for each in recordings.values()]
        for model in ("default", "clock", "spark3")
    }
    rows = []
    for model, tables in flagged.items():
        figures = list(map(scores, tables))
        cells = ("{:.2f} ({:.2f}, {:.2f})".format(*each) for each in figures)
        rows.append([model, *cells, f"{fmean(each[0] for each in figures):.3f}"])
    print_table(["Model", *recordings, "Mean worth"], rows, title="Each cell is worth (precision, found):")
    given = [with_flags(each, GIVEN) for each in recordings.values()]
    print_table(
        ["`chance` of", f"Under {CHANCES[0]}", *(f"From {each}" for each in CHANCES)],
        [
            ["Ending late", *reliability(flagged["default"], LATE)],
            ["Passing a given threshold, `p90`", *reliability(given, RAN.gt(RAN.quantile(0.9, "linear").over("job")))],
        ],
        title="Each cell is the mean `chance`, and the share of those flags that came true (flags):",
    )


if __name__ == "__main__":
    main()
