"""Acting on flags where a remedy is known to help: once for each task, within a budget, and on the record."""

from collections.abc import Iterable, Iterator

from jobcast.core.errors import JobcastError
from jobcast.core.flags import Flag, JobStatus
from jobcast.core.task_feeds import Remedies
from jobcast.stragglers.watching.budget import Budget


class Mitigator:
    def __init__(self, budget_share: float, *, dry_run: bool) -> None:
        self._share = Budget(budget_share).share
        self._dry_run = dry_run
        self._jobs: dict[str, tuple[Budget, dict[str, bool]]] = {}

    def consider(self, flags: Iterable[Flag], status: JobStatus, remedies: Remedies) -> Iterator[str]:
        """Take one job's flagged tasks that still run, and tell of each action, done or not."""
        budget, tried = self._jobs.setdefault(status.job, (Budget(self._share), {}))
        tasks = status.expected or status.running + status.succeeded + status.failed
        for flag in sorted(flags, key=lambda flag: -flag.left_s.median if flag.left_s else 0):
            if tried.get(flag.task) or not (remedy := remedies.for_flag(flag, status)) or not remedy.act:
                continue
            if not budget.take(remedy.extra_work_s, tasks * (status.typical_s or 0)):
                if flag.task not in tried:
                    yield f"over the budget of {self._share:.0%} extra work, so not run: {remedy.command}"
                tried[flag.task] = False
                continue
            tried[flag.task] = True
            try:
                trouble = None if self._dry_run else remedy.act()
                yield f"{'would run' if self._dry_run else 'ran'}: {remedy.command}{f': {trouble}' if trouble else ''}"
            except JobcastError as error:
                budget.spent_s -= remedy.extra_work_s
                yield f"failed: {remedy.command}: {error}"

    def keep_only(self, jobs: Iterable[str]) -> None:
        self._jobs = {job: self._jobs[job] for job in jobs if job in self._jobs}
