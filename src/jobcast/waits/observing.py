"""Walking through a timeline, and describing each asked job from the state of the queue at that moment."""

from collections.abc import Callable

import numpy as np

from jobcast.core.backtests import Moment
from jobcast.core.progress import Progress, silent
from jobcast.waits.asks import MOMENTS, Asks
from jobcast.waits.models.protocol import Observer
from jobcast.waits.past import Features
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.timeline import Timeline

_ASKS_PER_REPORT = 500


def observe(
    timeline: Timeline, asks: Asks, make_observer: Callable[[QueueState], Observer], progress: Progress = silent
) -> Features:
    state = QueueState(timeline)
    describe = make_observer(state)
    features = np.empty((0, 0), np.float32)
    for row, (events_seen, time, job, moment) in enumerate(asks[["events_seen", "time", "job", "moment"]].tolist()):
        if row % _ASKS_PER_REPORT == 0:
            progress("Replaying the queue", row, len(asks))
        state.advance(events_seen, time)
        if MOMENTS[moment] is Moment.HYPOTHETICAL:
            job = state.imagine(timeline.requests[job], nameless=True)
        described = describe(np.array([job]))
        if row == 0:
            features = np.empty((len(asks), described.shape[1]), np.float32)
        features[row] = described[0]
    progress("Replaying the queue", len(asks), len(asks))
    return features
