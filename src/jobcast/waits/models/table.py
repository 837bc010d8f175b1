"""The models, by the names that users choose them by."""

from collections.abc import Callable
from functools import partial

from jobcast.core.backtests import Target
from jobcast.core.durations import WEEK_S
from jobcast.core.errors import UsageError
from jobcast.waits.models.default import DefaultWaits
from jobcast.waits.models.karnak import Karnak
from jobcast.waits.models.protocol import Model
from jobcast.waits.models.recent import RecentWaits
from jobcast.waits.models.rules import LastTwoRuns, Plan, TimeLimit
from jobcast.waits.models.run_times import DefaultRunTimes

_ONE_WINDOW_S = (8 * WEEK_S,)

MODELS: dict[Target, dict[str, Callable[[int], Model]]] = {
    Target.WAIT: {
        "default": DefaultWaits,
        "karnak": Karnak,
        "karnak-single-tree": partial(Karnak, windows_s=_ONE_WINDOW_S),
        "karnak-no-simulated": partial(Karnak, simulated_waits=False),
        "karnak-linear": partial(Karnak, regressor="linear", windows_s=_ONE_WINDOW_S),
        "karnak-network": partial(Karnak, regressor="network", windows_s=_ONE_WINDOW_S, refits_per_window=8),
        "plan": Plan,
        "recent": RecentWaits,
    },
    Target.RUN: {"default": DefaultRunTimes, "last-two": LastTwoRuns, "limit": TimeLimit},
}
"""Each takes a seed."""
FINISH_MODELS = {"default": ("default", "default"), "plan": ("plan", "limit")}
"""A finish joins a model of waits with one of run times."""


def check_model(target: Target, name: str) -> None:
    names = FINISH_MODELS if target is Target.FINISH else MODELS[target]
    if name not in names:
        raise UsageError(f"there is no {target} model {name!r}; choose from {', '.join(names)}")
