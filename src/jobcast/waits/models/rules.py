"""Baselines that read one number off the queue's state and give no interval."""

import numpy as np

from jobcast.core.forecasts import LEVELS, Distributions, Indices
from jobcast.waits.models.protocol import Model
from jobcast.waits.queries import Features
from jobcast.waits.queue.backfill import plan_waits_s
from jobcast.waits.queue.pools import learned_demand
from jobcast.waits.queue.records import SYSTEM_GROUP, USER
from jobcast.waits.queue.state import QueueState
from jobcast.waits.queue.time_left import LIMIT, time_left_s


class Rule(Model):
    def predict(self, features: Features) -> Distributions:
        return Distributions.of(np.repeat(features, len(LEVELS), axis=1))


class Plan(Rule):
    """The backfill plan on time limits. A log keeps no priorities, so the order is that of arrival."""

    @staticmethod
    def describe(state: QueueState, wanted: Indices) -> Features:
        rows, running_count, places = state.present(wanted)
        demand = state.stated.demand(rows) if state.stated else learned_demand(state, rows)
        order = np.arange(running_count, places.max() + 1)
        waits_s = plan_waits_s(demand, time_left_s(state, rows)[LIMIT], running_count, order)
        return waits_s[places - running_count, None].astype(np.float32)


class TimeLimit(Rule):
    @staticmethod
    def describe(state: QueueState, wanted: Indices) -> Features:
        return time_left_s(state, wanted)[LIMIT, :, None].astype(np.float32)


class LastTwoRuns(Rule):
    """The mean of the user's last two jobs, at most the limit (Tsafrir, Etsion and Feitelson, 2007).

    Without a user, it takes the last two jobs of anyone, and without those, the limit.
    """

    @staticmethod
    def describe(state: QueueState, wanted: Indices) -> Features:
        users = state.jobs["groups"][wanted, USER]
        runs_s = state.groups["runs_s"][np.where(users, users, SYSTEM_GROUP), :2]
        mean_s = np.where(np.isnan(runs_s[:, 1]), runs_s[:, 0], runs_s.mean(axis=1))
        left_s = mean_s - np.maximum(state.now - state.jobs["started_at"][wanted], 0)
        features: Features = np.fmin(left_s[:, None], TimeLimit.describe(state, wanted), dtype=np.float32)
        return features
