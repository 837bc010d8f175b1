"""Log-logistic regression of run times, in which a running task counts as lasting at least its age.

The model is `precision * y - x @ coefficients ~ Logistic(0, 1)`. In these parameters the log posterior is concave,
so Newton's method finds its one maximum from any start.
"""

import numpy as np

from jobcast.runtime.compiled import kernel
from jobcast.stragglers.rows import Floats, Mask

_MAX_STEPS = 40
_CLOSE_ENOUGH = 1e-3
_LEVEL_PENALTY = 1e-4


@kernel
def fit_censored(
    x: Floats,
    spreads: Floats,
    y: Floats,
    ended: Mask,
    weights: Floats,
    effect_spread: float,
    prior_scale: float,
    prior_tasks: float,
) -> tuple[float, Floats, float, Floats]:
    """Return the level, the slopes, the scale, and the covariance of the level and the slopes.

    A feature is expected to move `y` by up to `effect_spread` scales for each of its `spreads`. The scale is drawn to
    `prior_scale` as if by `prior_tasks` tasks.
    """
    width, origin = x.shape[1] + 1, (y * ended).sum() / ended.sum()
    columns, units, penalties = np.ones((len(x), width)), np.ones(width), np.full(width, _LEVEL_PENALTY)
    for column in range(1, width):
        units[column], penalties[column] = spreads[column - 1], effect_spread**-2
        for row in range(len(x)):
            columns[row, column] = x[row, column - 1] / units[column]
    parameters, doubt = _maximise(columns, y - origin, ended, weights, penalties, prior_scale, prior_tasks)
    scale = 1 / parameters[-1]
    effects, covariance = parameters[:-1] * scale, np.empty((width, width))
    for one in range(width):
        for other in range(width):
            shared = (
                effects[one] * (doubt[-1, other] - effects[other] * doubt[-1, -1]) + effects[other] * doubt[one, -1]
            )
            covariance[one, other] = (doubt[one, other] - shared) * scale**2 / (units[one] * units[other])
    return origin + effects[0], effects[1:] / spreads, scale, covariance


@kernel
def _maximise(
    x: Floats, y: Floats, ended: Mask, weights: Floats, penalties: Floats, prior_scale: float, prior_tasks: float
) -> tuple[Floats, Floats]:
    """The coefficients followed by the precision, and their covariance. `penalties` are inverse prior variances."""
    width = x.shape[1] + 1
    parameters = np.zeros(width)
    parameters[-1] = 1 / max(prior_scale, np.abs(y).mean())
    events = prior_tasks + (weights * ended).sum()
    gradient, curvature = np.zeros(width), np.zeros((width, width))
    accepted, step, best, rise = parameters.copy(), np.zeros(width), -np.inf, np.inf
    covariance = np.eye(width)
    for _ in range(_MAX_STEPS):
        precision = parameters[-1]
        value = _add_up(x, y, ended, weights, parameters, gradient, curvature) if precision > 0 else -np.inf
        value += events * np.log(max(precision, 1e-300)) - prior_tasks * prior_scale * precision
        for column, penalty in enumerate(penalties):
            value -= penalty * parameters[column] ** 2 / 2
            gradient[column] -= penalty * parameters[column]
            curvature[column, column] += penalty
        if not value > best:
            step /= 2
            parameters = accepted + step
            continue
        gradient[-1] += events / precision - prior_tasks * prior_scale
        curvature[-1, -1] += events / precision**2
        accepted, best, covariance = parameters, value, _inverse(curvature)
        step = (covariance * gradient).sum(axis=1)
        rise = (step * gradient).sum()
        if rise < _CLOSE_ENOUGH:
            break
        parameters = accepted + step
    return accepted, covariance


@kernel
def _add_up(
    x: Floats, y: Floats, ended: Mask, weights: Floats, parameters: Floats, gradient: Floats, curvature: Floats
) -> float:
    """The log likelihood without its term in log(precision). Fills in its gradient and its curvature's lower half."""
    width = len(parameters)
    slope = np.empty(width)
    gradient[:], curvature[:], value = 0.0, 0.0, 0.0
    for row in range(len(y)):
        z = 0.0
        for column in range(width):
            slope[column] = y[row] if column == width - 1 else -x[row, column]
            z += slope[column] * parameters[column]
        tail = np.exp(-abs(z))
        below = (1.0 if z > 0 else tail) / (1 + tail)
        event = 1.0 if ended[row] else 0.0
        value += weights[row] * (event * z - (1 + event) * (max(z, 0.0) + np.log(1 + tail)))
        pull = weights[row] * (event - (1 + event) * below)
        bend = weights[row] * (1 + event) * below * (1 - below)
        for column in range(width):
            gradient[column] += pull * slope[column]
            for other in range(column + 1):
                curvature[column, other] += bend * slope[column] * slope[other]
    return value


@kernel
def _inverse(lower: Floats) -> Floats:
    """Invert a positive definite matrix, given its lower half. For a few columns this is far quicker than LAPACK."""
    width = len(lower)
    matrix = np.empty((width, width))
    for row in range(width):
        for column in range(width):
            matrix[row, column] = lower[max(row, column), min(row, column)]
    for pivot in range(width):
        scale = 1 / max(matrix[pivot, pivot], 1e-12)
        matrix[pivot, pivot] = 1.0
        for column in range(width):
            matrix[pivot, column] *= scale
        for row in range(width):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0.0
                for column in range(width):
                    matrix[row, column] -= factor * matrix[pivot, column]
    return matrix
