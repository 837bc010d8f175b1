"""The features of the default wait model."""

import numpy as np

from jobcast.core.forecasts import Indices
from jobcast.waits.features import competitors, groups, simulated, snapshot
from jobcast.waits.queries import Features
from jobcast.waits.queue.pools import learned_demand, queues_share_nodes
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.time_left import EXPECTED, time_left_s

_PLAIN_GROUPS = {
    "system": "earlier_jobs work_ahead_s pace_s oldest_s next_end_s running_work_s running last_wait_s recent_wait_s "
    "usual_wait_s previous_wait_s since_start_s since_end_s since_passed_over_s",
    "queue": "jobs_ahead work_ahead_s pace_s oldest_s load usual_wait_s since_start_s",
    "hardware": "gpu_work_ahead_s gpu_load recent_wait_s",
    "account": "jobs_ahead work_ahead_s load gpu_load usage recent_wait_s",
    "account_queue": "work_ahead_s recent_wait_s",
    "user": "earlier_jobs earlier_pace_s earlier_work_s oldest_s next_end_s running jobs_over_peak load usage "
    "last_wait_s recent_wait_s usual_wait_s previous_wait_s last_run_share since_start_s since_end_s since_submit_s "
    "since_passed_over_s",
    "size": "jobs_ahead earlier_jobs earlier_pace_s oldest_s last_wait_s recent_wait_s usual_wait_s previous_wait_s "
    "since_start_s since_end_s since_passed_over_s usage",
    "shape": "earlier_jobs earlier_pace_s oldest_s last_wait_s recent_wait_s usual_wait_s since_start_s since_end_s "
    "since_submit_s next_end_s previous_wait_s",
    "user_shape": "earlier_jobs earlier_pace_s oldest_s last_wait_s recent_wait_s usual_wait_s since_start_s load",
}
_SCALE_GROUPS = {
    "system": "work_ahead_s",
    "hardware": "gpu_work_ahead_s",
    "user": "oldest_s earlier_pace_s earlier_work_s previous_wait_s next_end_s",
    "size": "recent_wait_s usual_wait_s oldest_s earlier_pace_s",
    "shape": "earlier_pace_s last_wait_s recent_wait_s",
    "user_shape": "last_wait_s earlier_pace_s earlier_work_s earlier_on_free_s",
    "queue": "earlier_on_free_s",
}


def _spelled_out(measures: dict[str, str]) -> list[str]:
    return [f"{grouping}.{measure}" for grouping, names in measures.items() for measure in names.split()]


PLAIN = (*competitors.NAMES, "median_draw_s", "by_arrival_s", "alone_on_limits_s", *_spelled_out(_PLAIN_GROUPS))
SCALES = (*simulated.NAMES, "smaller_oldest_s", "age_s", *_spelled_out(_SCALE_GROUPS), *snapshot.NAMES[1:4])
_GROUP_NAMES = [name for name in groups.NAMES if name in (*PLAIN, *SCALES, "queue.starts")]
_GROUP_COLUMNS = np.array([groups.NAMES.index(name) for name in _GROUP_NAMES])
NAMES = (*competitors.NAMES, *simulated.NAMES, *_GROUP_NAMES, "queues_share_nodes", *snapshot.NAMES)


def wait_features(state: QueueState, wanted: Indices) -> Features:
    present = state.present(wanted)
    left_s, demand = time_left_s(state, present.rows), learned_demand(state, present.rows)
    priorities = state.learned_priorities(present.rows[present.running_count :])
    by_priority = present.running_count + (-priorities).argsort(kind="stable")
    parts = (
        competitors.describe_competitors(state, present, left_s, priorities, by_priority[0], demand.sizes[0]),
        simulated.describe_simulations(state, present, demand, left_s, by_priority),
        groups.describe_groups(state, present, left_s[EXPECTED], by_priority).take(_GROUP_COLUMNS, axis=1),
        np.full((len(wanted), 1), queues_share_nodes(state)),
        snapshot.describe_snapshot(state, present, demand, left_s, priorities),
    )
    return np.concatenate(parts, axis=1, dtype=np.float32)
