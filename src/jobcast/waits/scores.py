"""How good forecasts were."""

import numpy as np

from jobcast.core.forecasts import LONG_S, Distributions, Floats, Mask

CONFIDENCES = (0.5, 0.8, 0.9, 0.95)
_SLACK_S = 1  # Logs round to seconds.
_LOG_OFFSET_S = 60  # Without it, 1 s against 10 s would count as much as an hour against ten.

MEANINGS = {
    "mae": "mean absolute error over the mean duration; always answering 'now' scores 1",
    "log_error": "mean of |ln((forecast + 60 s) / (actual + 60 s))|; 0.69 is a factor of two",
    "within_10min": "share of forecasts within ten minutes",
    "coverage": "share of outcomes inside the interval, give or take a second",
    "coverage_long": "the same among forecasts of over an hour",
    "interval_score": "mean width plus 2 / (1 - confidence) times the distance outside, over the mean duration",
}


def score(actual_s: Floats, forecasts: Distributions, confidence: float) -> dict[str, float]:
    """The figures of `MEANINGS`, and the coverage at each of `CONFIDENCES`. One with nothing to measure is NaN."""
    median_s, (low_s, high_s) = forecasts.median(), forecasts.interval(confidence)
    error_s, outside_s = np.abs(median_s - actual_s), _outside_s(actual_s, low_s, high_s)
    scale_s = actual_s.mean() or np.nan
    inside, long = outside_s <= _SLACK_S, median_s > LONG_S
    figures = {
        "mae": error_s.mean() / scale_s,
        "log_error": log_errors(actual_s, median_s).mean(),
        "within_10min": (error_s <= 600).mean(),
        "coverage": inside.mean(),
        "coverage_long": inside[long].mean() if long.any() else np.nan,
        "interval_score": (high_s - low_s + 2 / (1 - confidence) * outside_s).mean() / scale_s,
        **{f"coverage_{level * 100:g}": covered(actual_s, *forecasts.interval(level)).mean() for level in CONFIDENCES},
    }
    return {name: float(value) for name, value in figures.items()}


def log_errors(actual_s: Floats, forecast_s: Floats) -> Floats:
    return np.abs(np.log((forecast_s + _LOG_OFFSET_S) / (actual_s + _LOG_OFFSET_S)))


def covered(actual_s: Floats, low_s: Floats, high_s: Floats) -> Mask:
    return _outside_s(actual_s, low_s, high_s) <= _SLACK_S


def _outside_s(actual_s: Floats, low_s: Floats, high_s: Floats) -> Floats:
    return np.maximum(low_s - actual_s, 0) + np.maximum(actual_s - high_s, 0)
