"""The moments at which a forecast is asked for, to be scored or to be learned from."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobcast.core.backtests import Moment
from jobcast.core.durations import MINUTE_S
from jobcast.core.forecasts import Floats, Indices
from jobcast.waits.queue.timeline import SUBMIT, Timeline

MOMENTS = tuple(Moment)
ASK = np.dtype(
    [
        ("events_seen", "i8"),
        ("time", "f8"),
        ("job", "i8"),
        ("moment", "i1"),  # Its place in MOMENTS.
        ("scored", "?"),
        ("lesson", "?"),  # The model may learn from it, as its outcome becomes known.
    ],
    align=True,
)
Asks = NDArray[Any]

_AGE_STEP = 8
_AGE_COUNT = 6


def asks_at(timeline: Timeline, moment: Moment, seed: int, share: float = 1.0) -> Asks:
    """Ask about a random `share` of the jobs. Whether and when a job is asked about depends on no later job.

    A job that waits or runs is asked about at a random age between 1 and 8 minutes, and then at 8 times that age,
    and so on, for as long as it lasts.
    """
    submissions = np.flatnonzero(timeline.events["change"] == SUBMIT)
    lot, phase = np.random.default_rng([seed, MOMENTS.index(moment)]).random((len(submissions), 2)).T
    submissions, phase = submissions[lot < share], phase[lot < share]
    jobs, queued_at = timeline.events["job"][submissions], timeline.events["time"][submissions]
    if moment in (Moment.SUBMISSION, Moment.HYPOTHETICAL):
        return _asks(submissions, queued_at, jobs, moment)
    since, until = timeline.started_at[jobs], timeline.ended_at[jobs]
    if moment is Moment.WAITING:
        since, until = queued_at, np.minimum(since, until)
    times = since[:, None] + MINUTE_S * _AGE_STEP ** (phase[:, None] + np.arange(_AGE_COUNT))
    lasting = (times < until[:, None]) & (times <= timeline.known_until)
    return asks_when(timeline, times[lasting], jobs[np.nonzero(lasting)[0]], moment)


def asks_when(timeline: Timeline, times: Floats, jobs: Indices, moment: Moment) -> Asks:
    return _asks(np.searchsorted(timeline.events["time"], times), times, jobs, moment)


def merge(scored: Asks, lessons: list[Asks]) -> Asks:
    """All asks in time order. One that is both scored and a lesson is made once."""
    asks = np.concatenate([scored, *lessons])
    asks["scored"][: len(scored)] = asks["lesson"][len(scored) :] = True
    asks = asks[np.lexsort([asks[key] for key in ("lesson", "moment", "job", "time", "events_seen")])]
    repeated = np.logical_and.reduce([asks[key][1:] == asks[key][:-1] for key in ("time", "job", "moment")])
    asks["lesson"][:-1] |= repeated
    return np.delete(asks, np.flatnonzero(repeated) + 1)


def _asks(events_seen: Indices, times: Floats, jobs: Indices, moment: Moment) -> Asks:
    asks = np.zeros(len(jobs), ASK)
    asks["events_seen"], asks["time"], asks["job"] = events_seen, times, jobs
    asks["moment"] = MOMENTS.index(moment)
    return asks
