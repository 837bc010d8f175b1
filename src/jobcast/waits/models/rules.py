"""Baselines that read one number off the queue's state and give no interval."""

from collections.abc import Callable

import numpy as np

from jobcast.core.backtests import Moment
from jobcast.core.forecasts import LEVELS, Distributions, Floats, Indices
from jobcast.waits.asks import Asks
from jobcast.waits.models.protocol import Model, Observer
from jobcast.waits.past import Features, Past
from jobcast.waits.queue.backfill import plan_waits_s
from jobcast.waits.queue.pools import learned_demand
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.time_left import LIMIT, time_left_s
from jobcast.waits.queue.timeline import Kind, Timeline


class Rule(Model):
    def __init__(self, moment: Moment, seed: int, *, rule: Callable[[QueueState, Indices], Floats]) -> None:
        self._rule = rule

    def lessons(self, timeline: Timeline) -> list[Asks]:
        return []

    def observer(self, state: QueueState) -> Observer:
        return lambda wanted: self._rule(state, wanted).astype(np.float32)[:, None]

    def is_due(self, past: Past) -> bool:
        return False

    def learn(self, past: Past) -> None:
        """A rule has nothing to learn."""

    def predict(self, features: Features) -> Distributions:
        return Distributions.of(np.repeat(features, len(LEVELS), axis=1))


def planned_wait_s(state: QueueState, wanted: Indices) -> Floats:
    """The backfill plan on time limits. A log keeps no priorities, so the order is that of arrival."""
    jobs, running_count, places = state.lineup(wanted)
    order = np.arange(running_count, places.max() + 1)
    waits_s = plan_waits_s(learned_demand(state, jobs), time_left_s(state, jobs)[LIMIT], running_count, order)
    return waits_s[places - running_count]


def time_to_limit_s(state: QueueState, wanted: Indices) -> Floats:
    left_s: Floats = time_left_s(state, wanted)[LIMIT]
    return left_s


def last_two_runs_s(state: QueueState, wanted: Indices) -> Floats:
    """The mean of the user's last two jobs, at most the limit (Tsafrir, Etsion and Feitelson, 2007).

    Without a user, it takes the last two jobs of anyone, and without those, the limit.
    """
    jobs = state.jobs[wanted]
    user, system = jobs["groups"][:, Kind.USER], jobs["groups"][:, Kind.SYSTEM]
    runs_s = state.groups["runs_s"][np.where(user, user, system), :2]
    mean_s = np.where(np.isnan(runs_s[:, 1]), runs_s[:, 0], runs_s.mean(axis=1))
    left_s: Floats = np.fmin(mean_s - np.nan_to_num(state.now - jobs["started_at"]), time_to_limit_s(state, wanted))
    return left_s
