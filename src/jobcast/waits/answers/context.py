"""All that answers are built from. Nothing here fetches or prints, so a login node and the service share it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from jobcast.waits.cluster.habits import Habits
from jobcast.waits.cluster.state import ClusterState

if TYPE_CHECKING:
    from jobcast.waits.forecaster import Forecaster

FROM_PLAN_NOTE = "There is too little history to learn from, so this is a backfill plan, with wide intervals."


@dataclass(frozen=True)
class ForecastContext:
    snapshot: ClusterState
    forecaster: "Forecaster"  # It has observed the snapshot.
    notes: tuple[str, ...] = ()
    all_habits: Habits | None = None  # Where the snapshot comes without its history.

    def habits(self, user: str) -> Habits:
        return self.all_habits or Habits.of(self.snapshot.jobs.filter(user=user), self.snapshot.now)
