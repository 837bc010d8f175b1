"""The extra work that acting on flags may cost."""

from jobcast.core.errors import UsageError

DEFAULT_BUDGET = 0.1


class Budget:
    """Keeps the task time that is repeated or thrown away within a share of the job's own."""

    def __init__(self, share: float = DEFAULT_BUDGET) -> None:
        if not 0 <= share <= 1:
            raise UsageError(f"the budget is a share of the job's work, from 0 to 1, not {share:g}")
        self.share = share
        self.spent_s = 0.0

    def take(self, extra_work_s: float, job_work_s: float) -> bool:
        affordable = self.spent_s + extra_work_s <= self.share * job_work_s
        if affordable:
            self.spent_s += extra_work_s
        return affordable
