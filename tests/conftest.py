import os

from hypothesis import HealthCheck, settings

from jobcast.runtime.threads import limit_threads

# Test processes already run side by side.
limit_threads(1)
os.environ["NO_COLOR"] = "1"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no process is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "end_to_end")
