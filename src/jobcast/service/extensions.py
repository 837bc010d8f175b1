"""The one table through which the service finds its feeds, and routes of other protocols. Each loads when used."""

from typing import NamedTuple

from jobcast.backends import schedulers


class FeedKind(NamedTuple):
    place: str | None  # Of its `Feed` class. None where the news is pushed to the service.
    needs: tuple[str, ...] = ()  # Settings of the system.


_POLLING = "jobcast.service.background.feeds.scheduler:SchedulerFeed"
_FEEDS = {
    "slurmrestd": FeedKind(_POLLING, ("url", "jwt or jwt_file")),
    "agent": FeedKind(None, ("token",)),
    "amqp": FeedKind("jobcast.karnak.glue2.amqp_feed:AmqpFeed"),
    "files": FeedKind("jobcast.karnak.glue2.file_feed:FileFeed", ("path",)),
    "synthetic": FeedKind("jobcast.service.background.feeds.synthetic:SyntheticFeed"),
}

PROTOCOLS = ("jobcast.karnak",)
"""Each package has a `router` in its module `routes`, and a folder `templates`."""


def feed_kinds() -> dict[str, FeedKind]:
    """Every back end's scheduler can be polled."""
    return dict.fromkeys(schedulers(), FeedKind(_POLLING)) | _FEEDS
