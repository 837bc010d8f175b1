"""The time and memory that `jobcast import` takes for a long synthetic log.

python -m benchmarks.service_import [--jobs 10000000] [--db URL]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.login_node import measure

_JOBS_PER_PART = 250_000
_WRITE_LOG = """
import sys
from benchmarks.service import many_jobs
count, part = map(int, sys.argv[1:])
for first in range(0, count, part):
    jobs = many_jobs(first, min(part, count - first), 1.6e9 + 10 * first, 1.6e9 + 10 * (first + part))
    jobs.write_csv(sys.stdout.buffer, include_header=not first)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=10_000_000)
    parser.add_argument("--db", help="an empty database, in place of a scratch SQLite file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "jobs.csv"
        with log.open("wb") as file:  # In a process of its own, as a child's peak memory starts at its parent's.
            subprocess.run(
                [sys.executable, "-c", _WRITE_LOG, str(arguments.jobs), str(_JOBS_PER_PART)], stdout=file, check=True
            )
        database = arguments.db or f"{folder}/jobcast.sqlite"
        wall_s, cpu_s, peak_mib, output = measure(
            [sys.executable, "-m", "jobcast", "import", log, "--system=big", f"--db={database}"]
        )
    print(f"{output.decode().strip()} {wall_s:.0f} s, {cpu_s:.0f} s of CPU, {peak_mib:,.0f} MiB at most.")


if __name__ == "__main__":
    main()
