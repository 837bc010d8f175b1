"""What a backtest asks, and what it gives back."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl


class Target(StrEnum):
    WAIT = "wait"
    RUN = "run"
    FINISH = "finish"


class Moment(StrEnum):
    SUBMISSION = "submission"
    WAITING = "waiting"
    HYPOTHETICAL = "hypothetical"  # At submission, without knowing the user.
    RUNNING = "running"


@dataclass(frozen=True)
class TreeNode:
    """The top of a regression tree. Jobs with `feature <= threshold` go to the first child."""

    experiences: int
    mean_s: float
    feature: str | None = None
    threshold: float = 0.0
    children: tuple["TreeNode", ...] = ()


@dataclass(frozen=True)
class KarnakExample:
    """How Karnak's trees reached their forecast for one job."""

    model: str
    job: str
    windows: "pl.DataFrame"  # window_s, experiences, forecast, low, high
    tree_window_s: int
    tree: TreeNode


@dataclass(frozen=True)
class Backtest:
    """A backtest's scores and forecasts.

    `scores` has a row per model. `forecasts` has a row per model and forecast, with `model`, `job`, `time`, and in
    seconds from `time`: `low`, `median`, `high`, and `actual`, which is null if the log does not tell.
    """

    source: str
    target: Target
    when: Moment
    confidence: float
    scores: "pl.DataFrame"
    forecasts: "pl.DataFrame"
    notes: list[str]
    _karnak: KarnakExample | None = None
