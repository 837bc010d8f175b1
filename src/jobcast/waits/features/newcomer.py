"""The default model's features for a job that would join a long queue.

`WaitObserver` goes through the whole queue for each such job. This goes through it once, without the job, and then only
looks up the job's place. The playouts are close to the observer's, and the other features are the same or nearly so.
"""

import numpy as np

from jobcast.core.forecasts import Floats, Indices
from jobcast.waits.features import rivals
from jobcast.waits.features.default import PEER_COLUMNS, WaitObserver
from jobcast.waits.features.peers import NewcomerPeers
from jobcast.waits.features.simulated import NewcomerSimulations
from jobcast.waits.past import Features
from jobcast.waits.queue.pools import LearnedPools, queues_share_nodes
from jobcast.waits.queue.state import Lineup, QueueState
from jobcast.waits.queue.time_left import EXPECTED, time_left_s
from jobcast.waits.queue.timeline import NO_GROUP, Kind


class Line:
    """The pending jobs by priority, and where a newcomer would join them, as `WaitObserver.by_priority` has it."""

    def __init__(self, state: QueueState, priorities: Floats) -> None:
        self._state = state
        self.lineup = state.whole_lineup()
        self.left_s = time_left_s(state, self.lineup.jobs)
        self.favour = state.order_scores(state.pending)
        scores = WaitObserver(state, priorities).scores(state.pending, self.favour)
        self.by_priority = self.lineup.running_count + (-scores).argsort(kind="stable")
        self._scores = np.sort(scores)
        is_stated = ~np.isnan(priorities[state.pending])
        stated, groups = priorities[state.pending[is_stated]], state.jobs["groups"][state.pending[is_stated]]
        self._stated_favour, self._stated = np.sort(self.favour[is_stated]), np.sort(stated)
        self._newest: dict[tuple[int, int], float] = {}
        for kind in (Kind.ACCOUNT, Kind.USER):
            owners, last = np.unique(groups[::-1, kind].astype(np.int64) << 32 | groups[::-1, Kind.QUEUE], True)
            for owner, priority in zip(owners.tolist(), stated[::-1][last].tolist(), strict=True):
                self._newest[divmod(owner, 1 << 32)] = priority

    def turn(self, job: int, favour: float) -> int:
        """How many pending jobs would be ahead of it."""
        score, groups = favour, self._state.jobs["groups"][job].tolist()
        if len(self._stated):
            score = self._stated[max(int(self._stated_favour.searchsorted(favour)) - 1, 0)]
        for kind in (Kind.ACCOUNT, Kind.USER):
            if groups[kind] != NO_GROUP:
                score = self._newest.get((groups[kind], groups[Kind.QUEUE]), score)
        return len(self._scores) - int(self._scores.searchsorted(score))


class NewcomerObserver:
    """It describes the job that the state imagines, for one thread at a time."""

    def __init__(self, state: QueueState, line: Line) -> None:
        lineup = line.lineup
        self._state, self._line = state, line
        self._pools = LearnedPools(state, lineup.jobs)
        self._simulations = NewcomerSimulations(state, lineup, self._pools.demand, line.left_s, line.by_priority)
        self._peers = NewcomerPeers(state, lineup, line.left_s[EXPECTED], line.by_priority)
        self._shares_nodes = [queues_share_nodes(state)]
        # These three have a last place for the newcomer.
        last: Indices = np.array([len(lineup.jobs)])
        self._joined = Lineup(np.append(lineup.jobs, len(state.jobs) - 1), lineup.running_count, last)
        self._left_s, self._favour = np.pad(line.left_s, ((0, 0), (0, 1))), np.append(line.favour, 0)

    def describe(self, job: int, left_s: Floats, favour: float, turn: int) -> Features:
        """`left_s` is its column of `time_left_s`."""
        state, record = self._state, self._state.jobs[job]
        self._left_s[:, -1], self._favour[-1] = left_s, favour
        first_place = self._line.by_priority[0] if turn else self._joined.wanted_places[0]
        machine_cpus = max(self._pools.demand.sizes[0], record["cpus"])
        parts = (
            rivals.describe_rivals(state, self._joined, self._left_s, self._favour, first_place, machine_cpus)[0],
            self._simulations.waits_s(record, *self._pools.claims_of(record), left_s, turn),
            self._peers.describe(job, turn).take(PEER_COLUMNS),
            self._shares_nodes,
        )
        return np.concatenate(parts, dtype=np.float32)
