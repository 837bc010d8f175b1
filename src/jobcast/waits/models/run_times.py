"""The default model of run times."""

from dataclasses import dataclass

import numpy as np

from jobcast.core.backtests import Target
from jobcast.core.durations import DAY_S
from jobcast.core.forecasts import Distributions, Floats
from jobcast.waits.features.runs import NAMES, run_features
from jobcast.waits.models.boosted import Boosted, spread_around
from jobcast.waits.models.hazards import HazardDesign
from jobcast.waits.queries import Features

_EDGES_S = np.array([0, 3, 10, 25, *np.geomspace(60, 14 * DAY_S, 21), 60 * DAY_S])
_COMPARED = (
    "limit_left_s",
    "expected_s",
    "elapsed_s",
    "last_s",
    "second_s",
    "shortest_s",
    "typical_s",
    "longest_s",
    "previous_s",
)
_SCALES = tuple(name for name in NAMES if name.rpartition(".")[2] in _COMPARED)
_PLAIN = ("limit_left_s", "elapsed_s", *(name for name in NAMES if name not in _SCALES))
_BOOSTING = {"learning_rate": 0.15, "num_leaves": 40, "feature_fraction": 0.4}
_KILL_DELAY_S = 90  # Schedulers check limits about once a minute, and give a job time to exit.


@dataclass
class DefaultRunTimes(Boosted):
    target = Target.RUN
    design = HazardDesign(NAMES, _EDGES_S, _PLAIN, _SCALES, "expected_s", None, 70, _BOOSTING)
    max_examples = 30_000
    refit_share = 0.3
    describe = staticmethod(run_features)

    def weights(self, features: Features) -> Floats:
        return 1 / np.sqrt(1 + np.nan_to_num(self.column(features, "user_shape.active")) / 5)

    def rule_of_thumb(self, features: Features) -> Distributions:
        return spread_around(self.column(features, "expected_s"), log_scale=1.0, offset_s=1)

    def bounds_s(self, features: Features) -> tuple[Floats, Floats]:
        """The limit binds, unless the job has shown that it does not."""
        left_s = self.column(features, "limit_left_s") + _KILL_DELAY_S
        return np.zeros((len(features), 1)), np.where(left_s > 0, left_s, np.inf)
