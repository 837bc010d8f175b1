"""Running jobcast as a user does."""

import subprocess
import sys


def jobcast(*arguments, timeout_s=600, **options):
    # Under a limit on the size of files, Python would leave cut bytecode for the other tests.
    command = [sys.executable, *["-B"] * ("preexec_fn" in options), "-m", "jobcast", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout_s, check=False, **options)


def assert_refused(result, *words, exit_code=1):
    """A refusal is one line on standard error, with no traceback and no result."""
    assert result.returncode == exit_code, result.stderr
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    for word in words:
        assert word in line, line
