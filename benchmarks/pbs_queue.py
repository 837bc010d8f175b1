"""Reading a long PBS queue. It is synthetic: one recorded job and node, copied with other users, sizes and times."""

import argparse
import json
import os
import random
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from benchmarks.processes import JOBCAST, measure
from benchmarks.tables import print_table
from tests.support.pbs_site import JOBS, ME, NODES, PbsSite

NODE_COUNT = 2000
SNAPSHOT = """
from jobcast.backends import local_scheduler
pbs = local_scheduler()
settings = pbs.settings()
print(pbs.snapshot(settings, pbs.policies(settings)).queue.height)
"""


def write_queue(site: PbsSite, jobs: int, *, invalid: bool) -> Path:
    """Each node runs one job. Every fifth job was submitted with -V, and has 100 more variables."""
    site.move_to("moment1")
    recorded, nodes, draws = json.loads(site.text(JOBS)), json.loads(site.text(NODES)), random.Random(0)
    nodes["nodes"] = {
        f"n{number}": nodes["nodes"]["n1"]
        | {"resources_available": nodes["nodes"]["n1"]["resources_available"] | {"host": f"n{number}"}}
        for number in range(NODE_COUNT)
    }
    site.answer(NODES, json.dumps(nodes, indent=4))
    with (path := site.folder / "replies" / JOBS).open("w") as file:
        file.write(f'{{\n    "timestamp":{recorded["timestamp"]},\n    "Jobs":{{\n')
        for number in range(jobs):
            runs = number < NODE_COUNT
            job, count = dict(recorded["Jobs"]["5.pbs1" if runs else "18.pbs1"]), 1 if runs else draws.randint(1, 3)
            submit = time.asctime(time.gmtime(recorded["timestamp"] - 6 * 3600 - 60 - jobs + number))
            job |= {
                "Job_Owner": f"{ME if number % 5000 == 4999 else f'u{number % 500}'}@pbs1",
                "ctime": submit,
                "etime": submit,
            }
            job["Resource_List"] = job["Resource_List"] | {
                "select": f"{count}:ncpus=8",
                "ncpus": 8 * count,
                "nodect": count,
                "mem": f"{count}gb",
                "walltime": f"00:{draws.randint(1, 11) * 5:02}:00",
            }
            job |= {"exec_vnode": f"(n{number}:ncpus=8)"} if runs else {}
            more = {
                f"VARIABLE_{each}": "/opt/some/long/path/to/a/module/bin" for each in range(100 * (number % 5 == 0))
            }
            job["Variable_List"] = job["Variable_List"] | more | {"ZIP": "007"}
            text = textwrap.indent(f'"{number + 100}.pbs1":{json.dumps(job, indent=4)}', " " * 8)
            file.write((text.replace('"007"', "007") if invalid else text) + (",\n" if number < jobs - 1 else "\n"))
        file.write("    }\n}\n")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=50_000)
    jobs = parser.parse_args().jobs
    with tempfile.TemporaryDirectory() as folder:
        site = PbsSite(Path(folder), "moment1")
        os.environ.update(site.variables)
        measure(*JOBCAST, "wait")  # It compiles.
        path = write_queue(site, jobs, invalid=False)
        plain = measure(sys.executable, "-c", f"import json; json.load(open({str(path)!r}))")
        costs = {
            f"Python's `json.load` of the reply, {path.stat().st_size >> 20} MiB": plain,
            "Reading jobs, queues and nodes": measure(sys.executable, "-c", SNAPSHOT),
            "All of `jobcast wait`, with no history": measure(*JOBCAST, "wait"),
        }
        write_queue(site, jobs, invalid=True)
        costs["Reading them when every job has invalid JSON"] = measure(sys.executable, "-c", SNAPSHOT)
    if any(int(cost.output) != jobs for what, cost in costs.items() if what.startswith("Reading")):
        sys.exit("some jobs were not read")
    rows = [
        [what, f"{cost.cpu_s:.1f} s", f"{cost.cpu_s / plain.cpu_s:.1f}", f"{cost.peak_mib:.0f} MiB"]
        for what, cost in costs.items()
    ]
    print_table([f"{jobs:,} jobs on {NODE_COUNT:,} nodes", "CPU time", "As a multiple", "Peak memory"], rows)


if __name__ == "__main__":
    main()
