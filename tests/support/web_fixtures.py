"""The planted service as fixtures, for the folders whose tests talk to it."""

import math

import httpx
import pytest

from jobcast.client import protocol
from jobcast.service.settings import WatchSettings
from jobcast.service.watched.jobs import WatchedJobs
from tests.support.watched import HANGING, as_body
from tests.support.web import planted_service, serving


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    with planted_service(tmp_path_factory.mktemp("service")) as service:
        # A first look may have to compile the finish forecast, which takes longer than a request is given.
        watched = WatchedJobs(WatchSettings(), service.store.database)
        watched.add("warm-up", "", as_body(HANGING))
        watched.picture(watched.jobs("warm-up")[0], math.inf)
        yield service


@pytest.fixture(scope="session")
def url(service):
    with serving(service) as url:
        yield url


@pytest.fixture
def web(url):
    with httpx.Client(
        base_url=url, headers={protocol.HEADER: protocol.VERSION}, trust_env=False, timeout=300
    ) as client:
        yield client
