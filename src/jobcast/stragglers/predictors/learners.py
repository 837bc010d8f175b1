"""The five regressors of the paper's section 5.6, and its two classifiers, from scikit-learn.

The sizes are the paper's. The other settings are the winners of `benchmarks/straggler_learners.py`.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVR, LinearSVC

from jobcast.stragglers.rows import Floats, Mask

Model = Callable[[Floats], Floats]

REGRESSORS: dict[str, Callable[[int], Any]] = {
    "boosting": lambda seed: GradientBoostingRegressor(n_estimators=100, max_depth=2, random_state=seed),
    "ridge": lambda seed: Ridge(alpha=1.0),
    "svr": lambda seed: SVR(kernel="rbf", C=10.0),
    "forest": lambda seed: RandomForestRegressor(n_estimators=100, random_state=seed),
    "network": lambda seed: MLPRegressor(hidden_layer_sizes=(100, 50, 10), alpha=1.0, max_iter=100, random_state=seed),
}


def standardiser(features: Floats) -> Model:
    """Scale by these rows alone. What is missing becomes the mean."""
    known = np.maximum(np.isfinite(features).sum(axis=0), 1)
    mean = np.nansum(features, axis=0) / known
    spread = np.sqrt(np.nansum((features - mean) ** 2, axis=0) / known)
    spread[spread <= 1e-12 * np.abs(mean)] = np.inf
    return lambda rows: np.nan_to_num((rows[:, : len(mean)] - mean) / spread).clip(-1e6, 1e6)


def fit_regressor(estimator: Any, x: Floats, duration_s: Floats) -> Model:
    mean_s, spread_s = duration_s.mean(), duration_s.std()
    if not (spread_s > 0 and x.size and np.ptp(x, axis=0).any()):
        return lambda rows: np.full(len(rows), mean_s)
    _fit(estimator, x, (duration_s - mean_s) / spread_s)
    return lambda rows: mean_s + spread_s * estimator.predict(rows)


def fit_logistic(x: Floats, positive: Mask) -> Model:
    """The chance that a row is positive."""
    if positive.all() or not positive.any() or not x.any():
        share = positive.mean()
        return lambda rows: np.full(len(rows), share)
    estimator = _fit(LogisticRegression(), x, positive)
    return lambda rows: expit(rows @ estimator.coef_[0] + estimator.intercept_[0])


def fit_linear_svm(x: Floats, positive: Mask, seed: int) -> tuple[Floats, float]:
    """The weights and the intercept."""
    if positive.all() or not positive.any() or not x.any():
        return np.zeros(x.shape[1]), 1.0 if positive.all() else -1.0
    estimator = _fit(LinearSVC(random_state=seed), x, positive)
    return estimator.coef_[0], float(estimator.intercept_[0])


def _fit(estimator: Any, x: Floats, target: Floats | Mask) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return estimator.fit(x, target)
