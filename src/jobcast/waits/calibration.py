"""Keeping intervals honest while the workload drifts, by adaptive conformal inference (Gibbs and Candès, 2021).

Each interval has a stretch, per group of forecasts. A miss widens it and a hit narrows it, in the proportion that
settles at the promised coverage. Every interval is judged when its upper bound passes. So a queue that seizes up
widens the intervals before any of its jobs start, and hits, which are known sooner than misses, get no head start.
"""

import heapq

import numpy as np

from jobcast.core.forecasts import LEVELS, Distributions, Floats, Indices
from jobcast.core.outcomes import Outcomes
from jobcast.runtime.compiled import kernel

INTERVAL_COUNT = len(LEVELS) // 2
_LOG_ODDS = np.log(LEVELS / (1 - LEVELS))
_STEP = 0.0004
_MOST_HASTE = 5.0
_LOG_STRETCH_RANGE = (-1.2, 0.7)
_OFFSET_S = 10.0
_SLACK_S = 1.0
_TAIL_GROWTH = 0.7  # Beyond the outermost quantile, the log duration grows by at most this per unit of log odds.


def unstretched(group_count: int) -> Floats:
    """Log stretches that change nothing: a row per group, and a column per interval, widest first."""
    return np.zeros((group_count, INTERVAL_COUNT))


def stretched(raw: Distributions, log_stretches: Floats) -> Distributions:
    """Apply one row of log stretches to each forecast."""
    return Distributions(_stretch_all(raw.quantiles_s, log_stretches, _LOG_ODDS))


def calibrate(
    raw: Distributions, groups: Indices, outcomes: Outcomes, log_stretches: Floats, until: float = -np.inf
) -> Distributions:
    """Stretch forecasts in the order they were made, each by the outcomes known before it.

    `log_stretches` is updated in place, to the last ask or to `until` if that is later.
    """
    times = (outcomes.asked_at, outcomes.begins_at, outcomes.ends_at, outcomes.withdrawn_at)
    return Distributions(_calibrate(raw.quantiles_s, groups, *times, log_stretches, until, _LOG_ODDS))


@kernel
def _stretch_all(raw_s: Floats, log_stretches: Floats, log_odds: Floats) -> Floats:
    result_s = raw_s.copy()
    for row in range(len(raw_s)):
        _stretch(result_s[row], log_stretches[row], log_odds)
    return result_s


@kernel
def _stretch(quantiles_s: Floats, log_stretches: Floats, log_odds: Floats) -> None:
    """Read each bound off the raw distribution at a level further out, or further in. The median stays."""
    curve = np.log(quantiles_s + _OFFSET_S)
    middle = len(quantiles_s) // 2
    for interval in range(middle - 1, -1, -1):
        for column, outward in ((interval, -1), (2 * middle - interval, 1)):
            target = log_odds[column] * np.exp(log_stretches[interval])
            step = middle
            while 0 < step + outward < 2 * middle and abs(log_odds[step + outward]) < abs(target):
                step += outward
            slope = (curve[step + outward] - curve[step]) / (log_odds[step + outward] - log_odds[step])
            beyond = max(abs(target) - log_odds[-1], 0.0) * outward
            value = curve[step] + slope * (target - beyond - log_odds[step]) + min(slope, _TAIL_GROWTH) * beyond
            bound_s, inner_s = max(np.exp(value) - _OFFSET_S, 0.0), quantiles_s[column - outward]
            quantiles_s[column] = max(bound_s, inner_s) if outward > 0 else min(bound_s, inner_s)


@kernel
def _calibrate(
    raw_s: Floats,
    groups: Indices,
    asked_at: Floats,
    begins_at: Floats,
    ends_at: Floats,
    withdrawn_at: Floats,
    log_stretches: Floats,
    until: float,
    log_odds: Floats,
) -> Floats:
    result_s, asked = raw_s.copy(), np.zeros(len(log_stretches))
    verdicts = [(np.inf, 0, 0, 0.0)]  # A heap of: when it becomes known, group, interval, change.
    for row in range(len(raw_s) + 1):
        now = asked_at[row] if row < len(raw_s) else until
        while verdicts[0][0] < now:
            _, group, interval, change = heapq.heappop(verdicts)
            moved = log_stretches[group, interval] + change
            log_stretches[group, interval] = min(max(moved, _LOG_STRETCH_RANGE[0]), _LOG_STRETCH_RANGE[1])
        if row == len(raw_s):
            break
        _stretch(result_s[row], log_stretches[groups[row]], log_odds)
        # A rare group hears few verdicts, so each must move it further.
        asked[groups[row]] += 1
        haste = min(np.sqrt((row + 1) / asked[groups[row]]), _MOST_HASTE)
        for interval in range(log_stretches.shape[1]):
            miss_rate = 2 / (1 + np.exp(-log_odds[interval]))
            step = _STEP * haste / np.sqrt(max(miss_rate, 0.05))
            opens_at = begins_at[row] + result_s[row, interval] - _SLACK_S
            closes_at = begins_at[row] + result_s[row, -1 - interval] + _SLACK_S
            if closes_at < withdrawn_at[row]:
                change = step * ((not opens_at <= ends_at[row] <= closes_at) - miss_rate)
                heapq.heappush(verdicts, (closes_at, groups[row], interval, change))
                if np.isfinite(withdrawn_at[row]):  # It turns out to have no duration, so the miss is taken back.
                    heapq.heappush(verdicts, (withdrawn_at[row], groups[row], interval, -change))
    return result_s
