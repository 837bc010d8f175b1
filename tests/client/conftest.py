from tests.support.web_fixtures import service, url, web  # noqa: F401
