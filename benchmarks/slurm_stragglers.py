"""`jobcast watch slurm:` on a real Slurm, with planted trouble and with none. It needs what the tests' Slurm needs.

Each task hashes its input at a fixed pace, so that whole clusters fit on one small host. Trouble is planted by a slower
pace on one node, by a larger input, or by a slower pace with more memory in use.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.tables import print_table
from tests.support.slurm_cluster import NODES, SlurmCluster

TASKS, BLOCKS, BLOCK_S = 24, 120, 0.1
SLOW_NODE, SLOW_TASK = 20, 10
CAUSES = {"slow node": "slow_machine", "skewed input": "data_skew", "memory pressure": "memory", "none": None}
WORK = """
import hashlib, json, os, sys, time
plan = json.loads(sys.argv[1])
blocks, block_s, memory_mb = plan["tasks"][int(os.environ["SLURM_ARRAY_TASK_ID"])]
block_s *= plan["nodes"].get(os.environ["SLURMD_NODENAME"], 1)
held, digest, began = b"x" * (memory_mb << 20), hashlib.sha256(), time.monotonic()
with open("/dev/zero", "rb", buffering=0) as source:
    for block in range(1, blocks + 1):
        digest.update(source.read(1 << 19))
        time.sleep(max(began + block * block_s - time.monotonic(), 0))
"""


def plan(trouble: str, seed: int) -> dict:
    draw = random.Random(seed)
    tasks = [[round(BLOCKS * draw.uniform(0.9, 1.1)), BLOCK_S, 10] for _ in range(TASKS)]
    planted = draw.sample(range(TASKS), 2) if trouble in ("skewed input", "memory pressure") else []
    for task in planted:
        if trouble == "skewed input":
            tasks[task][0] *= SLOW_TASK
        else:
            tasks[task][1:] = BLOCK_S * SLOW_TASK, 100
    nodes = {draw.choice(list(NODES)): SLOW_NODE} if trouble == "slow node" else {}
    return {"tasks": tasks, "nodes": nodes, "planted": planted}


def run(trouble: str, mitigate: bool, seed: int) -> dict[str, float]:
    planned = plan(trouble, seed)
    with SlurmCluster("PartitionName=all Nodes=ALL MaxTime=60") as cluster:
        (cluster.folder / "work.py").write_text(WORK)
        submit = ("sbatch", "--parsable", "--output=/dev/null", "--partition=all", "--cpus-per-task=4", "--time=30")
        work = f"--wrap=exec {sys.executable} -IS {cluster.folder}/work.py '{json.dumps(planned)}'"
        array = cluster.run(*submit, f"--array=0-{TASKS - 1}", work).strip()
        watch = [sys.executable, "-m", "jobcast", "watch", f"slurm:{array}", "--json"]
        watch += ["--mitigate", "--budget=1"] * mitigate
        with subprocess.Popen(watch, stdout=subprocess.PIPE, env=cluster.environment()) as process:
            flags = [json.loads(line) | {"told": time.time()} for line in process.stdout]
        assert process.returncode == 0
        time.sleep(3)  # For the last task to reach the accounting database.
        listed = ("sacct", "-nDXP", f"--jobs={array}", "--format=JobID,Start,End,NodeList")
        rows = [line.split("|") for line in cluster.run("env", "SLURM_TIME_FORMAT=%s", *listed).splitlines()]
    attempts = [
        (job.partition("_")[2], int(start), int(end), node) for job, start, end, node in rows if end.isdecimal()
    ]
    slow = {task: end for task, _, end, node in attempts if node in planned["nodes"] or int(task) in planned["planted"]}
    right = [flag for flag in flags if flag["task"] in slow]
    return {
        "planted": len(slow),
        "flagged": sum(flag["told"] < slow[flag["task"]] for flag in right),
        "right cause": sum(flag["cause"] == CAUSES[trouble] for flag in right),
        "false": len(flags) - len(right),
        "ahead_s": min((slow[flag["task"]] - flag["told"] for flag in right), default=0),
        "requeues": len(attempts) - TASKS,
        "array_s": max(attempt[2] for attempt in attempts) - min(attempt[1] for attempt in attempts),
        "work_s": sum(end - start for _, start, end, _ in attempts),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--stagger", type=float, default=20, help="seconds between the starts of two clusters")
    arguments = parser.parse_args()
    cases = [("slow node", False), *((trouble, True) for trouble in CAUSES)]
    runs = {case: [] for case in cases}
    with ThreadPoolExecutor(len(cases) * arguments.seeds) as pool:
        for case in cases:
            for seed in range(arguments.seeds):
                runs[case].append(pool.submit(run, *case, seed))
                time.sleep(arguments.stagger)
    rows = []
    for (trouble, mitigate), futures in runs.items():
        results = [future.result() for future in futures]
        sums = [sum(each[name] for each in results) for name in ("planted", "flagged", "right cause", "false")]
        ahead = f"{min(each['ahead_s'] for each in results):.0f} s" if sums[1] and not mitigate else "-"
        means = [f"{statistics.mean(each[name] for each in results):.0f} s" for name in ("array_s", "work_s")]
        requeues = sum(each["requeues"] for each in results)
        rows.append([trouble, "yes" if mitigate else "no", *sums, ahead, requeues, *means])
    headings = ["Trouble", "`--mitigate`", "Slow tasks", "Flagged while running", "Right cause", "False flags"]
    print_table([*headings, "Least warning", "Requeues", "Array", "Task time"], rows)


if __name__ == "__main__":
    main()
