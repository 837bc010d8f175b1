"""Every question that the default models answer, on each log: its error, and its coverage at four confidences.

Each row stands for `jobcast backtest LOG --target T --when W`. Here the models are fitted once for all of them, so a
refit may fall in another hour, and the last digits may differ.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jobcast
from jobcast.records.backtests import Moment, Target
from jobcast.records.durations import WEEK_S
from jobcast.runtime.progress import silent
from jobcast.waits.asks import MOMENTS, merge
from jobcast.waits.backtest import asks_after_warmup
from jobcast.waits.models.table import MODELS
from jobcast.waits.queue.timeline import timeline_of
from jobcast.waits.rehearsal import calibrated, new_stretches, outcomes_of, rehearse
from jobcast.waits.scores import score

FIGURES = ("mae", "log_error", "coverage_50", "coverage_80", "coverage_90", "coverage_95")


def measure(log: jobcast.JobLog) -> Iterator[tuple[str, str, dict[str, float]]]:
    timeline = timeline_of(log.jobs)
    asked = {moment: asks_after_warmup(timeline, moment, 8 * WEEK_S, seed=0) for moment in Moment}
    raw, longest_s = {}, {}
    for target, moments in ((Target.WAIT, MOMENTS[:-1]), (Target.RUN, MOMENTS)):
        model = MODELS[target]["default"](Moment.SUBMISSION, 0)
        asks = merge(np.concatenate([asked[moment] for moment in moments]), model.lessons(timeline))
        rehearsal = rehearse(model, target, timeline, asks, silent)
        limits_s = model.longest_s(rehearsal.lessons.features)[asks["scored"]]
        for moment in moments:
            rows = rehearsal.asks["moment"] == MOMENTS.index(moment)
            asked[moment], raw[target, moment] = rehearsal.asks[rows], rehearsal.raw[rows]
            longest_s[target, moment] = limits_s[rows]
    for moment in MOMENTS[:-1]:
        raw[Target.FINISH, moment] = raw[Target.WAIT, moment].plus(raw[Target.RUN, moment])
    for (target, moment), forecasts in raw.items():
        forecasts = calibrated(forecasts, target, timeline, asked[moment], new_stretches())
        if target is not Target.FINISH:
            forecasts = forecasts.at_most(longest_s[target, moment])
        outcomes = outcomes_of(timeline, asked[moment], target)
        known = np.isfinite(outcomes.ends_at)
        yield target, moment, score(outcomes.ends_at[known] - outcomes.begins_at[known], forecasts[known], 0.9)
    yield "run, by last-two", "submission", jobcast.backtest(log, target="run", model="last-two").scores.to_dicts()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    print("| log | target | when |", " | ".join(FIGURES), "|\n|---|---|---|" + "--:|" * len(FIGURES))
    for path in parser.parse_args().logs:
        for target, moment, figures in measure(jobcast.read_jobs(path)):
            cells = " | ".join(f"{figures[name]:.3f}" for name in FIGURES)
            print(f"| {path.name.partition('.')[0]} | {target} | {moment} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
