"""Who may see which jobs and partitions. The service never shows more than the scheduler would show that reader."""

from dataclasses import dataclass, replace

from jobcast.core.cluster import Cluster
from jobcast.service.settings import ServiceSettings

OWNERS_ONLY_NOTE = "This system shows a job only to its owner, who must be signed in."


@dataclass(frozen=True)
class Viewer:
    user: str | None = None  # As a trusted proxy passed it on.
    only_own: bool = False


ANONYMOUS = Viewer()


def with_privacy(cluster: Cluster, system: str, settings: ServiceSettings) -> Cluster:
    """The cluster, with all that is private or hidden marked so. Where nobody has said, it is private."""
    own, private = settings.system(system), cluster.settings.private
    if own.private_data is not None:
        private |= own.private_data
    elif not _states_its_privacy(cluster, system, settings):
        private |= {"jobs"}
    is_untold = own.private_data is None and not own.hidden_partitions

    def is_hidden(name: str, as_told: bool | None) -> bool:
        return (is_untold if as_told is None else as_told) or "partitions" in private or name in own.hidden_partitions

    partitions = {name: replace(one, hidden=is_hidden(name, one.hidden)) for name, one in cluster.partitions.items()}
    return replace(cluster, settings=replace(cluster.settings, private=private), partitions=partitions)


def _states_its_privacy(cluster: Cluster, system: str, settings: ServiceSettings) -> bool:
    if system not in settings.systems:  # A log may be shown, but a live scheduler's snapshot may be from slurmrestd.
        return not cluster.settings.version
    feed = settings.systems[system].feed
    # Until the feed first reports, there is only an imported log, which has no nodes.
    return feed in ("amqp", "files", "synthetic") or (bool(cluster.nodes) and feed != "slurmrestd")
