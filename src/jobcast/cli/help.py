"""Each command's line in the list of commands, and the examples at the foot of its own help."""

_HELP = {
    "wait": ("When your pending jobs will start.", ["", "4711 --by 17:00 --why", "-A physics -p gpu"]),
    "would": (
        "When a job would start in each partition.",
        ["--cpus 64 --time 4h", "--array 1-200%20 --gpus 1", "job.sbatch --best"],
    ),
    "finish": ("When jobs will finish.", ["", "4711 --by 'tomorrow 9:00'"]),
    "doctor": ("What jobcast can see on this cluster.", [""]),
    "backtest": (
        "How good the forecasts are on a job log.",
        ["jobs.txt --model default --model karnak --report waits.html"],
    ),
    "stats": ("How long jobs have waited lately.", ["", "jobs.txt --timezone Europe/Oslo"]),
    "watch": (
        "Warn of stragglers, failures and limits in a running job.",
        ["4711 --fail-on failure", "spark:http://localhost:4040 --record run1", "- --json --events all < events.jsonl"],
    ),
    "explain": (
        "Where a finished run's time went, and what to change.",
        ["EVENT_LOG --report run.html", "tuned.txt --baseline trace.txt --config tuned.config", "slurm:4711"],
    ),
    "replay": (
        "Score the flags that a watch would have raised on a finished run.",
        ["TRACE --report stragglers.html", "TRACE --model default --model spark3 --threshold p90"],
    ),
    "experiments": ("Rerun the experiments of the Agatha paper.", ["TRACE --sample 1 --report paper.html"]),
    "convert": ("Write a log or trace as a plain table.", ["jobs.txt -", "jobs.txt shared.csv --anonymize"]),
    "import": ("Load history into the service's database.", ["jobs.txt --system oak --timezone Europe/Oslo"]),
    "serve": ("Run the service, with its pages and API.", ["--demo", "--config jobcast.toml"]),
    "agent": (
        "Push this cluster's queue to a service.",
        ["--server https://example.org/queues --system oak --spool spool"],
    ),
    "compile": ("Compile once for all users of this installation.", [""]),
    "demo": ("Try it on synthetic data.", ["--output reports"]),
}


def summary(command: str) -> str:
    return _HELP[command][0]


def examples(command: str) -> list[str]:
    return [f"jobcast {command} {arguments}".rstrip() for arguments in _HELP[command][1]]


def epilog(command: str) -> str:
    # Click leaves a paragraph that begins with \b as it is.
    return "\n  ".join(["\b\nExamples:", *examples(command)])
