"""The learners that can stand in Karnak's windows: its tree, and the two that its slides leave as future work."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from jobcast.core.forecasts import Floats
from jobcast.waits.queries import Features


class Experiences(NamedTuple):
    features: Features
    duration_s: Floats


class Tree:
    def __init__(self, experiences: Experiences, seed: int, leaf_size: int) -> None:
        learner = DecisionTreeRegressor(min_samples_leaf=leaf_size, random_state=seed)
        self.nodes = learner.fit(*experiences, check_input=False).tree_
        self._mean_s = self.nodes.value[:, 0, 0]
        self._deviation_s = np.sqrt(np.maximum(self.nodes.impurity, 0))

    def predict(self, features: Features) -> tuple[Floats, Floats]:
        leaves = self.nodes.apply(features)
        return self._mean_s[leaves], self._deviation_s[leaves]


class Surface:
    """A smooth fit, with one standard deviation for all jobs."""

    def __init__(self, mean_s: Callable[[Features], Floats], experiences: Experiences) -> None:
        self._mean_s = mean_s
        self._deviation_s = float(np.std(experiences.duration_s - mean_s(experiences.features)))

    def predict(self, features: Features) -> tuple[Floats, Floats]:
        return self._mean_s(features), np.full(len(features), self._deviation_s)


def fit_regressor(kind: str, experiences: Experiences, seed: int, leaf_size: int) -> Tree | Surface:
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        if kind == "tree":
            return Tree(experiences, seed, leaf_size)
        return _fit_linear(experiences) if kind == "linear" else _fit_network(experiences, seed)


def _fit_linear(experiences: Experiences) -> Surface:
    # Some features are sums of others. The tolerance keeps their rounding errors from being fitted.
    pipeline = make_pipeline(StandardScaler(), LinearRegression(tol=1e-4))
    pipeline.fit(experiences.features.astype(np.float64), experiences.duration_s)
    return Surface(lambda features: pipeline.predict(features.astype(np.float64)), experiences)


def _fit_network(experiences: Experiences, seed: int) -> Surface:
    network = MLPRegressor(
        hidden_layer_sizes=(32, 16), alpha=0.01, learning_rate_init=0.003, max_iter=30, random_state=seed
    )
    # In single precision, a forecast would change in its last digits with the other jobs in its batch.
    pipeline = make_pipeline(FunctionTransformer(partial(np.log1p, dtype=np.float64)), StandardScaler(), network)
    unit_s = experiences.duration_s.std() + 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Stopping early is its regularisation.
        pipeline.fit(experiences.features, experiences.duration_s / unit_s)
    return Surface(lambda features: pipeline.predict(features) * unit_s, experiences)
