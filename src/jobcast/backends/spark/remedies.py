"""What to change about a flagged Spark task. It never acts: a killed task starts over, perhaps on the same executor."""

import shlex
from statistics import median

from jobcast.backends.spark.advice import Case, for_cause
from jobcast.backends.spark.event_log import metrics_at_start, task_totals
from jobcast.backends.spark.feed import SparkFeed
from jobcast.backends.spark.replies import Query, Task
from jobcast.core.alerts import Alert, Topic
from jobcast.core.errors import UnavailableError
from jobcast.core.failures import Failure
from jobcast.core.flags import Cause, Flag, JobStatus
from jobcast.core.task_events import Metrics
from jobcast.core.task_feeds import Remedy

_SHUFFLED_JOINS = ("SortMergeJoin", "ShuffledHashJoin")


class SparkRemedies:
    can_act = False

    def __init__(self, feed: SparkFeed) -> None:
        self._feed = feed
        self._queries: dict[str, Query | None] = {}

    def for_flag(self, flag: Flag, status: JobStatus) -> Remedy | None:
        feed = self._feed
        follower = feed.stages.get(flag.job)
        if not feed.in_contact or follower is None or (task := follower.running.get(int(flag.task))) is None:
            return None
        try:
            query = self._query(flag.job) if flag.cause in (Cause.DATA_SKEW, Cause.MEMORY) else None
            cores = feed.cores_of(task.executor_id)
        except UnavailableError:
            return None
        siblings = [_metrics(each) for each in follower.recent or follower.running.values()]
        may_join = query and any(node.node_name.startswith(_SHUFFLED_JOINS) for node in query.nodes)
        case = Case(
            host=flag.machine,
            metrics=_metrics(task),
            usual={name: median(each.get(name) or 0 for each in siblings) for name in _metrics(task) if siblings},
            hosts=len(feed.hosts),
            is_sql=query is not None,
            joins=None if may_join else False,
            version=feed.version,
            settings=feed.settings | (query.modified_configs if query else {}),
            executor_cores=cores,
        )
        text, settings = for_cause(flag.cause, case)
        options = " ".join(f"--conf {shlex.quote(f'{name}={value}')}" for name, value in settings.items())
        return Remedy(f"executor {task.executor_id}: {text}{': ' if options else ''}{options}")

    def for_alert(self, alert: Alert) -> str | None:
        if alert.event is Topic.MACHINE:
            return "next time: --conf spark.excludeOnFailure.enabled=true"
        if alert.kind is Failure.MEMORY:
            in_heap = "OutOfMemoryError" in alert.evidence
            return f"next time: raise spark.executor.memory{'' if in_heap else 'Overhead'}, or use more partitions"
        return None

    def _query(self, job: str) -> Query | None:
        if job not in self._queries:
            self._queries = {name: query for name, query in self._queries.items() if name in self._feed.stages}
            self._queries[job] = self._feed.query_of(job)
        return self._queries[job]


def _metrics(task: Task) -> Metrics:
    return metrics_at_start(task.attempt, task.task_locality, is_cold=False) | task_totals(task.task_metrics)
