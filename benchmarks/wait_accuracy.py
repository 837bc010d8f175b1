"""Accuracy, CPU time and memory of `jobcast backtest`, each log and model in a process of its own, on one core."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

FIGURES = (
    *("mae", "log_error", "interval_score", "coverage_long"),
    *("coverage_50", "coverage_80", "coverage_90", "coverage_95"),
)


def measure(log: Path, model: str, options: list[str]) -> dict[str, float]:
    command = [sys.executable, "-m", "jobcast", "backtest", str(log), "--model", model, "--jobs", "1", "--json"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"the backtest of {log} with {model} failed")
    (scores,) = json.loads(output)["models"]
    return scores | {"cpu_s": usage.ru_utime + usage.ru_stime, "memory_mib": usage.ru_maxrss / 1024}


def print_row(log: str, model: str, row: dict[str, float]) -> None:
    figures = ("-" if row[name] is None else f"{row[name]:.3f}" for name in FIGURES)
    print(f"| {log} | {model} |", " | ".join(figures), f"| {row['cpu_s']:.0f} | {row['memory_mib']:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --when, go to the backtest.")
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--models", default="default,karnak,plan,recent", help="separated by commas")
    arguments, options = parser.parse_known_args()
    print("| log | model |", " | ".join(FIGURES), "| CPU s | MiB |")
    print("|---|---|" + "--:|" * (len(FIGURES) + 2))
    rows = {model: [] for model in arguments.models.split(",")}
    for log in arguments.logs:
        for model, measured in rows.items():
            measured.append(measure(log, model, options))
            print_row(log.name.partition(".")[0], model, measured[-1])
    for model, measured in rows.items():
        columns = {name: [row[name] for row in measured] for name in (*FIGURES, "cpu_s", "memory_mib")}
        means = {name: None if None in values else statistics.mean(values) for name, values in columns.items()}
        print_row("mean", model, means)


if __name__ == "__main__":
    main()
