"""The models, by the names that users choose them by."""

from collections.abc import Callable
from functools import partial

from jobcast.core.backtests import Moment, Target
from jobcast.core.durations import WEEK_S
from jobcast.core.errors import UsageError
from jobcast.waits.models.default import DefaultWaits
from jobcast.waits.models.karnak import Karnak
from jobcast.waits.models.protocol import Model
from jobcast.waits.models.recent import RecentWaits
from jobcast.waits.models.regressors import Tree, fit_linear, fit_network
from jobcast.waits.models.rules import Rule, last_two_runs_s, planned_wait_s, time_to_limit_s
from jobcast.waits.models.run_times import DefaultRunTimes

_ONE_WINDOW_S = (8 * WEEK_S,)

MODELS: dict[Target, dict[str, Callable[[Moment, int], Model]]] = {
    Target.WAIT: {
        "default": DefaultWaits,
        "karnak": partial(Karnak, fit=Tree),
        "karnak-single-tree": partial(Karnak, fit=Tree, windows_s=_ONE_WINDOW_S),
        "karnak-no-simulated": partial(Karnak, fit=Tree, simulated_waits=False),
        "karnak-linear": partial(Karnak, fit=fit_linear, windows_s=_ONE_WINDOW_S),
        "karnak-network": partial(Karnak, fit=fit_network, windows_s=_ONE_WINDOW_S, refits_per_window=8),
        "plan": partial(Rule, rule=planned_wait_s),
        "recent": RecentWaits,
    },
    Target.RUN: {
        "default": DefaultRunTimes,
        "last-two": partial(Rule, rule=last_two_runs_s),
        "limit": partial(Rule, rule=time_to_limit_s),
    },
}
FINISH_MODELS = {"default": ("default", "default"), "plan": ("plan", "limit")}
"""A finish joins a model of waits with one of run times."""


def check_model(target: Target, name: str) -> None:
    names = FINISH_MODELS if target is Target.FINISH else MODELS[target]
    if name not in names:
        raise UsageError(f"there is no {target} model {name!r}; choose from {', '.join(names)}")
