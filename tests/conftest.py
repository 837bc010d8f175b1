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
