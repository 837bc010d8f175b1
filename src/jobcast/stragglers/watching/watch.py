"""Flagging stragglers among task events that a Python program supplies."""

from collections.abc import Mapping

from jobcast.core.alerts import Alert
from jobcast.core.errors import UsageError
from jobcast.core.flags import Flag, JobStatus
from jobcast.core.task_events import JobSize
from jobcast.io.events.event_lines import check_leap, events_of
from jobcast.stragglers.monitor import Monitor
from jobcast.stragglers.settings import DEFAULT_CAUTION, DEFAULT_MODEL, MonitorOptions


class Watch:
    """Takes the events that `jobcast watch -` reads, as dictionaries in time order, and gives flags.

    The arguments are those of `replay`. It is not safe to use from several threads at once.
    """

    def __init__(
        self,
        *,
        model: str = DEFAULT_MODEL,
        threshold: str | float = "auto",
        min_delay: str | float = "auto",
        caution: float = DEFAULT_CAUTION,
        causes: Mapping[str, str] | None = None,
        seed: int = 0,
    ) -> None:
        options = MonitorOptions(
            model=model, threshold=threshold, min_delay=min_delay, caution=caution, causes=causes or {}, seed=seed
        )
        self._monitor = Monitor(options.settings())

    def observe(self, event: Mapping[str, object]) -> list[Flag]:
        """Move the clock to the event, and return the flags that were raised on the way."""
        try:
            events = events_of(event)
            if self._monitor.has_running_tasks:
                check_leap(events[0], self._monitor.clock)
        except ValueError as error:
            raise UsageError(f"bad event: {error}") from None
        flags = [] if isinstance(events[0], JobSize) else self._monitor.advance(events[0].time)
        for each in events:
            self._monitor.observe(each)
        return flags

    def advance(self, time: float | None = None) -> list[Flag]:
        """Tell it that nothing else happened before `time`, which is how a silent task gets flagged.

        Without a time, the clock moves just past the latest event.
        """
        return self._monitor.flush() if time is None else self._monitor.advance(time)

    def alerts(self) -> list[Alert]:
        """The failures, and the warnings of limits, that the clock has passed since the last call."""
        return self._monitor.take_alerts()

    def status(self, job: str) -> JobStatus:
        """The counts and the finish forecast, from the events before the clock."""
        if job not in self._monitor.jobs:
            raise UsageError(f"no event before the clock names the job {job!r}")
        return self._monitor.status(job)
