"""`wait`, `would` and `finish`, for programs and for the commands. They ask a service, or else the scheduler."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from jobcast.backends import local_scheduler, script_reader
from jobcast.client.service_choice import choose_service
from jobcast.core.answers import JobsAnswer, OffersAnswer
from jobcast.core.errors import UsageError
from jobcast.core.progress import Progress, silent
from jobcast.runtime.libraries import explained_load_failures
from jobcast.waits.answers.groups import group_names

JobIds = str | int | Iterable[str | int]


def wait(
    jobs: JobIds = (),
    *,
    confidence: float = 0.9,
    by: float | None = None,
    server: str | None = None,
    system: str | None = None,
    progress: Progress = silent,
) -> JobsAnswer:
    """Forecast when jobs will start: by default, all of your pending jobs.

    Times are UTC epoch seconds. With `by`, each forecast also has the chance that it has happened by then. `server` and
    `system` choose a service in place of the site's, and `server="none"` the scheduler of this host.
    """
    return _answer_jobs(_texts(jobs), confidence, by, server, system, progress, finishes=False)


def finish(
    jobs: JobIds,
    *,
    confidence: float = 0.9,
    by: float | None = None,
    server: str | None = None,
    system: str | None = None,
    progress: Progress = silent,
) -> JobsAnswer:
    """Forecast when running or pending jobs will finish. The keywords are those of `wait`."""
    if not (texts := _texts(jobs)):
        raise UsageError("give the id of at least one job")
    return _answer_jobs(texts, confidence, by, server, system, progress, finishes=True)


def would(
    script: str | os.PathLike[str] | None = None,
    *,
    format: str = "raw",
    groups: int | None = None,
    labels: Sequence[str] = (),
    confidence: float = 0.9,
    by: float | None = None,
    server: str | None = None,
    system: str | None = None,
    progress: Progress = silent,
    **options: str | int | None,
) -> OffersAnswer:
    """Forecast when a job would start in each partition, if it were submitted now.

    `options` are those of `jobcast would`, such as `cpus=16, time="4h", job_name="fit"`, and override the script's.
    The other keywords are those of `wait`.
    """
    names, scheduler = group_names(format, groups, labels), local_scheduler()
    given = {name.replace("_", "-"): str(value) for name, value in options.items() if value is not None}
    with explained_load_failures():
        path = None if script is None else Path(script)
        asked, remarks, _, keeps_partitions = script_reader(path, scheduler).parse_request(path, given)
        # The question is which partition to name, so that of a script does not narrow it.
        request = asked if keeps_partitions or "partition" in given else replace(asked, partitions=())
        if service := choose_service(server, system):
            answer = service.answer_request(request, confidence, by, names)
        else:
            from jobcast.login_node.session import LoginNode
            from jobcast.waits.answers.offers import answer_request
            from jobcast.waits.answers.options import ForecastOptions
            from jobcast.waits.cluster.fit import check_request

            view, node = ForecastOptions(confidence, by), LoginNode(progress, scheduler)
            check_request(node.cluster, request)
            answer = answer_request(node.outlook(), node.as_mine(request), view, names)
    safe = (
        one.partition for one in answer.offers if one.start and (not one.caution or one.partition in asked.partitions)
    )
    return replace(answer, best=next(safe, None), notes=(*remarks, *answer.notes))


def _texts(jobs: JobIds) -> list[str]:
    return [str(job) for job in ([jobs] if isinstance(jobs, str | int) else jobs)]


def _answer_jobs(
    texts: list[str],
    confidence: float,
    by: float | None,
    server: str | None,
    system: str | None,
    progress: Progress,
    *,
    finishes: bool,
) -> JobsAnswer:
    scheduler = local_scheduler()
    if service := choose_service(server, system):
        return service.answer_jobs(scheduler, texts, confidence, by, finishes=finishes)
    with explained_load_failures():
        from jobcast.login_node.session import LoginNode
        from jobcast.waits.answers.job_answers import answer_finishes, answer_starts, pending_ids
        from jobcast.waits.answers.options import ForecastOptions

        ids, view = scheduler.parse_ids(texts), ForecastOptions(confidence, by)
        node = LoginNode(progress, scheduler)
        if ids := ids or pending_ids(node.cluster, node.user):
            return (answer_finishes if finishes else answer_starts)(node.outlook(), ids, view)
    settings, now = node.cluster.settings, node.cluster.now
    return JobsAnswer(system=settings.name, scheduler=settings.scheduler, time=now, confidence=confidence, by=by)
