from itertools import count

import pytest

from jobcast import ReadOptions, read_jobs, read_tasks


@pytest.fixture
def write(tmp_path):
    """Files get no extension unless a test names one, as formats are told by content."""
    numbers = count()

    def write(content, name=None):
        path = tmp_path / (name or f"file{next(numbers)}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def log_of(write):
    return lambda *contents, **options: read_jobs([write(content) for content in contents], ReadOptions(**options))


@pytest.fixture
def tasks_of(write):
    return lambda *contents, **options: read_tasks([write(content) for content in contents], ReadOptions(**options))
