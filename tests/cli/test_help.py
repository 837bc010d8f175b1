import subprocess
import sys

import pytest

HEAVY = {"numpy", "polars", "pydantic", "rich", "sqlalchemy", "httpx"}


@pytest.mark.parametrize(
    ("arguments", "usage"), [([], "jobcast [OPTIONS] COMMAND"), (["would"], "jobcast would [OPTIONS] [SCRIPT]")]
)
def test_help_loads_no_heavy_library(arguments, usage):
    command = [sys.executable, "-X", "importtime", "-m", "jobcast", *arguments, "-h"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith(f"Usage: {usage}")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & HEAVY
