"""A saved forecaster is given no more of the history than it and the answer need."""

import polars as pl
import pytest

from jobcast.store.store import Store
from jobcast.waits.answers.saved_forecaster import SavedForecaster
from jobcast.waits.cluster.state import ClusterState
from tests.support.clusters import HOUR, NOW, cluster
from tests.support.jobs import jobs_of


def ended(name, user, *hours_ago):
    times = ({"submit": at - 90, "start": at - 60, "end": at} for at in (NOW - hours * HOUR for hours in hours_ago))
    return jobs_of(*({"job": f"{name}{n}", "user": user, "queue": "short"} | one for n, one in enumerate(times)))


@pytest.fixture
def store():
    with Store(":memory:") as store:
        store.add_jobs("oak", pl.concat([ended("own", "ada", 30, 0.5), ended("other", "bo", 40, 20, 0.1)]))
        saved = SavedForecaster(store, "oak")
        assert saved.history(NOW, {"ada"}).height == 5
        saved.observe(ClusterState(cluster(), store.jobs("oak")))
        yield store


def given(store, users):
    return sorted(SavedForecaster(store, "oak").history(NOW + 60, users)["job"])


def test_it_gets_the_latest_jobs_and_those_of_the_users_in_question(store):
    assert given(store, {"ada"}) == ["other2", "own0", "own1"]
    assert len(given(store, None)) == 5


def test_records_that_come_long_after_their_jobs_ended_are_not_missed(store):
    store.add_jobs("oak", ended("late", "bo", 9, 8, 7))
    assert {"late0", "late1", "late2"} < set(given(store, {"ada"}))
