"""The features of the default wait model."""

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.waits.features import peers, rivals, simulated
from jobcast.waits.past import Features
from jobcast.waits.queue.pools import learned_demand, queues_share_nodes
from jobcast.waits.queue.state import Lineup, QueueState
from jobcast.waits.queue.time_left import EXPECTED, time_left_s
from jobcast.waits.queue.timeline import Kind

_PLAIN_PEERS = {
    "system": "earlier_jobs work_ahead_s pace_s oldest_s next_end_s running_work_s running last_wait_s recent_wait_s "
    "usual_wait_s previous_wait_s since_start_s since_end_s since_passed_over_s",
    "queue": "jobs_ahead work_ahead_s pace_s oldest_s cpu_load usual_wait_s since_start_s",
    "hardware": "gpu_work_ahead_s gpu_load recent_wait_s",
    "account": "jobs_ahead work_ahead_s cpu_load gpu_load usage recent_wait_s",
    "account_queue": "work_ahead_s recent_wait_s",
    "user": "earlier_jobs earlier_pace_s earlier_work_s oldest_s next_end_s running jobs_over_peak cpu_load usage "
    "last_wait_s recent_wait_s usual_wait_s previous_wait_s last_run_share since_start_s since_end_s since_submit_s "
    "since_passed_over_s",
    "size": "jobs_ahead earlier_jobs earlier_pace_s oldest_s last_wait_s recent_wait_s usual_wait_s previous_wait_s "
    "since_start_s since_end_s since_passed_over_s usage",
    "shape": "earlier_jobs earlier_pace_s oldest_s last_wait_s recent_wait_s usual_wait_s since_start_s since_end_s "
    "since_submit_s next_end_s previous_wait_s",
    "user_shape": "earlier_jobs earlier_pace_s oldest_s last_wait_s recent_wait_s usual_wait_s since_start_s",
}
_SCALE_PEERS = {
    "system": "work_ahead_s",
    "hardware": "gpu_work_ahead_s",
    "user": "oldest_s earlier_pace_s earlier_work_s previous_wait_s next_end_s",
    "size": "recent_wait_s usual_wait_s oldest_s earlier_pace_s",
    "shape": "earlier_pace_s last_wait_s recent_wait_s",
    "user_shape": "last_wait_s earlier_pace_s",
}


def _spelled_out(measures: dict[str, str]) -> list[str]:
    return [f"{kind}.{measure}" for kind, names in measures.items() for measure in names.split()]


PLAIN = (*rivals.NAMES, "middling_playout_s", "arrival_playout_s", "alone_on_limits_s", *_spelled_out(_PLAIN_PEERS))
SCALES = (*simulated.NAMES, "smaller_oldest_s", "age_s", *_spelled_out(_SCALE_PEERS))
_PEER_NAMES = [name for name in peers.NAMES if name in (*PLAIN, *SCALES, "queue.starts")]
PEER_COLUMNS = np.array([peers.NAMES.index(name) for name in _PEER_NAMES])
NAMES = (*rivals.NAMES, *simulated.NAMES, *_PEER_NAMES, "queues_share_nodes")


class WaitObserver:
    def __init__(self, state: QueueState, priorities: Floats | None = None) -> None:
        """`priorities` are the scheduler's own, by job, and NaN where unknown. Only a live queue has them."""
        self._state = state
        self._priorities = priorities
        self._peers = peers.Peers(state)

    def __call__(self, wanted: Indices) -> Features:
        state = self._state
        lineup = state.lineup(wanted)
        left_s, demand = time_left_s(state, lineup.jobs), learned_demand(state, lineup.jobs)
        favour = state.order_scores(lineup.jobs[lineup.running_count :])
        by_priority = self.by_priority(lineup, favour)
        parts = (
            rivals.describe_rivals(state, lineup, left_s, favour, by_priority[0], demand.sizes[0]),
            simulated.simulated_waits_s(state, lineup, demand, left_s, by_priority).T,
            self._peers.describe(lineup, left_s[EXPECTED], by_priority).take(PEER_COLUMNS, axis=1),
            np.full((len(wanted), 1), queues_share_nodes(state)),
        )
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def by_priority(self, lineup: Lineup, favour: Floats) -> Indices:
        """The pending jobs' places, first in line first: by the scheduler's priorities, or else the learned order."""
        scores = self.scores(lineup.jobs[lineup.running_count :], favour)
        return lineup.running_count + (-scores).argsort(kind="stable")

    def scores(self, pending: Indices, favour: Floats) -> Floats:
        if self._priorities is not None and not np.isnan(stated := self._priorities[pending]).all():
            return self._completed(pending, stated, favour)
        return favour

    def _completed(self, pending: Indices, priorities: Floats, favour: Floats) -> Floats:
        """A job without a priority gets the one at its rank in the learned order.

        If it is the last to arrive, it does better to take that of its owner's newest job in the same queue.
        """
        known = ~np.isnan(priorities)
        rank = np.maximum(np.searchsorted(np.sort(favour[known]), favour) - 1, 0)
        completed: Floats = np.where(known, priorities, np.sort(priorities[known])[rank])
        groups = self._state.jobs["groups"][pending]
        for kind in (Kind.ACCOUNT, Kind.USER) if not known[-1] else ():
            alike = known & (groups[:, kind] == groups[-1, kind]) & (groups[:, Kind.QUEUE] == groups[-1, Kind.QUEUE])
            if groups[-1, kind] and alike.any():
                completed[-1] = priorities[alike][-1]
        return completed
