"""What jobcast can see on this cluster, and what each gap costs in accuracy."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from jobcast.backends import local_scheduler
from jobcast.client.service_choice import choose_service
from jobcast.core.cluster import Limits
from jobcast.core.durations import format_duration
from jobcast.core.errors import JobcastError, UnavailableError
from jobcast.core.progress import Progress, silent
from jobcast.core.reasons import ReasonKind
from jobcast.core.requests import Request
from jobcast.core.text import counted
from jobcast.login_node.session import LoginNode, hidden_jobs_note
from jobcast.runtime.libraries import explained_load_failures
from jobcast.waits.answers.context import FROM_PLAN_NOTE
from jobcast.waits.answers.offers import answer_request
from jobcast.waits.answers.options import ForecastOptions
from jobcast.waits.cluster.fit import Misfit, place_everywhere
from jobcast.waits.cluster.review import IS_PENDING, IS_RUNNING
from jobcast.waits.cluster.state import ClusterState

OK, LIMITED, FAILED = "ok", "limited", "failed"


@dataclass(frozen=True)
class Check:
    """One line of `jobcast doctor`. The names of the fields are those of `--json`."""

    subject: str
    verdict: str
    seen: str
    cost: str | None = None


def examine(progress: Progress = silent, server: str | None = None, system: str | None = None) -> list[Check]:
    """Does all that a forecast would, and so also fills the cache."""
    scheduler, service = local_scheduler(), _service(server, system)
    try:
        node = LoginNode(progress, scheduler, refresh=True)
    except UnavailableError as error:
        if service and service.verdict != FAILED and not scheduler.is_installed():
            return [service, _check(scheduler.name, str(error), "Only the service can be asked.")]
        cost = "No forecasts. Saved logs can still be backtested."
        return [*filter(None, [service]), Check(scheduler.name, FAILED, str(error), cost)]
    snapshot = node.snapshot()
    checks = [
        *filter(None, [service]),
        *_cluster(node),
        _refusal(node, snapshot) or _limits(node),
        _history(node, snapshot),
    ]
    return [*checks, _model(node), _check("Cache", str(node.cache_path), " ".join(dict.fromkeys(node.cache_remarks)))]


def _service(server: str | None, system: str | None) -> Check | None:
    try:
        if not (service := choose_service(server, system)):
            return None
        answer = service.answer_request(Request(), 0.9, None, ())
    except JobcastError as error:
        return Check("Service", FAILED, str(error), "No forecasts from it. With --server none, the scheduler is asked.")
    return _check("Service", f"{service.system} at {service.url}", " ".join(answer.notes))


def _refusal(node: LoginNode, snapshot: ClusterState) -> Check | None:
    """If the user can submit no job at all."""
    outcomes = place_everywhere(snapshot.index, node.as_mine(Request()))
    reasons = [one.reason for one in outcomes if isinstance(one, Misfit)]
    personal = [one for one in reasons if one.kind in (ReasonKind.NO_ACCOUNT, ReasonKind.QUEUE_FULL)]
    if not personal or len(reasons) < len(outcomes):
        return None
    return _check("Limits", "you can submit no job now", f"For any job, {personal[0]}.")


def _check(subject: str, seen: str, cost: str | None) -> Check:
    return Check(subject, LIMITED if cost else OK, seen, cost or None)


def _cluster(node: LoginNode) -> Iterator[Check]:
    cluster, settings = node.cluster, node.cluster.settings
    no_backfill = "It does not backfill here, but the plan does, so small jobs start later than it expects."
    yield _check(
        settings.scheduler,
        f"{settings.version} on cluster {settings.name}",
        None if settings.backfills else no_backfill,
    )

    pending, running = cluster.queue.filter(IS_PENDING), cluster.queue.filter(IS_RUNNING)
    users = pl.concat([pending["user"], running["user"]]).n_unique()
    seen = f"{pending.height:,} pending and {running.height:,} running jobs of {users:,} user{'s' * (users != 1)}"
    costs = [hidden_jobs_note(cluster)] * cluster.hides_jobs
    yield _check(
        "Queue", seen, " ".join(costs + [note for note in cluster.notes if note not in cluster.unseen.values()])
    )

    up = [one.hardware for one in cluster.nodes if one.up]
    cpus, gpus = sum(one.cpus for one in up), sum(one.gpus_of(None) for one in up)
    seen = f"{len(up):,} of {len(cluster.nodes):,} up, with {cpus:,.0f} CPUs and {gpus:,.0f} GPUs"
    guessed = sum(one.hardware.guessed for one in cluster.nodes)
    cost = f"{guessed:,} are hidden, and taken to be up and average; their features are not checked."
    yield _check("Nodes", seen, cost if guessed else cluster.unseen.get("nodes"))
    yield _check(
        settings.worded("partitions").capitalize(),
        ", ".join(cluster.partitions) or "none",
        cluster.unseen.get("partitions"),
    )

    hidden = f"Other people's are hidden ({settings.privacy_setting}), so maintenance may delay a job unforeseen."
    cost = hidden if "reservations" in settings.private else cluster.unseen.get("reservations") or ""
    yield _check("Reservations", f"{len(cluster.reservations):,} present or to come", cost)


def _limits(node: LoginNode) -> Check:
    settings, policies = node.cluster.settings, node.cluster.policies
    if "limits" not in settings.enforced:
        return Check("Limits", OK, "none are enforced on accounts or QOSs")
    if own := [
        name
        for name, partition in node.cluster.partitions.items()
        if partition.limits != Limits() and not partition.reservation
    ]:
        return Check("Limits", OK, f"those of the site and of {', '.join(own)}")
    seen = f"{len(policies.qos):,} QOSs and {len(policies.associations):,} associations"
    if not policies.qos:
        return _check("Limits", "they cannot be read", "A job that a limit holds back will start later than forecast.")
    hidden = (
        f"Other people's limits are hidden ({settings.privacy_setting}), so jobs that they hold back are counted as "
        "ahead of yours."
    )
    return _check("Limits", seen, hidden if settings.private & {"users", "accounts"} else None)


def _history(node: LoginNode, snapshot: ClusterState) -> Check:
    ended, settings = snapshot.jobs.drop_nulls("end"), node.cluster.settings
    age_s = snapshot.now - ended.select(pl.col("end").min().fill_null(snapshot.now)).item()
    seen = (
        f"{counted(ended.height, 'job')} that ended in the last {format_duration(age_s)}" if ended.height else "no jobs"
    )
    if not settings.has_accounting:
        cost = "There is no accounting, so jobcast learns only from the jobs that it sees in the queue when it is run."
    elif node.sync.accounting_failure:
        cost = f"{node.sync.accounting_failure}. Until it answers, forecasts rest on what is in the cache."
    elif node.cluster.hides_jobs:
        cost = "Only your own jobs can be learned from."
    else:
        cost = " ".join(node.sync.history_notes)
        cost = cost or ("Until jobs have ended here, there is nothing to learn from." if ended.is_empty() else "")
    return _check("History", seen, f"{settings.worded(cost)} {settings.history_remark or ''}".strip())


def _model(node: LoginNode) -> Check:
    try:
        with explained_load_failures():
            context = node.context()
            offers = answer_request(context, node.as_mine(Request()), ForecastOptions()).offers
    except UnavailableError as error:
        return Check("Model", FAILED, str(error), "No forecasts.")
    fitted_at = context.forecaster.fitted_at
    seen = (
        "not trained yet"
        if fitted_at is None
        else f"trained on the jobs up to {format_duration(max(context.snapshot.now - fitted_at, 1))} ago"
    )
    planned = [offer.partition for offer in offers if offer.from_plan]
    cost = node.cluster.settings.worded(f"In {', '.join(planned)}: {FROM_PLAN_NOTE.lower()}")
    return _check("Model", seen, cost if planned else None)
