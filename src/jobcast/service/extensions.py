"""The one table through which the service finds its feeds, and routes of other protocols. Each loads when used."""

from typing import NamedTuple


class FeedKind(NamedTuple):
    place: str | None  # Of its `Feed` class. None where the news is pushed to the service.
    needs: tuple[str, ...] = ()  # Settings of the system.


FEEDS = {
    "agent": FeedKind(None, ("token",)),
    "slurm": FeedKind("jobcast.service.background.feeds.slurm:SlurmFeed"),
    "slurmrestd": FeedKind("jobcast.service.background.feeds.slurm:SlurmFeed", ("url", "jwt or jwt_file")),
    "amqp": FeedKind("jobcast.karnak.glue2.amqp_feed:AmqpFeed"),
    "files": FeedKind("jobcast.karnak.glue2.file_feed:FileFeed", ("path",)),
    "synthetic": FeedKind("jobcast.service.background.feeds.synthetic:SyntheticFeed"),
}

PROTOCOLS = ("jobcast.karnak",)
"""Each package has a `router` in its module `routes`, and a folder `templates`."""
