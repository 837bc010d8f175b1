"""Fuzz every file reader, starting from a sample of each format.

    python -m fuzz.readers /tmp/corpus -max_total_time=600

The first byte of an input picks the options, and the rest is the file. Any error but jobcast's own is a finding, and
so is an impossible row. Name a saved input instead of the folder to run it again.
"""

import sys
import tempfile
from pathlib import Path

import atheris

from jobcast.runtime.threads import limit_threads

limit_threads(1)

with atheris.instrument_imports(include=["jobcast"]):
    from jobcast.core.reading import ReadOptions
    from tests.support.samples import SAMPLES, assert_sound_or_refused

_OPTIONS = (
    ReadOptions(),
    ReadOptions(timezone="Europe/Oslo", date_order="dmy"),
    ReadOptions(strict=True, paper_subset=True),
    ReadOptions(columns=("JobID", "JobName", "Submit", "Start", "End")),
)


def main() -> None:
    if len(sys.argv) > 1 and not (corpus := Path(sys.argv[1])).exists():
        corpus.mkdir()
        for name, text in SAMPLES.items():
            (corpus / name).write_bytes(b"\0" + text.encode())
    with tempfile.NamedTemporaryFile() as file:

        def read_one(data: bytes) -> None:
            choice = int.from_bytes(data[:1])
            Path(file.name).write_bytes(data[1:])
            assert_sound_or_refused(file.name, _OPTIONS[choice % len(_OPTIONS)], as_tasks=choice >= 192)

        atheris.Setup(sys.argv, read_one)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
