"""A system's forecaster, from the store if it is fresh, and trained again if not."""

from contextlib import suppress

from jobcast.core.durations import DAY_S
from jobcast.core.errors import JobcastError
from jobcast.core.progress import Progress, silent
from jobcast.store.store import Blob, Store
from jobcast.waits.cluster.state import ClusterState
from jobcast.waits.live.forecaster import Forecaster

FRESH_FOR_S = DAY_S
NEW_JOBS_SHARE = 0.25
"""A young history grows fast, and is learned again once this share of it is new."""


def saved_forecaster(store: Store, system: str, site: ClusterState) -> tuple[Forecaster | None, bool]:
    """The last that was trained, if any, and whether it is still fresh."""
    saved, learned = store.blob(system, "forecaster"), store.blob(system, "forecaster jobs")
    if saved and learned:
        with suppress(JobcastError, ValueError):  # Another version of jobcast saved it.
            knows_enough = site.jobs["end"].count() * (1 - NEW_JOBS_SHARE) <= int(learned.data)
            return Forecaster.from_bytes(saved.data), knows_enough and 0 <= site.now - saved.saved_at < FRESH_FOR_S
    return None, False


def current_forecaster(store: Store, system: str, site: ClusterState, progress: Progress = silent) -> Forecaster:
    forecaster, is_fresh = saved_forecaster(store, system, site)
    if forecaster and is_fresh:
        return forecaster
    forecaster = Forecaster.train(site.real_jobs, site.now, progress=progress)
    store.save_blob(system, "forecaster", Blob(forecaster.to_bytes(), site.now))
    store.save_blob(system, "forecaster jobs", Blob(str(site.jobs["end"].count()).encode(), site.now))
    return forecaster
