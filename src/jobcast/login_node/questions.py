"""`wait`, `would` and `finish`, for programs and for the commands. They ask a service, or else the scheduler."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from jobcast.backends import local_scheduler, read_request
from jobcast.client.service_choice import ChosenService, UnseenJobError, choose_service
from jobcast.core.answers import JobsAnswer, OffersAnswer
from jobcast.core.errors import JobcastError, UsageError
from jobcast.core.progress import Progress, silent
from jobcast.core.scheduler import Scheduler
from jobcast.runtime.libraries import explained_load_failures
from jobcast.waits.answers.groups import group_names

JobIds = str | int | Iterable[str | int]
Names = str | Iterable[str]


@dataclass(frozen=True)
class _ForecastQuestion:
    confidence: float
    by: float | None
    server: str | None
    system: str | None
    model: str
    refresh: bool
    progress: Progress

    def service(self, cluster: str | None = None) -> ChosenService | None:
        """The site's service has one model, limits that it asked for a while ago, and this host's cluster."""
        if self.model == "default" and not self.refresh:
            return choose_service(
                self.server or ("none" if cluster and not self.system else self.server), self.system, cluster
            )
        if self.system or self.server not in (None, "", "none"):
            raise UsageError("--model and --refresh ask the scheduler itself, so they do not go with a service")
        if self.model != "default":
            from jobcast.core.backtests import Target
            from jobcast.waits.models.table import check_model

            check_model(Target.WAIT, self.model)
        return None


def wait(
    jobs: JobIds = (),
    *,
    user: Names = (),
    account: Names = (),
    partition: Names = (),
    confidence: float = 0.9,
    by: float | None = None,
    server: str | None = None,
    system: str | None = None,
    model: str = "default",
    refresh: bool = False,
    progress: Progress = silent,
) -> JobsAnswer:
    """Forecast when jobs will start: by default, all of your pending jobs, or all that match the filters as in squeue.

    Times are UTC epoch seconds. With `by`, each forecast also has the chance that it has happened by then. `server` and
    `system` choose a service in place of the site's, and `server="none"` the scheduler of this host. So do a `model` of
    waits, named as in a backtest, and `refresh`, which asks again for what is in the cache.
    """
    question = _ForecastQuestion(confidence, by, server, system, model, refresh, progress)
    return _answer_jobs(question, jobs, (user, account, partition), finishes=False)


def finish(
    jobs: JobIds = (),
    *,
    user: Names = (),
    account: Names = (),
    partition: Names = (),
    confidence: float = 0.9,
    by: float | None = None,
    server: str | None = None,
    system: str | None = None,
    model: str = "default",
    refresh: bool = False,
    progress: Progress = silent,
) -> JobsAnswer:
    """Forecast when running or pending jobs will finish: by default, all of yours. The keywords are those of `wait`."""
    question = _ForecastQuestion(confidence, by, server, system, model, refresh, progress)
    return _answer_jobs(question, jobs, (user, account, partition), finishes=True)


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
    model: str = "default",
    refresh: bool = False,
    progress: Progress = silent,
    **options: str | int | None,
) -> OffersAnswer:
    """Forecast when a job would start in each partition, if it were submitted now.

    `options` are those of `jobcast would`, such as `cpus=16, time="4h", job_name="fit"`, and override the script's.
    The other keywords are those of `wait`.
    """
    names = group_names(format, groups, labels)
    with explained_load_failures():
        asked, remarks, cluster, keeps_partitions = read_request(script, options)
        request = asked if keeps_partitions else replace(asked, partitions=())
        if service := _ForecastQuestion(confidence, by, server, system, model, refresh, progress).service(cluster):
            answer = service.answer_request(request, confidence, by, names)
        else:
            from jobcast.login_node.session import LoginNode
            from jobcast.waits.answers.offers import answer_request
            from jobcast.waits.answers.options import ForecastOptions

            view, node = ForecastOptions(confidence, by), LoginNode(progress, local_scheduler(cluster), refresh=refresh)
            node.check(request := node.as_mine(request))
            answer = answer_request(node.context(model), request, view, names)
    safe = (
        one.partition for one in answer.offers if one.start and (not one.caution or one.partition in asked.partitions)
    )
    return replace(answer, best=next(safe, None), notes=(*remarks, *answer.notes))


def _texts(given: JobIds) -> list[str]:
    return [str(one) for one in ([given] if isinstance(given, str | int) else given)]


def _answer_jobs(question: _ForecastQuestion, jobs: JobIds, filters: Sequence[Names], *, finishes: bool) -> JobsAnswer:
    texts, scheduler = _texts(jobs), local_scheduler()
    names = [[name for text in _texts(given) for name in text.split(",")] for given in filters]
    if texts and any(names):
        raise UsageError("give either job ids, or users, accounts and partitions")
    with explained_load_failures():
        if not (service := question.service()):
            return _ask_scheduler(question, scheduler, texts, names, finishes=finishes)
        try:
            return _ask_service(question, service, scheduler, texts, names, finishes=finishes)
        except UnseenJobError as unseen:
            # The scheduler knows a new job before the service does.
            with suppress(JobcastError):
                if service.may_be_local(scheduler):
                    answer = _ask_scheduler(question, scheduler, texts, names, finishes=finishes)
                    note = f"The service has not seen every job yet, so this answer is from {scheduler.name} itself."
                    return replace(answer, notes=(note, *answer.notes))
            raise unseen from None


def _ask_service(
    question: _ForecastQuestion,
    service: ChosenService,
    scheduler: Scheduler,
    texts: list[str],
    names: list[list[str]],
    *,
    finishes: bool,
) -> JobsAnswer:
    """A service does not say whose jobs are whose, so the scheduler lists them if it can."""
    if texts:
        try:
            ids = scheduler.parse_ids(texts)
        except UsageError:  # The system at the service may have another scheduler than this host.
            ids = [job for text in texts for job in text.split(",")]
    elif not service.may_be_local(scheduler) or (service.knows_me and question.server and not any(names)):
        if any(names):
            raise UsageError("choosing jobs by user, account or partition needs the scheduler of their cluster")
        return service.answer_jobs([], question.confidence, question.by, finishes=finishes)
    elif finishes or any(names):
        from jobcast.core.cluster import Policies
        from jobcast.login_node.session import chosen_ids

        ids = chosen_ids(scheduler.snapshot(scheduler.settings(), Policies()), names, running=finishes)
    else:
        ids = scheduler.pending_ids()
    if not ids:
        return JobsAnswer(system=service.system, time=time.time(), confidence=question.confidence, by=question.by)
    return service.answer_jobs(ids, question.confidence, question.by, finishes=finishes)


def _ask_scheduler(
    question: _ForecastQuestion, scheduler: Scheduler, texts: list[str], names: list[list[str]], *, finishes: bool
) -> JobsAnswer:
    from jobcast.core.cluster import Blocker
    from jobcast.login_node.session import LoginNode, chosen_ids
    from jobcast.waits.answers.job_answers import answer_finishes, answer_starts
    from jobcast.waits.answers.options import ForecastOptions

    ids, view = scheduler.parse_ids(texts), ForecastOptions(question.confidence, question.by)
    node, answer_of = (
        LoginNode(question.progress, scheduler, refresh=question.refresh),
        answer_finishes if finishes else answer_starts,
    )
    if not (ids := ids or chosen_ids(node.cluster, names, running=finishes)):
        settings, now = node.cluster.settings, node.cluster.now
        return JobsAnswer(
            system=settings.name, scheduler=settings.scheduler, time=now, confidence=view.confidence, by=view.by
        )
    answer = answer_of(node.context(question.model, ids), ids, view)
    if any(job.status == Blocker.NEVER for job in answer.jobs) and node.reread_limits():
        return answer_of(node.context(question.model, ids), ids, view)
    return answer
