import httpx
import pytest

from tests.support.web import planted_service, serving


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    with planted_service(tmp_path_factory.mktemp("service")) as service, pytest.MonkeyPatch.context() as patch:
        # A first request may have to compile the finish forecast.
        patch.setattr("jobcast.service.watched.jobs.PATIENCE_S", 600)
        yield service


@pytest.fixture(scope="session")
def url(service):
    with serving(service) as url:
        yield url


@pytest.fixture
def web(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=300) as client:
        yield client
