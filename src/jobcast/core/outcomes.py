"""How the durations that were forecast turned out, and when that became known."""

from dataclasses import dataclass
from typing import Self

from jobcast.core.forecasts import Floats, Indices, Mask


@dataclass(frozen=True)
class Outcomes:
    """One duration per row. A time is infinite if it has not come."""

    asked_at: Floats
    begins_at: Floats  # Later than the ask only for the run time of a job that had not started.
    ends_at: Floats
    withdrawn_at: Floats  # The job left the queue without starting, so the duration does not exist.

    def __getitem__(self, rows: Indices | Mask | slice) -> Self:
        return type(self)(self.asked_at[rows], self.begins_at[rows], self.ends_at[rows], self.withdrawn_at[rows])
