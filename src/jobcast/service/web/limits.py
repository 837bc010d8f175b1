"""The limits on requests that are not settings, and the count of each client's requests."""

from collections import OrderedDict
from collections.abc import Sized

from jobcast.core.durations import DAY_S, MINUTE_S
from jobcast.core.errors import UsageError

MAX_TARGET_LENGTH = 8000  # Characters of path and query.
MAX_NAME_LENGTH = 200
MAX_GROUPS = 100
MAX_CPUS = 10**9
MAX_LIMIT_S = 3650 * DAY_S
LATEST_TIME = 2**33  # The year 2242.
MAX_CLIENTS = 50_000


def check_length(what: str, items: Sized, most: int) -> None:
    if len(items) > most:
        raise UsageError(f"name at most {most} {what} in one request, not {len(items)}")


class RateLimit:
    """A token bucket for each client, which holds a minute's requests. The longest silent are forgotten first."""

    def __init__(self, per_minute: int) -> None:
        self._size = per_minute
        self._per_s = per_minute / MINUTE_S
        self._buckets: OrderedDict[object, tuple[float, float]] = OrderedDict()

    def delay_s(self, client: object, now: float) -> float:
        """Zero if the request may go ahead, or else how long until one may."""
        if not self._size:
            return 0
        left, counted_at = self._buckets.pop(client, (self._size, now))
        left = min(self._size, left + (now - counted_at) * self._per_s)
        self._buckets[client] = (left - 1 if left >= 1 else left, now)
        if len(self._buckets) > MAX_CLIENTS:
            self._buckets.popitem(last=False)
        return 0 if left >= 1 else (1 - left) / self._per_s
