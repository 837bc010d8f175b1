import os
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

import jobcast
from jobcast.runtime.threads import limit_threads

# Test processes already run side by side.
limit_threads(1)
os.environ["NO_COLOR"] = "1"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def needs_a_server(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    is_on_postgresql = any(isinstance(value, str) and value == "postgresql" for value in parameters)
    return item.path.parent.name == "end_to_end" or "browser" in item.fixturenames or is_on_postgresql


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the markers.
def pytest_collection_modifyitems(items):
    """The longest files go first, so that no process is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "end_to_end")
    for item in filter(needs_a_server, items):
        item.add_marker(pytest.mark.server)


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
    return lambda *contents, **options: jobcast.read_jobs([*map(write, contents)], jobcast.ReadOptions(**options))


@pytest.fixture
def tasks_of(write):
    return lambda *contents, **options: jobcast.read_tasks([*map(write, contents)], jobcast.ReadOptions(**options))
