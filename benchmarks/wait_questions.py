"""Every question that the default models answer, on each log: its error, and its coverage at four confidences.

Each row stands for `jobcast backtest LOG --target T --when W`. Here the models are fitted once for all of them, so a
refit may fall in another hour, and the last digits may differ.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
from jobcast.waits.asks import MOMENTS, merge
from jobcast.waits.evaluation.backtest import asks_after_warmup
from jobcast.waits.rehearsal import new_stretches, outcomes_of, rehearse

import jobcast
from benchmarks.tables import print_table
from jobcast.core.backtests import Moment, Target
from jobcast.core.durations import WEEK_S
from jobcast.core.progress import silent
from jobcast.runtime.threads import limit_threads
from jobcast.waits.models.table import MODELS
from jobcast.waits.queue.timeline import timeline_of
from jobcast.waits.scores import score

FIGURES = ("mae", "log_error", "coverage_50", "coverage_80", "coverage_90", "coverage_95")
SIMPLE = ("run", "by last-two")


def measure(log: jobcast.JobLog) -> Iterator[tuple[str, str, dict[str, float]]]:
    timeline = timeline_of(log.jobs)
    asked = {moment: asks_after_warmup(timeline, moment, 8 * WEEK_S, seed=0) for moment in Moment}
    rehearsals = []
    for target, moments in ((Target.WAIT, MOMENTS[:-1]), (Target.RUN, MOMENTS)):
        model = MODELS[target]["default"](Moment.SUBMISSION, 0)
        asks = merge(np.concatenate([asked[moment] for moment in moments]), model.lessons(timeline))
        rehearsals.append((rehearse(model, target, timeline, asks, silent)[0], moments))
    (waits, queued), (runs, _) = rehearsals
    for whole, moments in (*rehearsals, (runs.after(waits), queued)):
        for moment in moments:
            rehearsal = whole.at(moment)
            forecasts = rehearsal.calibrated(timeline, new_stretches())
            outcomes = outcomes_of(timeline, rehearsal.asks, whole.target)
            known = np.isfinite(outcomes.ends_at)
            yield (
                whole.target,
                moment,
                score(outcomes.ends_at[known] - outcomes.begins_at[known], forecasts[known], 0.9),
            )
    yield *SIMPLE, jobcast.backtest(log, target="run", model="last-two").scores.to_dicts()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    paths = parser.parse_args().logs
    limit_threads(1)
    results = defaultdict(list)
    for path in paths:
        for target, moment, figures in measure(jobcast.read_jobs(path)):
            results[target, moment].append(figures)
    ours, simple = (
        [each["log_error"] for each in scores] for scores in (results["run", "submission"], results.pop(SIMPLE))
    )
    rows = []
    for question, scores in sorted(results.items(), key=lambda item: list(Target).index(item[0][0])):
        held = [each["coverage_90"] for each in scores]
        means = (f"{fmean(each[name] for each in scores):.3f}" for name in FIGURES)
        rows.append([*question, *means, f"{min(held):.3f} to {max(held):.3f}"])
    headings = ["Target", "When", "`mae`", "`log_error`", "50%", "80%", "90%", "95%", "90%, over the logs"]
    print_table(headings, rows, left=2, title="Means over the logs, with the coverage at four confidences:")
    ours, simple = [*ours, fmean(ours)], [*simple, fmean(simple)]
    print_table(
        ["`log_error`", *(path.name.partition(".")[0] for path in paths), "mean"],
        [
            ["default", *(f"{error:.3f}" for error in ours)],
            ["last-two", *(f"{error:.3f}" for error in simple)],
            ["lower by", *(f"{1 - own / other:.0%}" for own, other in zip(ours, simple, strict=True))],
        ],
        title="Run times at submission, beside the mean of the user's last two jobs:",
    )


if __name__ == "__main__":
    main()
